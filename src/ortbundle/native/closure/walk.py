"""Follow the edges from some roots, in the order in which a real process would."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ortbundle.catalog import nvidia, ort, providers, system
from ortbundle.catalog.nvidia import Stack
from ortbundle.native.binary import Binary, Need, Symbol
from ortbundle.native.closure.index import LibraryIndex
from ortbundle.native.closure.model import FAILING, Closure, Edge, Library, Scope
from ortbundle.native.closure.node import Node
from ortbundle.native.closure.process import Process
from ortbundle.native.loader import Attempt, FileCache, Loader, SearchContext, loader_for
from ortbundle.native.loader.model import MAX_ATTEMPTS, Module

# Limits for a whole closure, since every missing library repeats the whole search path.
_MAX_TRIED = 20_000
_MAX_TRIED_TEXT = 2 << 20


def source_closure(roots: Sequence[Binary], sources: LibraryIndex) -> Closure:
    """Return what `roots` need on a machine that has only its system, the driver and `sources`.

    This machine's own libraries play no part. The first root decides the CUDA and cuDNN majors.
    """
    return walk(roots, Scope(sources=sources))


def walk(
    roots: Sequence[Binary], scope: Scope | Mapping[Path, Scope], known: Iterable[Binary] = ()
) -> Closure:
    """Return what `roots` need, under one scope or under one for each root's path.

    Each root gets a process of its own, so that one cannot hide what another lacks. The exception
    is a root that another one requires: it is checked as that one loads it. The `known` files are
    not read again.
    """
    return _Walk(roots, known).run(scope)


class _Importer(NamedTuple):
    module: Module
    name: str
    #: Its path in the result. For a root, this is the path that the caller gave.
    path: Path


class _Request(NamedTuple):
    importer: _Importer
    need: Need
    #: Whether the importer cannot do without it.
    edge_required: bool
    #: Whether that holds all the way from the root.
    required: bool


class _Queue:
    """Linked libraries come first, breadth first, since they all load before any code runs.

    Required requests come before optional ones, so a library's first request shows whether it is
    required.
    """

    def __init__(self) -> None:
        #: Keyed by whether a request is required and whether it is late, in order of priority.
        self._lanes: dict[tuple[bool, bool], deque[_Request]] = {
            (required, late): deque() for required in (True, False) for late in (False, True)
        }

    def extend(self, requests: Iterable[_Request]) -> None:
        for request in requests:
            self._lanes[request.required, request.need.late].append(request)

    def __iter__(self) -> Iterator[_Request]:
        while lane := next((lane for lane in self._lanes.values() if lane), None):
            yield lane.popleft()


class _Walk:
    def __init__(self, roots: Sequence[Binary], known: Iterable[Binary]) -> None:
        self._roots = tuple(roots)
        self._files = FileCache((*known, *roots))
        #: By name, by file, and by whether the file failed to load.
        self._nodes: dict[tuple[str, Path | None, bool], Node] = {}
        self._tried = self._tried_text = 0
        self._loaders: dict[tuple[str, str, SearchContext | None], Loader] = {}
        self._root_files = {self._files.identity(root.path) for root in roots}
        self._root_paths = {os.path.realpath(root.path): root.path for root in reversed(roots)}
        self._realpath = cache(os.path.realpath)
        self._covered: set[Path] = set()
        self._stack = Stack()
        # Take the majors from the provider first, since cuDNN's names do not show the CUDA major.
        for root in sorted(
            roots, key=lambda root: not providers.find_by_file(root.path.name, "toolkit")
        ):
            self._stack = _merge_stacks(self._stack, _detect_stack(root.path.name, root))

    def run(self, scopes: Scope | Mapping[Path, Scope]) -> Closure:
        for root in _sort_importers_first(self._roots):
            if self._as_root(root.path) not in self._covered:
                scope = scopes if isinstance(scopes, Scope) else scopes[root.path]
                self._follow(self._new_process(root, scope), root)
        paths = set(self._root_paths.values())
        libraries: list[Library] = []
        needed_roots: list[Library] = []
        for library in map(Node.to_library, self._nodes.values()):
            usable_root = library.path in paths and not library.defect
            (needed_roots if usable_root else libraries).append(library)
        return Closure(self._roots, tuple(libraries), self._stack, tuple(needed_roots))

    def _as_root(self, path: Path) -> Path:
        """Return the path of the root that `path` leads to, or else `path`.

        A hard link does not lead to one: it has a folder, and so dependencies, of its own.
        """
        if self._files.identity(path) not in self._root_files:
            return path
        return self._root_paths.get(self._realpath(path), path)

    def _new_process(self, root: Binary, scope: Scope) -> Process:
        kind = root.os, root.machine, scope.search
        if kind not in self._loaders:
            self._loaders[kind] = loader_for(root, scope.search, self._files)
        owners = scope.sources.listing(root.path.name) if scope.sources else []
        cuda = next((file.source.cuda for file in owners if file.path == root.path), None)
        stack = _merge_stacks(
            _detect_stack(root.path.name, root), _merge_stacks(self._stack, Stack(cuda))
        )
        loaded = scope.search.loaded if scope.search else [other.path for other in self._roots]
        return Process(root, scope, self._loaders[kind], stack, loaded)

    def _follow(self, process: Process, root: Binary) -> None:
        self._covered.add(self._as_root(root.path))
        importers = {process.root: _Importer(process.root, root.path.name, root.path)}
        forwarded: set[tuple[Module, Symbol]] = set()
        queue = _Queue()
        queue.extend(_list_requests(process, importers[process.root], required=True))
        for request in queue:
            library, module = self._resolve(process, request)
            if module is None or library.path is None:
                continue
            if module not in importers:
                importers[module] = _Importer(module, library.name, library.path)
                if request.required:
                    self._covered.add(library.path)
                queue.extend(_list_requests(process, importers[module], required=request.required))
            queue.extend(_list_forwarded_requests(importers[module], request, forwarded))

    def _resolve(self, process: Process, request: _Request) -> tuple[Library, Module | None]:
        importer, need, edge_required, required = request
        if need.how == "by-name" and "*" in need.name:
            need = replace(need, name=process.expand_wildcard(need.name, importer.module))
        status, lookup, module = resolution = process.resolve(need, importer.module)
        path = lookup.path and self._as_root(lookup.path)
        key = process.loader.fold(need.name), path, status in FAILING
        if key not in self._nodes:
            library = Library(
                need.name,
                status,
                path,
                required,
                needed_by=(),
                source_file=process.source_file(need.name),
                problem=lookup.problem,
                defect=lookup.defect,
                requirement=nvidia.find_requirement(need.name, process.stack),
                binary=lookup.binary,
                scope=process.scope,
            )
            self._nodes[key] = Node(library)
        node = self._nodes[key]
        edge = Edge(importer.name, need.how, edge_required, lookup.reason, importer.path)
        node.add(edge, resolution, need.symbols, required)
        # Do not record the many places that were tried before a system library was found.
        if status != "system":
            self._record_attempts(node, lookup.tried)
        return node.library, module

    def _record_attempts(self, node: Node, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            spent = self._tried >= _MAX_TRIED or self._tried_text >= _MAX_TRIED_TEXT
            if spent or len(node.tried) >= MAX_ATTEMPTS:
                return
            if attempt not in node.tried:
                node.tried[attempt] = None
                self._tried += 1
                self._tried_text += len(attempt.place)


def _list_requests(process: Process, importer: _Importer, *, required: bool) -> Iterator[_Request]:
    binary = importer.module.binary
    if (loader := binary.interpreter) and not _is_system_loader(loader):
        yield _Request(importer, Need(loader), True, required)
    for need in binary.needs:
        # A DLL loads without the DLLs that it delay-loads or forwards to.
        is_optional = need.how in ("delay-loaded", "forwarded")
        needed = not is_optional or ort.is_required_delay_load(importer.name, need.name)
        yield _Request(importer, need, needed, required and needed)
    if process.scope.by_name:
        stack = _merge_stacks(_detect_stack(importer.name, binary), process.stack)
        for edge in ort.list_loaded_by_name(
            importer.name, [need.name for need in binary.needs], stack
        ):
            need = Need(edge.name, "by-name")
            yield _Request(importer, need, edge.required, required and edge.required)


def _is_system_loader(loader: str) -> bool:
    folder, _, name = loader.rpartition("/")
    return folder in ("/lib", "/lib64") and system.is_linux_loader(name)


def _list_forwarded_requests(
    exporter: _Importer, request: _Request, done: set[tuple[Module, Symbol]]
) -> Iterator[_Request]:
    """Windows follows a forwarded export when something imports it, and only then."""
    forwards = exporter.module.binary.forwards
    targets = defaultdict(list)
    for symbol in request.need.symbols if forwards else ():
        if symbol in forwards and (exporter.module, symbol) not in done:
            done.add((exporter.module, symbol))
            dll, target = forwards[symbol]
            targets[dll].append(target)
    for dll, symbols in targets.items():
        yield request._replace(importer=exporter, need=Need(dll, "forwarded", tuple(symbols)))


def _sort_importers_first(roots: Sequence[Binary]) -> Iterator[Binary]:
    """Yield the roots that nothing imports, and then the others in the order of their imports."""
    by_name = defaultdict(list)
    for root in roots:
        for name in {root.path.name.lower(), (root.soname or root.path.name).lower()}:
            by_name[name].append(root)
    imported = {
        r.path for root in roots for n in root.needs for r in by_name.get(n.name.lower(), ())
    }
    order = [root for root in roots if root.path not in imported]
    for root in order:
        yield root
        for need in root.needs:
            order += by_name.pop(need.name.lower(), ())
    # This adds the roots that are in a cycle. The caller skips those that it has seen.
    yield from roots


def _detect_stack(name: str, binary: Binary) -> Stack:
    return ort.detect_stack(name, [need.name for need in binary.needs])


def _merge_stacks(first: Stack, second: Stack) -> Stack:
    """Fill in from `second` the majors that `first` does not know."""
    return replace(first, cuda=first.cuda or second.cuda, cudnn=first.cudnn or second.cudnn)
