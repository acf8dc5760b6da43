"""Describe a planned GPU pack for the app's manifest: its archives, and their members."""

import hashlib
import itertools
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ortbundle._app.common import store
from ortbundle._app.common.manifest import NAME, SBOM, to_json
from ortbundle._app.common.pack import OWN_ARCHIVES, Archive, Member, Pack
from ortbundle._app.common.text import first_few, format_version
from ortbundle.build.write.copying import Hashes, make_zip
from ortbundle.build.write.licences import make_unique_name
from ortbundle.build.write.metadata import generate_metadata
from ortbundle.catalog import nvidia, ort
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault, diagnose
from ortbundle.env.published import Published, describe_address
from ortbundle.plan.checks import sizes
from ortbundle.plan.layouts.base import make_alias_libraries
from ortbundle.plan.model import PackPlan, PlannedFile

HOST_THEM = "host the packs yourself, with: --gpu-pack-url URL"
#: The most that a hosted zip holds. It leaves room for the headers if nothing compresses.
_MAX_UNPACKED = sizes.RELEASE_FILE - (16 << 20)
_SAMPLES, _SAMPLE_BYTES = 64, 1 << 15
#: The settings in the manifest of every pack. An app uses its own in their place. They are hashed
#: into the pack's id, so a change here would have every customer install the same files again.
_FIXED_SETTINGS: dict[str, object] = {
    "cuda": True,
    "keep": [],
    "on-cpu-fallback": "warn",
    "gpu": [],
    "min-driver": "",
    "waive": [],
    "from": [],
    "roots": [],
    "loads": [],
    "tensorrt": True,
    "skip-provider": [],
    "models": [],
    "exclude": [],
    "stand-ins": None,
    "gpu-pack": False,
    "gpu-pack-url": [],
    "gpu-pack-extra": [],
    "gpu-pack-install": "ask",
    "package-data": None,
    "skip-package-data": [],
}


class PackDescription(NamedTuple):
    pack: Pack
    #: The files of the pack's folder besides the plan's files and links, by their paths.
    generated: dict[str, bytes]
    #: What the app ships for it, by their places in the contents folder.
    in_the_app: dict[str, bytes]


def outline_pack(plan: PackPlan, identity: str) -> Pack:
    """Return what is known before any file is read, which is enough to choose among packs."""
    cudnn = nvidia.find_cudnn_version(plan.files)
    others, cuda = [row for row in plan.providers if row.files], plan.cuda
    runtime = (file for file in plan.package if file.path.startswith("onnxruntime/"))
    parts = [f"ONNX Runtime {file.version}".strip() for file in itertools.islice(runtime, 1)]
    parts += [f"CUDA {cuda}"] if cuda else []
    parts += (
        [f"cuDNN {format_version(ort.parse_release(cudnn))}"] if ort.parse_release(cudnn) else []
    )
    title = ", ".join([*parts, *(row.title for row in others)])
    if users := " and ".join(row.title for row in plan.consumers):
        title += f", also for {users}" if plan.stack.cuda else f" for {users}"
    modules = tuple(row.module for row in others if row.module)
    # A pack with CUDA is chosen only for CUDA's GPUs, even if a small provider in it serves more.
    if cuda:
        gpus = plan.requirements.gpus if plan.requirements else ()
        return Pack(f"cuda{cuda}-{identity}", title, gpus, (), plan.links, False, modules)
    name, gpus = make_unique_name(others[0].title.lower(), ()), others[0].gpus
    return Pack(f"{name}-{identity}", title, gpus, (), plan.links, not gpus, modules)


def describe(
    plan: PackPlan, hashes: Mapping[PlannedFile, Hashes], published: Published | None
) -> PackDescription:
    """Without `published`, the archives are zips for the author to host."""
    generated = generate_metadata(plan, hashes)
    generated[NAME] = _remove_app_details(generated[NAME])
    generated |= make_alias_libraries(plan)
    sbom = generated.pop(SBOM)
    own = [Member(p, len(c), hashlib.sha256(c).hexdigest()) for p, c in sorted(generated.items())]
    files = sorted((*plan.files, *plan.package), key=lambda file: file.path)
    members = {file: Member(file.path, file.size, hashes[file].whole) for file in files}
    if published:
        archives = _match_published_wheels(members, published)
    else:
        archives = _split_into_zips(members, plan.settings)
    pack = outline_pack(plan, _hash_members([*members.values(), *own], plan.links))
    pack = pack._replace(archives=(*archives, Archive(f"{pack.id}.zip", (), tuple(own))))
    in_the_app = {f"{pack.id}.zip": make_zip(generated), f"{pack.id}.cdx.json": sbom}
    return PackDescription(
        pack,
        generated | {store.RECORD: json.dumps(to_json(pack)).encode()},
        {f"{OWN_ARCHIVES}/{file}": content for file, content in in_the_app.items()},
    )


def name_data_folder(settings: Settings, output_name: str) -> str:
    """Return the name of the user's folder for the app's packs, where it has no `app-id`.

    Installed packs are found by this name. So it is the same for every version of an app, even one
    that has its version in its name, and it is recorded beside an `app-id` too.
    """
    name = re.sub(r"[-_ ]v?\d+(\.\d+)+.*|\.exe$", "", output_name)
    digest = hashlib.sha256(f"{settings.project}/{name}".encode("utf-8", "surrogatepass"))
    return f"{make_unique_name(name, ())}-{digest.hexdigest()[:8]}"


def _remove_app_details(manifest: bytes) -> bytes:
    """Keep a pack's id the same for every version of the app, and of ortbundle."""
    fields = json.loads(manifest) | {"settings": _FIXED_SETTINGS, "app": ""}
    del fields["imports"], fields["programs"], fields["site"], fields["product"]
    del fields["wanted_libraries"], fields["to_be_signed"]
    for name in ("consumers", "c_api_users"):
        if not fields[name]:
            del fields[name]
    return (json.dumps(fields, indent=1) + "\n").encode()


def _hash_members(members: Iterable[Member], *more: object) -> str:
    content = json.dumps([[member[:3] for member in members], *more])
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def _match_published_wheels(
    members: Mapping[PlannedFile, Member], published: Published
) -> Iterator[Archive]:
    for source, candidates in published.archives.items():
        wanted = {member[:3] for file, member in members.items() if file.origin == source}
        differing = {a: wanted - {member[:3] for member in a.members} for a in candidates}
        archive = min(candidates, key=lambda candidate: len(differing[candidate]))
        if paths := sorted(path for path, _, _ in differing[archive]):
            address = describe_address(archive.urls[0])
            message = f"the installed {source} differs from the wheel at {address}"
            fix = "uninstall it, and install it again with no cache"
            raise Fault(diagnose("wheel-not-published", message, fix, first_few(paths), HOST_THEM))
        yield archive._replace(members=tuple(sorted(m for m in archive.members if m[:3] in wanted)))


def _split_into_zips(
    members: Mapping[PlannedFile, Member], settings: Settings
) -> Iterator[Archive]:
    """Make zips for each wheel, so that a change in one wheel leaves the other zips unchanged."""
    groups: dict[str, list[list[Member]]] = defaultdict(lambda: [[]])
    for file, member in members.items():
        parts = groups[make_unique_name(f"{file.wheel or 'files'}-{file.version}".rstrip("-"), ())]
        if parts[-1] and sum(m.size for m in parts[-1]) + member.size > _MAX_UNPACKED:
            parts.append([])
        parts[-1].append(member._replace(packed=_estimate_deflated_size(file)))
    for origin, parts in groups.items():
        for part in parts:
            name = f"{origin.replace('+', '_')}-{_hash_members(part)}.zip"
            yield Archive(name, tuple(f"{url}/{name}" for url in settings.gpu_pack_url), (*part,))


def _estimate_deflated_size(file: PlannedFile) -> int:
    """Estimate from samples, because deflating gigabytes takes a minute."""
    starts = range(0, file.size, max(file.size // _SAMPLES, _SAMPLE_BYTES))
    sample = b""
    with file.source.open("rb") as stream:
        for start in starts:
            stream.seek(start)
            sample += stream.read(_SAMPLE_BYTES)
    return len(zlib.compress(sample)) * file.size // max(len(sample), 1)
