"""Generate a bundle's manifest, licence texts, SBOM and stand-in libraries."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ortbundle._app.common.manifest import (
    NAME,
    BuiltFor,
    File,
    Manifest,
    Product,
    Program,
    ScriptImports,
    to_json,
)
from ortbundle._app.common.pack import Pack
from ortbundle.build.write import filesystem
from ortbundle.build.write.copying import Hashes, hash_bytes
from ortbundle.build.write.licences import Origin, merge_origins
from ortbundle.build.write.sbom import generate_notices
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.source import Wheel
from ortbundle.plan.model import Plan, PlannedFile, Role


def generate_metadata(
    plan: Plan,
    hashes: Mapping[PlannedFile, Hashes],
    imports: tuple[ScriptImports, ...] = (),
    packs: tuple[Pack, ...] = (),
    data_folder: str = "",
    programs: tuple[Program, ...] = (),
    product: Product = Product(),  # noqa: B008
    *,
    wanted_libraries: tuple[tuple[str, ...], ...] = (),
    origins: Sequence[Origin] = (),
    complete: bool = False,
) -> dict[str, bytes]:
    """Return the files by their paths in the contents folder. One plan gives the same bytes.

    `origins` are the packages that ship besides the plan's, and `complete` says that they are all.
    """
    manifest = _make_manifest(plan, hashes)._replace(
        imports=imports,
        packs=tuple(map(to_json, packs)),
        data_folder=data_folder,
        programs=programs,
        product=product,
        wanted_libraries=wanted_libraries,
    )
    files = generate_notices(merge_origins(plan.files, origins), manifest, complete=complete)
    files |= {file.path: file.stand_in for file in plan.stand_ins}
    if product.icon:
        files[product.icon] = Path(plan.settings.icon).read_bytes()
    return files | {NAME: manifest.dumps().encode()}


def write_for_freezer(files: dict[str, bytes], work: Path) -> dict[str, Path]:
    """Write `files` below `work`, and return each file by its place in the contents folder.

    Their folder's name depends on their contents, as a spec may have several analyses.
    """
    folder = work / hashlib.sha256(b"".join(files.values())).hexdigest()[:16]
    for place, text in files.items():
        filesystem.write(folder / place, text)
    return {place: folder / place for place in files}


def check_records(plan: Plan, hashes: Mapping[PlannedFile, Hashes]) -> Iterator[Finding]:
    changed = [
        f"{file.source} ({owner.source})"
        for file in plan.files
        if (owner := plan.sources.owner(file.source))
        # `ortbundle run` hashes only for the doctor.
        and hashes[file].whole
        and owner.contradicts(hashes[file].whole)
        # conda's builds rewrite a library's RPATH after its RECORD is written.
        and not (isinstance(owner.source, Wheel) and owner.source.installer == "conda")
    ]
    if changed:
        message = "these files have changed since their wheels were installed, and ship as they are"
        fix = "unless that is intended, uninstall those wheels and install them with no cache"
        yield diagnose("wheel-modified", message, fix, changed)


def _make_manifest(plan: Plan, hashes: Mapping[PlannedFile, Hashes]) -> Manifest:
    files = tuple(
        File(f.path, *hashes[f].content, f.wheel, f.version, f.reason, f.required)
        for f in plan.files
    )
    files += tuple(
        File(f.path, *hash_bytes(f.stand_in), "", "", f.reason, f.required, stand_in=True)
        for f in plan.stand_ins
    )
    return Manifest(
        target=BuiltFor(plan.target.os, plan.target.machine, plan.stack.cuda, plan.stack.cudnn),
        # Only `ortbundle build` makes packs, whatever the project asks for.
        settings=plan.settings.to_json() | {"gpu-pack": plan.role is Role.APP_WITH_PACKS},
        files=files,
        load_order=plan.load_order,
        activate_before=plan.activate_before,
        links=plan.links,
        left_out=plan.left_out,
        load_at_start=plan.load_at_start,
        oldest_driver=plan.requirements.oldest_driver if plan.requirements else "",
        gpus=plan.requirements.gpus if plan.requirements else (),
        app=plan.settings.app,
        providers=plan.providers,
        consumers=plan.consumers,
        c_api_users=plan.c_api_users,
        to_be_signed=bool(plan.settings.sign),
        **vars(plan.launch),
    )
