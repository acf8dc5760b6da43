"""Find which of NVIDIA's libraries the app's other binaries link or load by name."""

import posixpath
import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ortbundle._app.common import manifest
from ortbundle._app.common.manifest import AT_START
from ortbundle.catalog import consumers, nvidia, ort
from ortbundle.config.settings import Settings
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.env.source import NATIVE
from ortbundle.native.binary import Binary, read, try_read
from ortbundle.native.binary.strings import find_library_names
from ortbundle.plan.c_api import CApi, CarriedCopy, find_top_package
from ortbundle.plan.model import Plan, Reader


@dataclass(frozen=True)
class LibraryRequest:
    name: str
    #: Such as `linked by libtorch_cuda.so`.
    reason: str
    #: The package before whose import the library is loaded. Empty if ONNX Runtime asks for it.
    package: str = ""
    #: The CUDA major that the user was built for, where that can be seen.
    cuda: int | None = None
    #: The place of the binary that asks for it, and whether that binary links it.
    importer: str = ""
    is_linked: bool = False


@dataclass(frozen=True)
class CudaUser:
    """A catalogued package of the app, in a build that uses CUDA."""

    row: consumers.Consumer
    #: The largest of its binaries that use NVIDIA's libraries. It has the code for the GPUs.
    binary: Binary
    requests: tuple[LibraryRequest, ...]
    stack: nvidia.Stack

    def to_manifest(self) -> manifest.Consumer:
        row = self.row
        calls = row.device_module, row.device_counter
        return manifest.Consumer(row.package, row.title, *calls, model_class=row.model_class)


class Consumers:
    def __init__(
        self,
        collected: Mapping[str, Path],
        read_binary: Reader,
        environment: Environment,
        settings: Settings,
        c_api: CApi | None = None,
    ) -> None:
        """`collected` are the files that ship beside the plan's, by their places in the bundle."""
        self.collected, self.environment, self.settings = collected, environment, settings
        self.c_api = c_api or CApi(collected, read_binary, environment)
        #: The entries of the setting `loads` whose importer has been met.
        self.used_loads: set[str] = set()
        self.requests: list[LibraryRequest] = []
        #: The files that they open by path, which a freezer misses: source and reason, by place.
        self.companions: dict[str, tuple[Path, str]] = {}
        self._binaries: dict[str, Binary] = {}
        for path, source in self.collected.items():
            name = posixpath.basename(path)
            is_planned = nvidia.is_toolkit_library(name) or ort.is_own_file(name)
            if not (is_planned or environment.sources.is_vendor_file(source)):
                self._add(read_binary(source), path)
        rows = {row.package: row for row in consumers.CONSUMERS}
        for copy in self.c_api.copies if collected else ():
            rows.setdefault(copy.package, consumers.Consumer(copy.package, copy.title))
            self._add_carried_provider(copy)
        self.users = list(filter(None, map(self._find_user, rows.values())))

    @property
    def independent_users(self) -> list[CudaUser]:
        """The users that get CUDA whether or not ONNX Runtime has a provider for it."""
        return [user for user in self.users if not user.row.needs_provider]

    def add_roots(self) -> None:
        """Count the libraries that the setting `roots` names as part of the app."""
        for root in self.settings.roots:
            if Path(root).is_absolute():
                self._add(read(Path(root)), "")
            else:
                self.requests.append(LibraryRequest(root, "named in the roots setting", AT_START))

    def iter_configured_loads(self, importer: str, package: str = "") -> Iterator[LibraryRequest]:
        """Yield the edges that the setting `loads` adds to a file."""
        for edge in self.settings.loads:
            pattern, _, name = edge.partition("=")
            if consumers.matches(importer, (pattern,)):
                self.used_loads.add(edge)
                yield LibraryRequest(name, f"loaded by name by {importer}", package)

    def find_private_copies(self) -> Iterator[tuple[str, Path]]:
        """Yield the CUDA libraries that a package has inside it and that have to stay."""
        for path, source in self.collected.items():
            sources = self.environment.sources
            cuda = nvidia.is_toolkit_library(posixpath.basename(path)) and not is_spare(path)
            if cuda and sources.owner(source) and not sources.is_vendor_file(source):
                yield path, source

    def _find_user(self, row: consumers.Consumer) -> CudaUser | None:
        requests = [request for request in self.requests if request.package == row.package]
        stack = nvidia.detect_stack(*(request.name for request in requests))
        binaries = [self._binaries[request.importer] for request in requests if request.importer]
        if not (stack.cuda and binaries):
            return None
        return CudaUser(row, max(binaries, key=lambda binary: binary.size), (*requests,), stack)

    def _add_carried_provider(self, copy: CarriedCopy) -> None:
        """ONNX Runtime opens the provider only for a session on CUDA, so nothing here is linked."""
        for place, source in list(copy.list_providers().items())[:1]:
            self._binaries[place] = provider = read(source)
            linked = [need.name for need in provider.needs if self._is_nvidias(need.name)]
            stack, sources = ort.detect_stack(source.name, linked), self.environment.sources
            edges = ort.list_loaded_by_name(source.name, linked, stack)
            opened = (e.name for e in edges if e.required or sources.find(e.name, stack.cuda))
            self.requests += [
                LibraryRequest(name, f"needed by {place}", copy.package, stack.cuda, place)
                for name in (*linked, *filter(nvidia.is_toolkit_library, opened))
            ]

    def _add(self, binary: Binary | None, path: str) -> None:
        if binary is None:
            return
        self._binaries[path] = binary
        name, package = binary.path.name, find_top_package(path)
        user = consumers.find_by_file(name) or consumers.Consumer(package, package)
        linked = {need.name: need.how for need in binary.needs if self._is_nvidias(need.name)}
        opened = (
            [n for n in find_library_names(binary) if _is_opened_by(user, n)] if user.opens else []
        )
        row, provider = find_row(path), self.environment.provider
        if row and row.needs_provider and is_gpu_only(path) and provider and not linked:
            # On Windows, GenAI's part for CUDA has cudart inside and links nothing of NVIDIA's.
            opened = [need.name for need in read(provider).needs if self._is_nvidias(need.name)]
        cuda = nvidia.detect_stack(*linked, *opened).cuda
        for wanted, how in (*linked.items(), *((n, "loaded by name") for n in opened)):
            has_own_copy = consumers.matches(wanted, user.spare)
            original = _remove_wheel_hash(wanted) if has_own_copy else wanted
            is_linked = wanted in linked and not has_own_copy
            self.requests.append(
                LibraryRequest(original, f"{how} by {name}", package, cuda, path, is_linked)
            )
        self.requests += self.iter_configured_loads(name, package)
        if not user.beside:
            return
        beside = sorted(p for p in binary.path.parent.iterdir() if NATIVE.fullmatch(p.name))
        own = {posixpath.join(posixpath.dirname(path), p.name): p for p in beside}
        in_onnxruntime = {f"onnxruntime/capi/{p.name}": p for p in self.environment.native_files}
        for place, source in (own | in_onnxruntime).items():
            if consumers.matches(source.name, user.beside) and place not in self.companions:
                self.companions[place] = source, f"loaded by path by {name}"
                if place in own and place not in self.collected:
                    self._add(try_read(source), place)

    def _is_nvidias(self, name: str) -> bool:
        listed = (file for file in self.environment.sources.vendor_files if file.name == name)
        return nvidia.is_toolkit_library(name) or any(file.source.is_nvidias for file in listed)


def list_binaries(sources: Sources, packages: Container[str]) -> dict[str, Path]:
    """Return the installed binaries of these top-level packages, by their places."""
    files = (file for wheel in sources.wheels for file in wheel.libraries)
    wanted = (file for file in files if find_top_package(str(file.relative)) in packages)
    return {str(file.relative): file.path for file in wanted if file.path.is_file()}


def select_catalogued(binaries: Mapping[str, Path]) -> dict[str, Path]:
    return {place: source for place, source in binaries.items() if find_row(place)}


def select_for_packs(binaries: Mapping[str, Path], app: Plan) -> dict[str, Path]:
    """Return the binaries of the packages that a GPU pack may serve."""
    others = {row.package for row in app.c_api_users if row.is_shared} - {"onnxruntime", AT_START}
    wanted = (place for place in binaries if find_row(place) or find_top_package(place) in others)
    return {place: binaries[place] for place in wanted}


def find_row(path: str) -> consumers.Consumer | None:
    """Return the row of the package that the file at this place belongs to."""
    return consumers.find_by_package(find_top_package(path))


def is_spare(path: str) -> bool:
    row = find_row(path)
    return row is not None and consumers.matches(posixpath.basename(path), row.spare)


def is_gpu_only(path: str) -> bool:
    row = find_row(path)
    return row is not None and consumers.matches(posixpath.basename(path), row.gpu_only)


def _remove_wheel_hash(name: str) -> str:
    """Undo auditwheel's renaming: `libcudnn-74a4c495.so.9.1.0` was `libcudnn.so.9`."""
    return re.sub(r"-[0-9a-f]{8}(\.so\.\d+)[.\d]*$", r"\1", name)


def _is_opened_by(user: consumers.Consumer, name: str) -> bool:
    library, versioned = nvidia.identify(name), nvidia.detect_stack(name) != nvidia.Stack()
    return library is not None and library.stem in user.opens and versioned
