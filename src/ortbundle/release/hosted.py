"""Write the zips of an app's GPU packs, for an author who hosts them."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ortbundle._app.common.pack import Archive
from ortbundle._app.common.text import format_megabytes
from ortbundle.build.write import filesystem
from ortbundle.build.write.staging import name_sibling, staging
from ortbundle.bundle import gpu_packs
from ortbundle.bundle.files import map_files
from ortbundle.bundle.model import Bundle
from ortbundle.diagnostics.findings import Fault, diagnose
from ortbundle.native.binary.fingerprint import sha256_of
from ortbundle.plan.checks import sizes
from ortbundle.release.destination import (
    is_empty_file,
    is_hosted_zip,
    output_not_ours,
    read_checksums,
)
from ortbundle.release.formats import Zip
from ortbundle.release.progress import report_tenths
from ortbundle.release.splitting import write_archives
from ortbundle.release.tree import make_entry

_NOT_THE_PACK = "does not hold the files of the app's GPU pack"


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


def write_hosted_zips(
    hosted: Sequence[tuple[Archive, Path]],
    folder: Path,
    cores: int | None,
    progress: Callable[[str], None],
) -> dict[str, str]:
    """Write those that `folder` lacks, and return the SHA-256 of all of them by their names."""
    hashes = _hash_present_zips([archive for archive, _ in hosted], folder, progress)
    if missing := [(archive, source) for archive, source in hosted if archive.name not in hashes]:
        total = sum(member.size for archive, _ in missing for member in archive.members)
        progress(f"packing {format_megabytes(total)} of GPU packs as zip")
        on_read = report_tenths(total, progress)
        for archive, source in missing:
            hashes |= _write_zip(archive, source, folder / archive.name, cores, on_read)
    return {archive.name: hashes[archive.name] for archive, _ in hosted}


def _hash_present_zips(
    archives: Sequence[Archive], folder: Path, progress: Callable[[str], None]
) -> dict[str, str]:
    """A name has a hash of the members, so a zip that is there and has them stays as it is."""
    paths = (folder / archive.name for archive in archives)
    present = [path for path in paths if path.is_file() and not is_empty_file(path)]
    if not present:
        return {}
    size = format_megabytes(sum(path.stat().st_size for path in present))
    progress(f"checking {size} of GPU packs that are already in {folder}")
    hashes = dict(zip((path.name for path in present), map_files(sha256_of, present), strict=True))
    # Inflating takes many times as long as hashing, so it is done only for a zip that no earlier
    # release has listed with these bytes.
    released = _list_released_files(folder)
    for archive in archives:
        if archive.name in hashes and (archive.name, hashes[archive.name]) not in released:
            progress(f"checking the files in {archive.name}")
            if not gpu_packs.zip_has_members(folder / archive.name, archive.members):
                raise output_not_ours(folder / archive.name, _NOT_THE_PACK)
    return hashes


def _list_released_files(folder: Path) -> set[tuple[str, str]]:
    """Return each name and hash in the folder's checksum files that are those of a release."""
    listings = map(read_checksums, folder.glob("*.sha256"))
    return {row for sums in listings if not all(map(is_hosted_zip, sums)) for row in sums.items()}


def _write_zip(
    archive: Archive, source: Path, path: Path, cores: int | None, on_read: Callable[[int], None]
) -> dict[str, str]:
    _check_name_is_free(path)
    if damage := list(gpu_packs.check_members(archive.members, source)):
        raise Fault(*damage)
    entries = [make_entry(str(source / member.path), member.path) for member in archive.members]
    with staging(name_sibling(path, "new")) as new:
        new.mkdir()
        # The level is not the user's, so that one name always has the same bytes.
        zip_format, limit = Zip(cores=cores), sizes.RELEASE_FILE - 1
        hashes = write_archives(entries, zip_format, new / path.name, limit, on_read=on_read)
        _check_name_is_free(path)
        filesystem.replace(new / path.name, path)
    return hashes


def _check_name_is_free(path: Path) -> None:
    if os.path.lexists(path) and not is_empty_file(path):
        raise output_not_ours(path, _NOT_THE_PACK)
