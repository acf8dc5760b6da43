"""Make temporary copies of a bundle, so that the app's code never writes to the real one."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ortbundle._app.common.text import join_first_few
from ortbundle.bundle.files import link_or_copy
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.source import NATIVE

_LINK_ABOVE_BYTES = 8 << 20


@contextlib.contextmanager
def make_scratch_folder(top: Path) -> Iterator[Path]:
    """Yield a temporary folder on the bundle's drive if possible, so that hard links work."""
    on_other_drive = os.stat(tempfile.gettempdir()).st_dev != top.stat().st_dev
    place = top.parent if on_other_drive and os.access(top.parent, os.W_OK) else None
    with tempfile.TemporaryDirectory("", ".ortbundle-", place, ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


def copy_app(top: Path, onefile_program: Path | None, scratch: Path) -> Path:
    """Copy an app's folder, or only its one-file program, and return the copy's folder."""
    moved = scratch / "moved" / top.name
    if onefile_program:
        moved.mkdir(parents=True)
        shutil.copy(onefile_program, moved)
    else:
        copy_folder(top, moved)
    return moved


def copy_folder(top: Path, target: Path) -> None:
    """Copy a folder, but hard-link the large libraries, which an app does not write to."""

    def copy_file(source: str, copy: str) -> None:
        if NATIVE.fullmatch(source) and os.path.getsize(source) > _LINK_ABOVE_BYTES:
            link_or_copy(Path(source), Path(copy))
        elif os.path.isfile(source):
            shutil.copy2(source, copy)

    def list_links_to_original(folder: str, names: list[str]) -> list[str]:
        links = (path for name in names if (path := Path(folder, name)).is_symlink())
        absolute = (link for link in links if link.readlink().is_absolute())
        return [link.name for link in absolute if Path(os.path.realpath(link)).is_relative_to(top)]

    try:
        shutil.copytree(
            top, target, symlinks=True, ignore=list_links_to_original, copy_function=copy_file
        )
    except shutil.Error as error:
        causes = join_first_few([cause for _, _, cause in error.args[0]], 1)
        raise BadInput(f"cannot copy {top} to {target} to run it there: {causes}") from error
