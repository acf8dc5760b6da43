"""Check that a portable app's binaries run with the oldest glibc that it was built for."""

from collections.abc import Iterator, Mapping

from ortbundle._app.common.text import first_few, format_version
from ortbundle.catalog import ort
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.target import Target
from ortbundle.native.binary import Binary
from ortbundle.native.binary.symbols import find_needed_version


def check_glibc_floor(
    binaries: Mapping[str, Binary], target: Target, named: str
) -> Iterator[Finding]:
    """Go by the symbol versions, since a wheel's tag may promise more than its files keep.

    `named` is the setting `glibc`. Without it, the floor rises and the finding is only a note.
    """
    floor = ort.parse_release(named) or target.glibc
    fitting = {p: b for p, b in binaries.items() if (b.os, b.machine) == ("linux", target.machine)}
    needs = {path: find_needed_version("GLIBC", binary)[:2] for path, binary in fitting.items()}
    newer = {path: version for path, version in needs.items() if version > floor}
    if not (floor and newer):
        return
    needed = format_version(max(newer.values()))
    ordered = sorted(newer, key=newer.__getitem__, reverse=True)
    lines = first_few([f"{path} needs {format_version(newer[path])}" for path in ordered])
    message = f"the app needs glibc {needed}, and will not run with {format_version(floor)}"
    fix = "use builds of these files that were made for an older glibc"
    if named:
        yield diagnose("glibc-too-new", message, fix, lines, f"build with: --glibc {needed}")
    else:
        yield diagnose("glibc-too-new", message, details=lines, severity="note")
