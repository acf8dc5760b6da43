"""Check a finished folder before it is released, and list what goes into the release."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ortbundle.bundle import failure, integrity, locate
from ortbundle.bundle.model import Bundle
from ortbundle.diagnostics.findings import BadInput, Fault, Findings
from ortbundle.release import tree, windows
from ortbundle.release.added_files import select_entries


class CheckedApp(NamedTuple):
    bundle: Bundle
    #: `linux` or `windows`.
    system: str
    #: Folders come first. For Windows there are no links.
    entries: list[tree.Entry]
    findings: Findings

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries)


def check_app(folder: Path, waive: tuple[str, ...], accept: Iterable[Path]) -> CheckedApp:
    """`accept` names files and folders to release although no build made them."""
    bundle = _open_intact_bundle(folder, waive)
    entries, about_added = select_entries(bundle.top, tree.list_entries(bundle), accept)
    findings = Findings((*waive, *bundle.manifest.waived))
    findings.stop_at_errors(*failure.check_record(bundle.top), *about_added)

    system = bundle.manifest.target.os or tree.detect_system(folder, entries)
    if system == "windows":
        windows.check_names([entry.name for entry in entries])
        entries = windows.replace_links(bundle.top, entries)
    findings.add(*tree.check_links(bundle.top, entries))
    return CheckedApp(bundle, system, entries, findings)


def _open_intact_bundle(folder: Path, waive: tuple[str, ...]) -> Bundle:
    if not os.path.isdir(folder):
        cause = "is not a folder" if os.path.exists(folder) else "does not exist"
        # `build --target` adds the system to the folder's name.
        meant = " or ".join(filter(os.path.isdir, (f"{folder}-windows", f"{folder}-linux")))
        fix = f"did you mean {meant}?" if meant else "give a built app's folder, as in dist/app"
        raise BadInput(f"{folder} {cause}; {fix}")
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
