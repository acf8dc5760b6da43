"""`ortbundle pack`: check a finished folder, and write its archives and its GPU packs' zips."""

from collections.abc import Callable, Iterable
from pathlib import Path

from ortbundle._app.common.text import format_megabytes
from ortbundle.build.write.staging import staging
from ortbundle.diagnostics.findings import BadInput
from ortbundle.plan.checks import sizes
from ortbundle.release import earlier, tree, windows
from ortbundle.release.checks import check_app
from ortbundle.release.destination import Destination
from ortbundle.release.formats import choose_format
from ortbundle.release.installers.product import list_programs
from ortbundle.release.output import Release, write_release
from ortbundle.release.progress import report_tenths
from ortbundle.release.signing import find_signer
from ortbundle.release.splitting import write_archives

DEFAULT_MAX_SIZE = sizes.RELEASE_FILE - (1 << 20)
_SMALLEST_MAX_SIZE = 100_000


def make_release(
    folder: Path,
    output: Path | None = None,
    *,
    max_size: int = DEFAULT_MAX_SIZE,
    level: int | None = None,
    cores: int | None = None,
    waive: tuple[str, ...] = (),
    accept: Iterable[Path] = (),
    sign: tuple[str, ...] | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Release:
    """Check a finished folder, and write its archives and checksum file.

    `accept` names files and folders to release although no build made them. `sign` is the command
    that signs a Windows app's programs, and None stands for the current project's setting.
    """
    if max_size < _SMALLEST_MAX_SIZE:
        raise BadInput(f"--max-size is {max_size:,} bytes, and must be 100kB or more, as in 2GB")
    app = check_app(folder, waive, accept)
    has_packs = bool(app.bundle.manifest.packs)
    archive_format = choose_format(app.system, level, cores, has_packs=has_packs)
    destination = Destination.for_archive(output, app.bundle.top, app.system, archive_format.suffix)
    if app.system == "windows":
        windows.check_names([destination.archive.name])
    signer = find_signer(app, sign, progress)
    programs = list_programs(app, "the sign command") if signer else ()

    def write(new: Path) -> dict[str, str]:
        with staging(new / "signed") as scratch:
            entries = app.entries
            if signer:
                entries = signer.sign_programs(app.bundle, entries, programs, scratch)
            return write_entries(entries, new)

    def write_entries(entries: list[tree.Entry], new: Path) -> dict[str, str]:
        progress(f"packing {format_megabytes(app.size)} as {archive_format.suffix[1:]}")
        path, contents = new / destination.archive.name, tree.contents_in_archive(app.bundle)
        on_read = report_tenths(app.size, progress)
        return write_archives(entries, archive_format, path, max_size, contents, on_read)

    def find_old_version(old: list[Path], new: list[Path]) -> str | None:
        progress("comparing with the earlier archives")
        # Without -o the archives lie among a build's output, where each rebuild of an app with no
        # version would otherwise leave one more behind.
        return earlier.find_archived_version(
            old, new, archive_format, app.bundle.manifest.app, compare_files=bool(output)
        )

    return write_release(app, destination, write, find_old_version, cores, progress)
