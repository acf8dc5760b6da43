"""Write the zips of an app's GPU packs, for an author who hosts them."""

import os
from collections.abc import Callable
from pathlib import Path

from ortbundle._app.common.pack import Archive
from ortbundle._app.common.text import format_megabytes
from ortbundle.build.write import filesystem
from ortbundle.build.write.staging import name_sibling, staging
from ortbundle.bundle import gpu_packs
from ortbundle.bundle.model import Bundle
from ortbundle.diagnostics.findings import Fault, diagnose
from ortbundle.plan.checks import sizes
from ortbundle.release.destination import is_empty_file, output_not_ours
from ortbundle.release.formats import Zip
from ortbundle.release.splitting import write_archives
from ortbundle.release.tree import make_entry


def list_hosted_zips(app: Bundle) -> list[tuple[Archive, Path]]:
    """Return each zip once, with the folder of a pack that has its files."""
    if not app.manifest.settings.get("gpu-pack-url"):
        return []
    found: dict[str, tuple[Archive, Path]] = {}
    for pack in app.packs:
        if (folder := gpu_packs.find_folder(pack, app)) is None:
            message = f"the GPU pack {pack.id} is not in {gpu_packs.get_build_folder(app.top)}"
            fix = "keep that folder beside the app, or build the app again"
            raise Fault(diagnose("file-missing", message, fix))
        found |= {archive.name: (archive, folder) for archive in pack.archives if archive.urls}
    return list(found.values())


def write_hosted_zip(
    archive: Archive, source: Path, folder: Path, progress: Callable[[str], None]
) -> Path:
    """The name has a hash of the members, so a zip that is there and has them stays as it is."""
    path = folder / archive.name
    if gpu_packs.zip_has_members(path, archive.members):
        return path
    _check_name_is_free(path)
    if damage := list(gpu_packs.check_members(archive.members, source)):
        raise Fault(*damage)
    size = sum(member.size for member in archive.members)
    progress(f"packing {format_megabytes(size)} as {archive.name}")
    entries = [make_entry(str(source / member.path), member.path) for member in archive.members]
    with staging(name_sibling(path, "new")) as new:
        new.mkdir()
        # The level is not the user's, so that one name always has the same bytes.
        write_archives(entries, Zip(), new / path.name, sizes.RELEASE_FILE - 1)
        _check_name_is_free(path)
        filesystem.replace(new / path.name, path)
    return path


def _check_name_is_free(path: Path) -> None:
    if os.path.lexists(path) and not is_empty_file(path):
        raise output_not_ours(path, "does not hold the files of the app's GPU pack")
