"""Gather the files of a plan: the provider's closure, and then what others want, each name once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ortbundle._app.common.manifest import SUPPLIED_BY_END_USER, LeftOut
from ortbundle._app.common.process import is_main_cudnn
from ortbundle.catalog import nvidia, ort, providers, system
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.source import LibrarySource, SourceFile
from ortbundle.native.binary import Binary, read, try_read
from ortbundle.native.binary.fingerprint import same_content
from ortbundle.native.closure import Closure, Edge, Library, source_closure
from ortbundle.plan.checks import conflicts
from ortbundle.plan.consumers import Consumers, LibraryRequest, is_spare
from ortbundle.plan.model import Plan, PlannedFile
from ortbundle.plan.naming import matches_patterns


class Vendoring:
    def __init__(self, closure: Closure | None, app: Consumers) -> None:
        """`closure` is that of the CUDA provider. Without one, only the app's own needs count."""
        self._app, self._environment, self._sources = app, app.environment, app.environment.sources
        self._providers = closure.roots[:1] if closure else ()
        self._cuda = (closure or app.independent_users[0]).stack.cuda
        #: By name in lower case, as a process has one library of each name.
        self.files: dict[str, PlannedFile] = {}
        self.edges: dict[str, list[Edge]] = defaultdict(list)
        self.packages: set[str] = set()
        lacking = filter(lacks_a_source, closure.libraries if closure else ())
        self.left_out = [LeftOut(lib.name, SUPPLIED_BY_END_USER, supplied=True) for lib in lacking]
        #: The source of each file that was found by its name.
        self._origins: dict[str, LibrarySource] = {}
        self._seen: set[LibrarySource] = set()
        self._clashes: dict[int | None, dict[str, str]] = defaultdict(dict)
        #: What the app wants and no source has: the reason and the requirement, by name.
        self.absent: dict[str, tuple[str, str | None]] = {}
        self._provider_findings: list[Finding] = []
        if closure:
            self._add_own(closure.roots[0].path, "the CUDA provider", required=True)
            self._add_closure(closure, required=True)
            for provider in providers.list_by_kind("optional"):
                if getattr(app.settings, provider.key):
                    self._add_provider(provider)
        self._add_consumers()

    def add_to(self, plan: Plan) -> Plan:
        plan = replace(plan, files=tuple(self.files.values()), left_out=tuple(self.left_out))
        return plan.with_findings(*self._provider_findings, *self._iter_findings())

    def _add_own(self, source: Path, reason: str, place: str = "", required: bool = False) -> None:
        """Add a file that its user opens by path. By default it lies with ONNX Runtime."""
        owner = self._sources.owner(source)
        wheel = owner.source if place and owner else self._environment.gpu_wheel
        place = place or f"onnxruntime/capi/{source.name}"
        self.files[source.name.lower()] = plan_file(source, place, wheel, reason, required=required)

    def _add_provider(self, provider: providers.Provider) -> None:
        sources, cuda = self._sources, self._cuda
        paths = (path for path in self._environment.native_files if provider.is_file(path.name))
        installed = next((file for file in sources.vendor_files if provider.needs(file.name)), None)
        if (path := next(paths, None)) is None or installed is None:
            return
        linked = [need.name for need in read(path).needs if nvidia.is_toolkit_library(need.name)]
        for name in filter(provider.needs, linked):
            if not sources.find(name, cuda):
                finding = conflicts.report_wrong_major(provider, name, installed, cuda, sources)
                self._provider_findings.append(finding)
                return
        reason = f"the {provider.title} provider"
        self._add_own(path, reason)
        self._add_requested(LibraryRequest(name, f"linked by {reason}") for name in linked)

    def _add_consumers(self) -> None:
        app = self._app
        for place, (source, reason) in app.companions.items():
            self._add_own(source, reason, place)
        shipped = {
            source.name.lower() for path, source in app.collected.items() if not is_spare(path)
        }
        self._add_requested(app.requests, shipped)
        asked: set[str] = set()
        while names := [file.name for key, file in self.files.items() if key not in asked]:
            asked |= set(self.files)
            self._add_requested(
                (edge for name in names for edge in app.iter_configured_loads(name)), shipped
            )
        for path, source in app.find_private_copies():
            planned_copy = self.files.get(source.name.lower())
            if planned_copy and not same_content(source, planned_copy.source):
                line = f"{path} differs from {planned_copy.wheel} {planned_copy.version}'s"
                self._clashes[None][path] = line

    def _iter_findings(self) -> Iterator[Finding]:
        for cuda, lines in self._clashes.items():
            yield conflicts.report_name_clash(
                cuda, self._cuda, [*lines.values()], self._environment
            )
        if self.absent:
            yield conflicts.report_not_vendored(self.absent, any(map(is_main_cudnn, self.files)))
        if unknown := [f"{f.name}: {f.reason}" for f in self.files.values() if _is_unknown(f)]:
            message = "ortbundle does not know these libraries, and keeps them"
            fix = "if one opens others by name, say so with --loads IMPORTER=NAME"
            yield diagnose("unknown-library", message, fix, unknown)

    def _add_requested(
        self, requests: Iterable[LibraryRequest], shipped: Iterable[str] = ()
    ) -> None:
        roots: dict[int | None, list[Binary]] = defaultdict(list)
        for request in requests:
            if request.package:
                self.packages.add(request.package)
            cuda = nvidia.detect_stack(request.name).cuda or request.cuda or self._cuda
            file = self._sources.find(request.name, cuda)
            if file and (binary := try_read(file.path)):
                if self._add(file, request.reason, required=False):
                    roots[cuda].append(binary)
            elif request.name.lower() in self._origins:
                self._record_clash(request.name, request.reason, cuda)
            elif request.name.lower() not in shipped:
                needed = nvidia.find_requirement(request.name, nvidia.Stack(cuda))
                self.absent.setdefault(request.name, (request.reason, needed))
        for cuda, binaries in roots.items():
            first = self._providers if cuda == self._cuda else ()
            self._add_closure(source_closure([*first, *binaries], self._sources))

    def _add_closure(self, closure: Closure, *, required: bool = False) -> None:
        supplied = {entry.name for entry in self.left_out}
        for library in (*closure.libraries, *closure.needed_roots):
            self.edges[library.name.lower()] += library.needed_by
            if library.status == "wheel" and isinstance(library.source_file, SourceFile):
                reason = describe_reason(library)
                self._add(library.source_file, reason, required and library.required)
            elif lacks_a_source(library) and library.name not in supplied:
                reason = describe_reason(library)
                self.absent.setdefault(library.name, (reason, library.requirement))
        if siblings := list(self._add_siblings()):
            self._add_closure(source_closure([closure.roots[0], *siblings], self._sources))

    def _add_siblings(self) -> Iterator[Binary]:
        """Add what came in a needed wheel of NVIDIA's with no known edge to it. Unknown means keep.

        Only the parts of a catalogued component are loaded ahead. Others, such as the plug-ins of
        NVSHMEM, link things that few machines have.
        """
        wheels = dict.fromkeys(self._origins.values())
        for wheel in (wheel for wheel in wheels if wheel.is_nvidias and wheel not in self._seen):
            self._seen.add(wheel)
            catalogued = any(nvidia.find_component(file.name) for file in wheel.libraries)
            for file in wheel.libraries:
                if file.name.lower() in self.files:
                    continue
                unused = nvidia.why_unused(file.name)
                if unused and not matches_patterns(file.name, self._app.settings.keep):
                    self.left_out.append(LeftOut(file.name, unused))
                elif binary := try_read(file.path):
                    reason = "named in the keep setting" if unused else f"part of {wheel.name}"
                    self._add(file, reason, required=False, preload=catalogued)
                    if catalogued:
                        yield binary

    def _add(self, file: SourceFile, reason: str, required: bool, preload: bool = True) -> bool:
        """Return whether the file is new among those that are loaded."""
        key = file.name.lower()
        if (earlier := self._origins.get(key)) and earlier.cuda != file.source.cuda:
            self._record_clash(file.name, reason, file.source.cuda)
            return False
        preload = preload and not ort.is_own_file(file.name)
        if known := self.files.get(key):
            promoted = preload and not known.preload
            if promoted:
                self.files[key] = replace(known, reason=reason, preload=True)
            return promoted
        self._origins[key] = file.source
        self.left_out = [entry for entry in self.left_out if entry.name != file.name]
        place = str(file.place)
        self.files[key] = plan_file(
            file.path, place, file.source, reason, required=required, preload=preload
        )
        return True

    def _record_clash(self, name: str, reason: str, cuda: int | None) -> None:
        line = f"{name} is {reason}, and the bundle's is that of {self._origins[name.lower()]}"
        self._clashes[cuda].setdefault(name, line)


def plan_file(
    path: Path,
    place: str,
    origin: LibrarySource | None,
    reason: str,
    *,
    required: bool,
    preload: bool = False,
) -> PlannedFile:
    wheel, version = (origin.name, origin.version) if origin else ("", "")
    size = path.stat().st_size
    return PlannedFile(path, place, size, wheel, version, reason, required, preload, origin)


def _is_unknown(file: PlannedFile) -> bool:
    """Say whether to warn of a library. Those of other packages, such as NCCL, are expected."""
    known = nvidia.identify(file.name) or nvidia.why_unused(file.name)
    expected = nvidia.is_tensorrt(file.name) or file.name.lower() == nvidia.ZLIB_FOR_CUDNN
    for_onnxruntime = file.required or nvidia.find_component(file.name) == "cudnn"
    return file.preload and for_onnxruntime and not known and not expected


def lacks_a_source(library: Library) -> bool:
    """The Visual C++ runtime comes from no source of libraries, and is planned later."""
    return library.is_lacking and not system.is_msvc_runtime(library.name)


def describe_reason(library: Library) -> str:
    edge = min(library.needed_by, key=lambda edge: not edge.required)
    importer = "the provider" if providers.find_by_file(edge.library, "toolkit") else edge.library
    return f"{'loaded by name' if edge.how == 'by-name' else edge.how} by {importer}"


def sort_dependencies_first(binaries: dict[str, Binary]) -> list[str]:
    """Order by the import tables alone: by-name loads happen later, when all is in place."""
    order: list[str] = []
    seen = set()

    def visit(name: str) -> None:
        if name in binaries and name not in seen:
            seen.add(name)
            for need in binaries[name].needs:
                visit(need.name.lower())
            order.append(name)

    for name in sorted(binaries):
        visit(name)
    return order
