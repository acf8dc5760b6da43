"""The limits that a bundle's size runs into on its way to the end user."""

from collections.abc import Iterator

from ortbundle._app.common.text import format_megabytes
from ortbundle.diagnostics.findings import Finding, diagnose

#: A file of a GitHub release must be smaller than this.
RELEASE_FILE = 2 << 30
#: About the most that a setup can hold.
NSIS = 2 * 10**9
#: PyInstaller's archive has 32-bit offsets, and Windows runs no larger program.
ONE_FILE = 4 << 30
_NEAR = 0.95


def check_size(total_bytes: int, os: str, *, onefile: bool) -> Iterator[Finding]:
    """`total_bytes` is before compression, because this runs before anything is compressed."""
    size = f"{format_megabytes(total_bytes)} before compression"
    if onefile and total_bytes >= ONE_FILE:
        yield diagnose(
            "onefile-too-large",
            f"the program would hold {size}, and one file stops at 4 GiB "
            f"({format_megabytes(ONE_FILE)})",
            "add --onedir to make a folder from the same spec",
            alternative="if you know that it compresses enough: --waive onefile-too-large",
        )
        return
    pack = "run 'ortbundle pack' on the folder, which writes archives that fit"
    if total_bytes >= _NEAR * RELEASE_FILE:
        limit = f"a GitHub release takes no file of 2 GiB ({format_megabytes(RELEASE_FILE)})"
        fix = f"build with --onedir, and {pack}" if onefile else pack
        yield diagnose("release-size", f"the app is {size}, and {limit}", fix)
    if os == "windows" and total_bytes >= _NEAR * NSIS:
        yield diagnose(
            "installer-size",
            f"the app is {size}, and a setup holds less than 2 GB",
            "build with --gpu-pack, so that the GPU libraries are a separate download",
            alternative="ship archives instead of a setup, and add --waive installer-size",
        )
