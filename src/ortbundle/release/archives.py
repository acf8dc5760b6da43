"""`ortbundle pack`: check a finished folder, and write its archives and its GPU packs' zips."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ortbundle._app.common.text import format_megabytes
from ortbundle.build.write.staging import explaining_write_errors
from ortbundle.bundle import integrity, locate
from ortbundle.bundle.model import Bundle
from ortbundle.diagnostics.findings import BadInput, Fault, Finding, Findings
from ortbundle.plan.checks import sizes
from ortbundle.release import tree, windows
from ortbundle.release.added_files import select_entries
from ortbundle.release.destination import Destination, format_checksums
from ortbundle.release.earlier import keep_earlier_release
from ortbundle.release.formats import choose_format
from ortbundle.release.hosted import list_hosted_zips, write_hosted_zip
from ortbundle.release.splitting import write_archives

DEFAULT_MAX_SIZE = sizes.RELEASE_FILE - (1 << 20)
_SMALLEST_MAX_SIZE = 100_000
_WRITE_ELSEWHERE = "choose another place with -o"


class Release(NamedTuple):
    archives: tuple[Path, ...]
    checksums: Path
    unpacked_bytes: int
    findings: tuple[Finding, ...]
    #: The zips of the GPU packs, for the author to host.
    hosted_zips: tuple[Path, ...]


def make_release(
    folder: Path,
    output: Path | None = None,
    *,
    max_size: int = DEFAULT_MAX_SIZE,
    level: int | None = None,
    cores: int | None = None,
    waive: tuple[str, ...] = (),
    accept: Iterable[Path] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> Release:
    """Check a finished folder, and write its archives and checksum file.

    `accept` names files and folders to release although no build made them.
    """
    if max_size < _SMALLEST_MAX_SIZE:
        raise BadInput(f"--max-size is {max_size:,} bytes, and must be 100kB or more, as in 2GB")
    bundle = _open_intact_bundle(folder, waive)
    entries, about_added = select_entries(bundle.top, tree.list_entries(bundle), accept)
    findings = Findings((*waive, *bundle.manifest.waived))
    findings.stop_at_errors(*about_added)

    system = bundle.manifest.target.os or tree.detect_system(folder, entries)
    archive_format = choose_format(system, level, cores)
    destination = Destination(output, bundle.top, system, archive_format.suffix)
    if system == "windows":
        windows.check_names([destination.archive.name])
        windows.check_names([entry.name for entry in entries])
        entries = windows.replace_links(bundle.top, entries)
    findings.add(*tree.check_links(bundle.top, entries))
    hosted = list_hosted_zips(bundle)
    total = sum(entry.size for entry in entries)

    try:
        with (
            explaining_write_errors(destination.folder, _WRITE_ELSEWHERE),
            destination.replacing(progress) as new,
        ):
            # These come first, so that an app is never there without its packs.
            zips = [write_hosted_zip(*each, destination.folder, progress) for each in hosted]
            progress(f"packing {format_megabytes(total)} as {archive_format.suffix[1:]}")
            path, contents = new / destination.archive.name, tree.contents_in_archive(bundle)
            checksums = write_archives(entries, archive_format, path, max_size, contents, progress)
            (new / destination.checksums.name).write_bytes(format_checksums(checksums))
            # Without -o the archives lie among a build's output, where each rebuild of an app
            # with no version would otherwise leave one more behind.
            kept = keep_earlier_release(
                destination, new, archive_format, bundle.manifest.app, compare_files=bool(output)
            )
            if kept:
                progress(f"the earlier release is kept in {kept}")
    except OSError as error:
        place = error.filename2 or destination.folder
        fix = f"correct that, or {_WRITE_ELSEWHERE}"
        raise BadInput(f"{place} cannot be written: {error.strerror}; {fix}") from error
    archives = tuple(destination.folder / name for name in checksums)
    return Release(archives, destination.checksums, total, tuple(findings), tuple(zips))


def _open_intact_bundle(folder: Path, waive: tuple[str, ...]) -> Bundle:
    if not os.path.isdir(folder):
        cause = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise BadInput(f"{folder} {cause}; give a built app's folder, as in dist/app")
    if not folder.resolve().name:
        raise BadInput(f"{folder} is a whole drive; give a built app's folder, as in dist/app")
    bundle = Bundle.open(folder, "pack")
    all_apps = (Bundle(bundle.top, contents) for contents in locate.find_all_contents(bundle.top))
    for app in dict.fromkeys((bundle, *all_apps)):
        _check_integrity(app, waive)
    return bundle


def _check_integrity(app: Bundle, waive: tuple[str, ...]) -> None:
    """Check only the sizes of the vendored libraries. Hashing them is left to `verify`."""
    if app.manifest_error:
        raise BadInput(app.manifest_error)
    findings = Findings(
        (*waive, *app.manifest.waived), *integrity.check_integrity(app, "size").findings
    )
    if errors := [finding for finding in findings if finding.severity == "error"]:
        # After a lost archive or a stopped run of `vendor`, the other errors are only its effects.
        causes = [error for error in errors if error.code in ("part-missing", "vendor-unfinished")]
        raise Fault(*causes or errors)
