"""Generate a bundle's manifest, licence texts, SBOM and stand-in libraries."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ortbundle import __version__
from ortbundle._app.common.manifest import (
    NAME,
    SBOM,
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
from ortbundle.build.write.licences import Origin, group_by_origin, make_unique_name
from ortbundle.catalog import licences
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.source import Wheel
from ortbundle.plan.model import Plan, PlannedFile, Role

LICENCES = "ortbundle-licences"


def generate_metadata(
    plan: Plan,
    hashes: Mapping[PlannedFile, Hashes],
    imports: tuple[ScriptImports, ...] = (),
    packs: tuple[Pack, ...] = (),
    data_folder: str = "",
    programs: tuple[Program, ...] = (),
    product: Product = Product(),  # noqa: B008
) -> dict[str, bytes]:
    """Return the files by their paths in the contents folder. One plan gives the same bytes."""
    manifest = _make_manifest(plan, hashes)._replace(
        imports=imports,
        packs=tuple(map(to_json, packs)),
        data_folder=data_folder,
        programs=programs,
        product=product,
    )
    named: dict[str, Origin] = {}
    for origin in group_by_origin(plan.files):
        named[make_unique_name(f"{origin.name}-{origin.version}".rstrip("-"), named)] = origin
    placed = {f"{LICENCES}/{name}": origin for name, origin in named.items()}
    files = {f"{at}/{name}": text for at, o in placed.items() for name, text in o.texts.items()}
    files |= {file.path: file.stand_in for file in plan.stand_ins}
    if product.icon:
        files[product.icon] = Path(plan.settings.icon).read_bytes()
    if plan.files:
        files[SBOM] = _make_sbom(placed, manifest)
    return files | {NAME: manifest.dumps().encode()}


def write_for_freezer(files: dict[str, bytes], work: Path) -> dict[str, Path]:
    """Write `files` below `work`, and return each file by its place in the contents folder.

    Their folder's name depends on the manifest, as a spec may have several analyses.
    """
    folder = work / hashlib.sha256(files[NAME]).hexdigest()[:16]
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
        **vars(plan.launch),
    )


def _make_sbom(placed: Mapping[str, Origin], manifest: Manifest) -> bytes:
    """Return CycloneDX 1.6. `placed` is keyed by the folders that hold the licence texts."""
    tool = {"type": "application", "name": "ortbundle", "version": __version__}
    components = [
        _describe_component(folder, origin, manifest) for folder, origin in placed.items()
    ]
    files = [_describe_file(file, manifest.target.os) for file in manifest.files if file.stand_in]
    if files:
        components.append({"type": "library", "name": "ortbundle stand-ins", "components": files})
    document = {
        "version": 1,
        "metadata": {
            "tools": {"components": [tool]},
            "properties": _format_properties(manifest.target._asdict()),
        },
        "components": components,
        # The app's own code, Python and its other packages are not listed.
        "compositions": [{"aggregate": "incomplete"}],
    }
    # Some readers insist on a serial number. A random one would make each build differ.
    serial = uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(document))
    head = {"bomFormat": "CycloneDX", "specVersion": "1.6", "serialNumber": serial.urn}
    return (json.dumps(head | document, indent=1) + "\n").encode()


def _describe_component(folder: str, origin: Origin, manifest: Manifest) -> dict[str, Any]:
    component: dict[str, Any] = {"type": "library", "bom-ref": folder, "name": origin.name}
    if origin.version:
        component["version"] = origin.version
    if scheme := origin.licence.registry:
        component["purl"] = f"pkg:{scheme}/{quote(origin.name, '')}@{quote(origin.version, '')}"
    if origin.licence.expression:
        component["licenses"] = [{"expression": origin.licence.expression}]
    elif origin.licence.words:
        component["licenses"] = [{"license": {"name": origin.licence.words}}]
    if origin.texts:
        references = [{"type": "license", "url": f"{folder}/{name}"} for name in origin.texts]
        component["externalReferences"] = references
    paths = {file.path for file in origin.files}
    files = sorted(file for file in manifest.files if file.path in paths)
    return component | {"components": [_describe_file(file, manifest.target.os) for file in files]}


def _describe_file(file: File, os: str) -> dict[str, Any]:
    component: dict[str, Any] = {"type": "file", "name": file.path}
    grant = None if file.stand_in else licences.find_grant(file.path.rpartition("/")[2])
    facts = {"reason": file.reason, "redistributable-under": grant and grant.terms}
    if os == "windows":
        # The manifest's hash of a PE file leaves out the signature, so no other tool would get it.
        facts["content-sha256"] = file.sha256
    else:
        component["hashes"] = [{"alg": "SHA-256", "content": file.sha256}]
    return component | {"properties": _format_properties(facts)}


def _format_properties(facts: Mapping[str, object]) -> list[dict[str, str]]:
    return [{"name": f"ortbundle:{k}", "value": str(v)} for k, v in facts.items() if v]
