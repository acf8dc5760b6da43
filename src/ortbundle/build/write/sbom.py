"""Generate a bundle's licence texts and its SBOM, in CycloneDX 1.6."""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from ortbundle import __version__
from ortbundle._app.common.manifest import SBOM, File, Manifest
from ortbundle.build.write.licences import LICENCES, Origin, make_unique_name
from ortbundle.catalog import licences

_APP = "app"


def generate_notices(
    origins: Sequence[Origin], manifest: Manifest | None, *, complete: bool
) -> dict[str, bytes]:
    """Return the files by their paths. `complete` says that no shipped package was overlooked."""
    if not origins:
        return {}
    named: dict[str, Origin] = {}
    for origin in origins:
        named[make_unique_name(f"{origin.name}-{origin.version}".rstrip("-"), named)] = origin
    placed = {f"{LICENCES}/{name}": origin for name, origin in named.items()}
    files = {f"{at}/{name}": text for at, o in placed.items() for name, text in o.texts.items()}
    # In the contents folder itself, an SBOM with no manifest would mean that the manifest was lost.
    place = SBOM if manifest else f"{LICENCES}/{SBOM}"
    complete = complete and all(origin.is_known for origin in origins)
    return files | {place: _make_sbom(placed, manifest, complete)}


def _make_sbom(placed: Mapping[str, Origin], manifest: Manifest | None, complete: bool) -> bytes:
    """`placed` is keyed by the folders that hold the licence texts."""
    files, os = (manifest.files, manifest.target.os) if manifest else ((), "")
    components = [_describe_component(at, origin, files, os) for at, origin in placed.items()]
    if stand_ins := [_describe_file(file, os) for file in files if file.stand_in]:
        name = "ortbundle stand-ins"
        components.append({"type": "library", "name": name, "components": stand_ins})
    tool = {"type": "application", "name": "ortbundle", "version": __version__}
    document = {
        "version": 1,
        "metadata": {
            "tools": {"components": [tool]},
            "component": _describe_app(manifest.app if manifest else ""),
            "properties": _format_properties(manifest.target._asdict() if manifest else {}),
        },
        "components": components,
        "compositions": [
            {"aggregate": "complete" if complete else "incomplete", "assemblies": [_APP]},
            # What a package has compiled into its own files is known only to its makers.
            {"aggregate": "unknown", "assemblies": list(placed)},
        ],
    }
    # Some readers insist on a serial number. A random one would make each build differ.
    serial = uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(document))
    head = {"bomFormat": "CycloneDX", "specVersion": "1.6", "serialNumber": serial.urn}
    return (json.dumps(head | document, indent=1) + "\n").encode()


def _describe_app(name_and_version: str) -> dict[str, str]:
    name, _, version = name_and_version.partition(" ")
    component = {"type": "application", "bom-ref": _APP, "name": name or _APP}
    return component | ({"version": version} if version else {})


def _describe_component(
    folder: str, origin: Origin, files: Iterable[File], os: str
) -> dict[str, Any]:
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
    if not origin.is_known:
        component["properties"] = _format_properties({"origin": "unknown"})
    if paths := {file.path for file in origin.files}:
        component["components"] = [_describe_file(f, os) for f in sorted(files) if f.path in paths]
    return component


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
