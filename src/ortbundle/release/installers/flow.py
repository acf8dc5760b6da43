"""`ortbundle pack --installer`: check a finished folder, and write the installer for its system."""

from collections.abc import Callable, Iterable
from pathlib import Path

from ortbundle._app.common.text import format_megabytes
from ortbundle.build.write.staging import staging
from ortbundle.diagnostics.findings import BadInput
from ortbundle.native.binary.fingerprint import sha256_of
from ortbundle.release.checks import check_app
from ortbundle.release.destination import Destination
from ortbundle.release.installers.base import Installer, Payload
from ortbundle.release.installers.deb.package import DebPackage
from ortbundle.release.installers.nsis.setup import Setup
from ortbundle.release.installers.product import complete_product, list_programs
from ortbundle.release.output import Release, write_release
from ortbundle.release.signing import find_signer

#: By the system that the app is for.
_INSTALLERS: dict[str, type[Installer]] = {"linux": DebPackage, "windows": Setup}


def make_installer(
    folder: Path,
    output: Path | None = None,
    *,
    level: int | None = None,
    cores: int | None = None,
    waive: tuple[str, ...] = (),
    accept: Iterable[Path] = (),
    sign: tuple[str, ...] | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Release:
    """Check a finished folder, and write its installer and checksum file into `output`."""
    app = check_app(folder, waive, accept)
    if app.system not in _INSTALLERS:
        raise BadInput(f"there is no installer for {app.system!r}; pack it without --installer")
    product, programs = complete_product(app.bundle), list_programs(app)
    signer = find_signer(app, sign, progress)
    payload = Payload(
        app.bundle, product, programs, app.entries, level, cores, progress, app.findings, signer
    )
    installer = _INSTALLERS[app.system](payload)
    name = installer.file_name
    destination = Destination.for_installer(output, app.bundle.top, name)

    def write(new: Path) -> dict[str, str]:
        progress(f"packing {format_megabytes(app.size)} as {name}")
        with staging(new / "scratch") as scratch:
            scratch.mkdir()
            installer.write(new / name, scratch)
        return {name: sha256_of(new / name)}

    def find_old_version(old: list[Path], new: list[Path]) -> str | None:
        # The name has the version in it. Without -o, the old file is only a build's output.
        return product.version if output else None

    return write_release(app, destination, write, find_old_version, cores, progress)
