"""What describes a bundle: its manifest, its licence texts and its SBOM; and its stand-ins."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ortbundle import __version__
from ortbundle.catalog import licences
from ortbundle.findings import Finding, diagnose
from ortbundle.install import filesystem
from ortbundle.install.copying import Hashes, content_of
from ortbundle.install.licences import Origin, origins, unique_name
from ortbundle.plan import Plan, PlannedFile
from ortbundle.runtime.manifest import NAME, SBOM, File, Manifest
from ortbundle.sources.source import Wheel

_LICENCES = "ortbundle-licences"


def metadata(plan: Plan, hashes: Mapping[PlannedFile, Hashes]) -> dict[str, bytes]:
    """Return the files by their paths in the contents folder. One plan gives the same bytes."""
    manifest = _manifest(plan, hashes)
    named: dict[str, Origin] = {}
    for origin in origins(plan.files):
        named[unique_name(f"{origin.name}-{origin.version}".rstrip("-"), named)] = origin
    placed = {f"{_LICENCES}/{name}": origin for name, origin in named.items()}
    files = {f"{at}/{name}": text for at, o in placed.items() for name, text in o.texts.items()}
    files |= {file.path: file.stand_in for file in plan.stand_ins}
    if plan.files:
        files[SBOM] = _sbom(placed, manifest)
    return files | {NAME: manifest.dumps().encode()}


def write_for_freezer(files: dict[str, bytes], work: Path) -> dict[str, Path]:
    """Write `metadata` below `work`, and return each file by its place in the contents folder.

    Their folder's name depends on the manifest. PyInstaller compares paths and times, so this is
    what makes it repack a one-file program when a library has changed.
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
        and owner.contradicts(hashes[file].whole)
        # conda's builds rewrite a library's RPATH after its RECORD is written.
        and not (isinstance(owner.source, Wheel) and owner.source.installer == "conda")
    ]
    if changed:
        message = "these files have changed since their wheels were installed, and ship as they are"
        fix = "unless that is meant, uninstall those wheels and install them with no cache"
        yield diagnose("wheel-modified", message, fix, changed)


def _manifest(plan: Plan, hashes: Mapping[PlannedFile, Hashes]) -> Manifest:
    files = tuple(
        File(f.path, *hashes[f].content, f.wheel, f.version, f.reason, f.required)
        for f in plan.files
    )
    files += tuple(
        File(f.path, *content_of(f.stand_in), "", "", f.reason, f.required, stand_in=True)
        for f in plan.stand_ins
    )
    # The plan's fields, and those of its requirements, mean in the manifest what they do there.
    known = vars(plan) | (vars(plan.requirements) if plan.requirements else {})
    known |= {"settings": plan.settings.to_json(), "app": plan.settings.app, "files": files}
    return Manifest(**{name: known[name] for name in Manifest._fields if name in known})


def _sbom(placed: Mapping[str, Origin], manifest: Manifest) -> bytes:
    """Return CycloneDX 1.6. `placed` is keyed by the folders that hold the licence texts."""
    tool = {"type": "application", "name": "ortbundle", "version": __version__}
    components = [_component(folder, origin, manifest) for folder, origin in placed.items()]
    if ours := [_file(file, manifest.target.os) for file in manifest.files if file.stand_in]:
        components.append({"type": "library", "name": "ortbundle stand-ins", "components": ours})
    document = {
        "version": 1,
        "metadata": {
            "tools": {"components": [tool]},
            "properties": _properties(manifest.target._asdict()),
        },
        "components": components,
        # The app's own code, Python and its other packages are not listed.
        "compositions": [{"aggregate": "incomplete"}],
    }
    # Some readers insist on a serial number. A random one would make each build differ.
    serial = uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(document))
    head = {"bomFormat": "CycloneDX", "specVersion": "1.6", "serialNumber": serial.urn}
    return (json.dumps(head | document, indent=1) + "\n").encode()


def _component(folder: str, origin: Origin, manifest: Manifest) -> dict[str, Any]:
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
    return component | {"components": [_file(file, manifest.target.os) for file in files]}


def _file(file: File, os: str) -> dict[str, Any]:
    component: dict[str, Any] = {"type": "file", "name": file.path}
    grant = None if file.stand_in else licences.grant_for(file.path.rpartition("/")[2])
    facts = {"reason": file.reason, "redistributable-under": grant and grant.terms}
    if os == "windows":
        # The manifest's hash of a PE file leaves out the signature, so no other tool would get it.
        facts["content-sha256"] = file.sha256
    else:
        component["hashes"] = [{"alg": "SHA-256", "content": file.sha256}]
    return component | {"properties": _properties(facts)}


def _properties(facts: Mapping[str, object]) -> list[dict[str, str]]:
    return [{"name": f"ortbundle:{k}", "value": str(v)} for k, v in facts.items() if v]
