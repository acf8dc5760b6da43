"""Put a release into its folder: the GPU packs' zips, the app's files and one checksum file."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ortbundle.build.write.staging import explaining_write_errors
from ortbundle.diagnostics.findings import BadInput, Finding
from ortbundle.release.checks import CheckedApp
from ortbundle.release.destination import Destination, format_checksums
from ortbundle.release.earlier import VersionFinder, keep_earlier_release
from ortbundle.release.hosted import list_hosted_zips, write_hosted_zips

_WRITE_ELSEWHERE = "choose another place with -o"


class Release(NamedTuple):
    #: The archives, or the installer.
    archives: tuple[Path, ...]
    checksums: Path
    unpacked_bytes: int
    findings: tuple[Finding, ...]
    #: The zips of the GPU packs, for the author to host.
    hosted_zips: tuple[Path, ...]


def write_release(
    app: CheckedApp,
    destination: Destination,
    write: Callable[[Path], dict[str, str]],
    find_old_version: VersionFinder,
    cores: int | None,
    progress: Callable[[str], None],
) -> Release:
    """`write` puts the app's files into a folder, and returns the SHA-256 of each by its name."""
    hosted, folder = list_hosted_zips(app.bundle), destination.folder
    try:
        with (
            explaining_write_errors(folder, _WRITE_ELSEWHERE),
            destination.replacing(progress) as new,
        ):
            # These come first, so that an app is never there without its packs.
            zips = write_hosted_zips(hosted, folder, cores, progress)
            written = write(new)
            (new / destination.checksums.name).write_bytes(format_checksums(written | zips))
            if kept := keep_earlier_release(destination, new, written, find_old_version):
                progress(f"the earlier release is kept in {kept}")
    except OSError as error:
        place, fix = error.filename2 or folder, f"correct that, or {_WRITE_ELSEWHERE}"
        raise BadInput(f"{place} cannot be written: {error.strerror}; {fix}") from error
    archives, hosted_zips = (tuple(folder / name for name in names) for names in (written, zips))
    return Release(archives, destination.checksums, app.size, tuple(app.findings), hosted_zips)
