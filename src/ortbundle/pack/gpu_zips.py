"""Write the zips of an app's GPU packs, where the author hosts them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ortbundle.bundle import gpu_packs
from ortbundle.bundle.model import Bundle
from ortbundle.checks import sizes
from ortbundle.findings import Fault, diagnose
from ortbundle.gpu_pack.model import Archive
from ortbundle.install import filesystem
from ortbundle.install.staging import beside, staging
from ortbundle.pack.compressing import compress
from ortbundle.pack.tree import entry_of
from ortbundle.pack.volumes import Volumes
from ortbundle.pack.zip import Zip
from ortbundle.runtime.text import megabytes


def to_write(app: Bundle) -> list[tuple[Archive, Path]]:
    """Return each zip once, with a pack's folder that has its files."""
    found: dict[str, tuple[Archive, Path]] = {}
    for pack in app.packs if app.manifest.settings.get("gpu-pack-url") else ():
        if (folder := gpu_packs.folder_of(pack, app)) is None:
            message = f"the GPU pack {pack.id} is not in {gpu_packs.built_beside(app.top)}"
            fix = "keep that folder beside the app, or build the app again"
            raise Fault(diagnose("file-missing", message, fix))
        found |= {archive.name: (archive, folder) for archive in pack.archives if archive.urls}
    return list(found.values())


def write(
    archive: Archive, source: Path, folder: Path, cores: int | None, progress: Callable[[str], None]
) -> Path:
    """Its name is a hash of its content, so one that is there and sound stays."""
    path = folder / archive.name
    if gpu_packs.holds(path, archive.members):
        return path
    if damage := list(gpu_packs.check_members(archive.members, source)):
        raise Fault(*damage)
    progress(f"packing {megabytes(sum(m.size for m in archive.members))} as {archive.name}")
    # The same name must always have the same bytes, whatever the user's level and umask.
    kind = Zip(Zip.default_level)
    entries = (entry_of(str(source / member.path), member.path) for member in archive.members)
    batches = [[replace(entry, mode=0o644)] for entry in entries]
    with staging(beside(path, "new")) as new:
        new.mkdir()
        volumes = Volumes(new, path.stem, kind, "", sizes.RELEASE_FILE - 1)
        compress(batches, kind, volumes, cores, lambda _: None)
        filesystem.replace(new / path.name, path)
    return path
