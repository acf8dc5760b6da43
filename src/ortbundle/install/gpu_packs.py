"""Describe a planned GPU pack for the app's manifest: its archives, and their members."""

import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ortbundle.catalog import nvidia, ort
from ortbundle.checks import sizes
from ortbundle.findings import Fault, diagnose
from ortbundle.gpu_pack import store
from ortbundle.gpu_pack.model import OWN_ARCHIVES, Archive, Member, Pack
from ortbundle.install.copying import Hashes, zipped
from ortbundle.install.licences import unique_name
from ortbundle.install.metadata import metadata
from ortbundle.plan import Plan, PlannedFile
from ortbundle.plan.layouts.base import alias_libraries
from ortbundle.runtime.manifest import SBOM, as_json
from ortbundle.runtime.text import dotted, first_few
from ortbundle.settings import Settings
from ortbundle.sources.published import Published

HOST_THEM = "host the packs yourself, with: --gpu-pack-url URL"
#: For a hosted zip's files. The rest is room for its headers, should nothing compress.
_MAX_UNPACKED = sizes.RELEASE_FILE - (16 << 20)
_SAMPLES, _SAMPLE_BYTES = 64, 1 << 15


class Described(NamedTuple):
    pack: Pack
    #: What its folder has besides the plan's files and links, by their paths.
    generated: dict[str, bytes]
    #: What the app ships for it, by their places in the contents folder.
    in_the_app: dict[str, bytes]


def outline(plan: Plan, identity: str) -> Pack:
    """Return what is known before any file is read, which is enough to choose among packs."""
    cudnn = nvidia.cudnn_version(plan.files)
    others, cuda = [row for row in plan.providers if row.files], plan.target.cuda
    release = next(file.version for file in plan.package if file.path.startswith("onnxruntime/"))
    parts = [f"ONNX Runtime {release}".strip(), *[f"CUDA {cuda}"] * bool(cuda)]
    parts += [f"cuDNN {dotted(ort.release_of(cudnn))}"] if ort.release_of(cudnn) else []
    title = ", ".join([*parts, *(row.title for row in others)])
    modules = tuple(row.module for row in others if row.module)
    # Nobody should fetch CUDA for the sake of a small provider that comes with it.
    if cuda:
        gpus = plan.requirements.gpus if plan.requirements else ()
        return Pack(f"cuda{cuda}-{identity}", title, gpus, (), plan.links, False, modules)
    name, gpus = unique_name(others[0].title.lower(), ()), others[0].gpus
    return Pack(f"{name}-{identity}", title, gpus, (), plan.links, not gpus, modules)


def describe(
    plan: Plan, hashes: Mapping[PlannedFile, Hashes], published: Published | None
) -> Described:
    """Without `published`, the archives are zips for the author to host."""
    # The app's settings and version are not the pack's, or each release would have a new one.
    generated = metadata(replace(plan, settings=Settings()), hashes)
    generated |= alias_libraries(plan)
    sbom = generated.pop(SBOM)
    own = [Member(p, len(c), hashlib.sha256(c).hexdigest()) for p, c in sorted(generated.items())]
    files = sorted((*plan.files, *plan.package), key=lambda file: file.path)
    members = {file: Member(file.path, file.size, hashes[file].whole) for file in files}
    archives = _wheels(members, published) if published else _zips(members, plan.settings)
    pack = outline(plan, _identity([*members.values(), *own], plan.links))
    pack = pack._replace(archives=(*archives, Archive(f"{pack.id}.zip", (), tuple(own))))
    in_the_app = {f"{pack.id}.zip": zipped(generated), f"{pack.id}.cdx.json": sbom}
    return Described(
        pack,
        generated | {store.RECORD: json.dumps(as_json(pack)).encode()},
        {f"{OWN_ARCHIVES}/{file}": content for file, content in in_the_app.items()},
    )


def _identity(members: Iterable[Member], *more: object) -> str:
    content = json.dumps([[member[:3] for member in members], *more])
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def _wheels(members: Mapping[PlannedFile, Member], published: Published) -> Iterator[Archive]:
    for source, candidates in published.archives.items():
        wanted = {member[:3] for file, member in members.items() if file.origin == source}
        differing = {a: wanted - {member[:3] for member in a.members} for a in candidates}
        archive = min(candidates, key=lambda candidate: len(differing[candidate]))
        if paths := sorted(path for path, _, _ in differing[archive]):
            message = f"the installed {source} differs from the wheel at {archive.urls[0]}"
            fix = "uninstall it, and install it again with no cache"
            raise Fault(diagnose("wheel-not-published", message, fix, first_few(paths), HOST_THEM))
        yield archive._replace(members=tuple(sorted(m for m in archive.members if m[:3] in wanted)))


def _zips(members: Mapping[PlannedFile, Member], settings: Settings) -> Iterator[Archive]:
    """One for each wheel, so that a change of one leaves the others' names as they are."""
    groups: dict[str, list[list[Member]]] = defaultdict(lambda: [[]])
    for file, member in members.items():
        parts = groups[unique_name(f"{file.wheel or 'files'}-{file.version}".rstrip("-"), ())]
        if parts[-1] and sum(m.size for m in parts[-1]) + member.size > _MAX_UNPACKED:
            parts.append([])
        parts[-1].append(member._replace(packed=_about_deflated(file)))
    for origin, parts in groups.items():
        for part in parts:
            name = f"{origin.replace('+', '_')}-{_identity(part)}.zip"
            yield Archive(name, tuple(f"{url}/{name}" for url in settings.gpu_pack_url), (*part,))


def _about_deflated(file: PlannedFile) -> int:
    """Judge by samples: deflating gigabytes takes a minute, and is left to `pack`."""
    starts = range(0, file.size, max(file.size // _SAMPLES, _SAMPLE_BYTES))
    sample = b""
    with file.source.open("rb") as stream:
        for start in starts:
            stream.seek(start)
            sample += stream.read(_SAMPLE_BYTES)
    return len(zlib.compress(sample)) * file.size // max(len(sample), 1)
