"""Find NVIDIA's libraries outside NVIDIA's wheels: in a folder, in conda, or in another wheel."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from ortbundle._app.common.stored import DAMAGED
from ortbundle.catalog import consumers, nvidia, ort
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.source import (
    NATIVE,
    LibrarySource,
    Licence,
    SourceFile,
    find_listed_texts,
    is_provided,
    list_files,
)
from ortbundle.native.binary import Binary, try_read
from ortbundle.native.binary.strings import find_library_names

MAX_DEPTH = 6
MAX_ENTRIES = 200_000
# A toolkit's link-time stubs have the real names, and its tools bring copies of their own.
_SKIPPED = re.compile(r"stubs|compat|compute-sanitizer|nsight.*|include|\..*", re.IGNORECASE)
_CONDA_PLACES = re.compile(r"(lib|Library/bin(/x64)?|bin)/[^/]+")
_CONDA_NVIDIA = re.compile(r"(lib)?(cu[a-z]|nv|nccl|tensorrt)")


class Component(LibrarySource):
    """One component, such as cuDNN, identified by reading its `files`."""

    def __init__(
        self, container: LibrarySource, component: str, files: dict[str, Binary], in_place: bool
    ) -> None:
        """`container` is the folder, conda package or wheel that it is a part of."""
        name = container.name or component or "files"
        version = container.version or _guess_version(files)
        super().__init__(name, version, container.root)
        self._container, self.is_nvidias = container, bool(component)
        for load_name, binary in files.items():
            relative = PurePosixPath(binary.path.relative_to(container.root).as_posix())
            kind = "bin" if binary.os == "windows" else "lib"
            place = PurePosixPath("nvidia", component.replace("-", "_"), kind, load_name)
            self.libraries += (SourceFile(self, relative, relative if in_place else place),)

    def licence(self, libraries: Iterable[Path]) -> Licence:
        return self._container.licence(libraries)


class CondaPackage(LibrarySource):
    def __init__(self, prefix: Path, record: Mapping[str, Any]) -> None:
        """`record` is its file in `conda-meta`."""
        super().__init__(str(record["name"]), str(record["version"]), prefix)
        self.record = record

    def licence(self, libraries: Iterable[Path]) -> Licence:
        texts = find_listed_texts(self.root, self.record["files"])
        # conda leaves `info`, where the recipe put the texts, in its package cache.
        if cached := self.record.get("extracted_package_dir"):
            texts += list_files(Path(str(cached), "info", "licenses"))
        return Licence(texts, words=str(self.record.get("license") or ""), registry="conda")


def find_in_folder(folder: Path, user: Binary | None) -> list[Component]:
    """Return what a toolkit or an unpacked archive has for the system and machine of `user`."""
    if not folder.is_dir():
        raise BadInput(f"--from {folder} is not a folder; if it is an archive, unpack it first")
    return _group_by_component(LibrarySource("", "", folder), _walk(folder), user)


def find_in_conda(prefix: Path, *, nvidias: bool) -> list[Component]:
    """Return either NVIDIA's packages of a conda environment, or all the others."""
    found: list[Component] = []
    for file in sorted(prefix.glob("conda-meta/*.json")):
        if bool(_CONDA_NVIDIA.match(file.name)) == nvidias:
            with suppress(OSError, *DAMAGED):
                record = json.loads(file.read_bytes())
                paths = filter(NATIVE.fullmatch, filter(_CONDA_PLACES.fullmatch, record["files"]))
                package = CondaPackage(prefix, record)
                found += _group_by_component(package, (prefix / path for path in paths))
    return found


def find_in_package(wheel: LibrarySource, *, in_place: bool) -> list[Component]:
    """Return the CUDA libraries that a wheel bundles, as torch does on Windows.

    Unless they stay `in_place`, they ship under `nvidia`, because a folder named `torch` would be
    importable as a package.
    """
    consumer = consumers.find_by_package(wheel.name)
    paths = [
        file.path
        for file in wheel.libraries
        if consumer and str(file.relative.parent) == consumer.own_cuda
        if nvidia.is_toolkit_library(file.name) or file.name.lower() == nvidia.ZLIB_FOR_CUDNN
    ]
    return _group_by_component(wheel, paths, in_place=in_place)


def find_ort_files(folder: Path) -> list[Component]:
    """Return the files of an ONNX Runtime that was not installed from a wheel."""
    paths = [path for path in sorted(folder.iterdir()) if ort.is_own_file(path.name)]
    return _group_by_component(LibrarySource("onnxruntime", "", folder), paths, in_place=True)


def _walk(top: Path) -> Iterator[Path]:
    seen, entries = set(), 0
    for folder, folders, names in os.walk(top, followlinks=True):
        entries += len(folders) + len(names)
        if entries > MAX_ENTRIES:
            raise BadInput(f"--from {top} has over {MAX_ENTRIES:,} files; name a folder inside it")
        real, depth = os.path.realpath(folder), len(Path(folder).relative_to(top).parts)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(f for f in folders if depth < MAX_DEPTH and not _SKIPPED.fullmatch(f))
        yield from (Path(folder, name) for name in sorted(names) if NATIVE.fullmatch(name))


def _group_by_component(
    container: LibrarySource,
    paths: Iterable[Path],
    user: Binary | None = None,
    in_place: bool = False,
) -> list[Component]:
    # Windows' cuDNN installer has a folder for each CUDA major, with the same names in both.
    groups: dict[tuple[Path, str], dict[str, Binary]] = defaultdict(dict)
    for binary in filter(None, (try_read(p) for p in paths if not is_provided(p.name))):
        path = binary.path
        # A toolkit has each library under three names, and only its SONAME is ever asked for.
        load_name = binary.soname if binary.soname and path.name.startswith(binary.soname) else ""
        is_linker_name = path.suffix == ".so" and binary.soname not in (None, path.name)
        fits = user is None or (user.os, user.machine) == (binary.os, binary.machine)
        if fits and not is_linker_name:
            component = nvidia.find_component(path.name)
            groups[path.parent, component].setdefault(load_name or path.name, binary)
    found = []
    for (folder, component), files in groups.items():
        found.append(source := Component(container, component, files, in_place))
        neighbours = (n for (other, _), group in groups.items() if other == folder for n in group)
        if component:
            major = _detect_cuda_of_cudnn(files) if component == "cudnn" else None
            source.cuda = major or nvidia.detect_stack(*files, *neighbours).cuda
    return found


def _detect_cuda_of_cudnn(files: dict[str, Binary]) -> int | None:
    """cuDNN's file names are the same for every CUDA major, so look at which cuBLAS it loads."""
    for name, binary in files.items():
        if re.search("cudnn_(graph|ops_infer)", name):
            named = (*(need.name for need in binary.needs), *find_library_names(binary))
            return nvidia.detect_stack(*(n for n in named if "cublas" in n)).cuda
    return None


def _guess_version(files: dict[str, Binary]) -> str:
    """A toolkit's links end at a file that has the full version in its name."""
    names = (os.path.basename(os.path.realpath(binary.path)) for binary in files.values())
    return max((name.partition(".so.")[2] for name in names), key=len)
