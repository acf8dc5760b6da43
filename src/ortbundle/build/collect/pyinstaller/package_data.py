"""Collect the data, metadata and hidden imports of distributions that have no PyInstaller hook.

A module that the analysis did not reach ships as a plain file, which the frozen importer falls back
on. That takes no time to analyse, and lets us choose which of its imports to follow.
"""

import csv
import posixpath
import re
import subprocess
import sys
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ortbundle.build.collect.pyinstaller.graph import Graph
from ortbundle.env.contents import Contents
from ortbundle.env.index import Sources
from ortbundle.env.python_code import iter_import_statements
from ortbundle.env.source import normalise_name, read_small_file

_DYNAMIC_IMPORT = re.compile(
    rb"import_module|__import__|iter_modules|walk_packages|lazy_loader|LazyMod"
    rb"|spec_from_file_location|run_path|run_module"
)
#: Code that matches reads the source of any class or function that it is given, as Gradio does.
_READS_OTHER_SOURCES = re.compile(rb"(?s)getsource|inspect\.getfile.*(read_text|open)\(")
_READS_OWN_SOURCE = re.compile(rb"jit\.script|triton\.jit|(from|import) numba")
#: The heavy parts of the standard library that only a package's own tools import.
_TOOL_MODULES = {"tkinter", "turtle", "idlelib", "test", "doctest", "pdb", "distutils", "lib2to3"}
_IMPORT_SECONDS = 60
_IMPORT_SCRIPT = """import os, sys
names, known, out = sys.argv[1:], set(sys.modules), os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
for name in names:
    try: __import__(name)
    except BaseException: pass
    print(*set(sys.modules) - known, file=out, flush=True)
    known.update(sys.modules)
os._exit(0)"""


class Added(NamedTuple):
    """The bytes of each kind that were added for one distribution."""

    name: str
    data: int
    modules: int
    metadata: int
    #: Installed distributions that only its added modules import, and that it does not require.
    not_followed: list[str]


def collect(graph: Graph, sources: Sources, skip: Iterable[str]) -> list[Added]:
    """Add what each imported distribution needs, except for those named in `skip`."""
    collector = _Collector(graph, sources, {"ortbundle", *map(normalise_name, skip)})
    seen = set(graph.list_modules())
    collector.follow_hidden_imports()
    graph.work.mkdir(parents=True, exist_ok=True)
    added = [collector.add(c, reached, seen) for c, reached in collector.find_imported()]
    names = {row.name for row in added}
    return [row._replace(not_followed=sorted(set(row.not_followed) - names)) for row in added]


class _Collector:
    def __init__(self, graph: Graph, sources: Sources, skip: set[str]) -> None:
        self._graph, self._skip = graph, skip
        self._contents = {wheel.name: Contents(wheel) for wheel in sources.wheels}
        self._owner = {m: name for name, c in self._contents.items() for m in c.modules.values()}
        #: The distributions with imports that the analysis cannot see. Each maps to the other
        #: distributions that it may import and that we did not follow.
        self._dynamic_importers: dict[str, set[str]] = {}

    def find_imported(self) -> Iterator[tuple[Contents, dict[str, str]]]:
        """Yield each distribution that the app imports, and its imported modules by path."""
        files = self._graph.list_modules()
        for name, contents in self._contents.items():
            root, modules = contents.wheel.root, contents.modules.items()
            reached = {p: m for p, m in modules if m in files and Path(files[m]) == root / p}
            if reached and name not in self._skip:
                yield contents, reached

    def follow_hidden_imports(self) -> None:
        """Add the imports of compiled modules, and of packages that import by computed names."""
        examined: set[str] = set()
        while pending := [
            (contents, reached, new)
            for contents, reached in self.find_imported()
            if self._lacks_hook(contents, reached) and (new := sorted(set(reached) - examined))
        ]:
            compiled: list[str] = []
            wanted: dict[str, set[str]] = {}
            for contents, reached, new in pending:
                examined.update(new)
                name, root = contents.wheel.name, contents.wheel.root
                own = [reached[path] for path in new if not path.endswith(".py")]
                compiled += own
                if name in self._dynamic_importers:
                    continue
                if own or any(_DYNAMIC_IMPORT.search(read_small_file(root / path)) for path in new):
                    self._dynamic_importers[name] = set()
                    wanted[name] = set(self._iter_unreached_imports(contents, reached))
            followed: set[str] = set()
            for name, modules in wanted.items():
                followed.update(self._filter_imports(modules, [name]))
            # A compiled module's imports can only be seen by running it.
            if compiled:
                users = [self._owner[module] for module in compiled]
                followed.update(self._filter_imports(_trace_imports(compiled), users, own=True))
            self._graph.add_imports(sorted(followed))

    def add(self, contents: Contents, reached: dict[str, str], seen: set[str]) -> Added:
        """Add one distribution's files. `seen` is what the analysis had found by itself."""
        name, root = contents.wheel.name, contents.wheel.root
        data: dict[str, Path] = {}
        modules: list[str] = []
        if self._lacks_hook(contents, reached):
            files = contents.list_runtime_files(set(reached.values()))
            plain = [path for path in files if path not in contents.modules]
            data = {path: root / path for path in plain}
            # A library that is opened by its path may be named like a compiled module.
            rest = self._list_unreached_modules(contents, reached)
            modules = [
                path for path in rest if name in self._dynamic_importers or not path.endswith(".py")
            ]
            texts = {path: read_small_file(root / path) for path in reached if path.endswith(".py")}
            for path, text in texts.items():
                data |= _find_named_files(root, path, text, plain)
            data |= {path: root / path for path in _find_sources_read(texts, contents.rows)}
        metadata = {path: root / path for path in contents.metadata}
        record = self._graph.work / f"{name}.RECORD"
        with record.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(contents.rows.values())
        metadata[f"{contents.wheel.info.name}/RECORD"] = record
        self._graph.add_files(data | metadata | {path: root / path for path in modules})
        newly_reached = [path for path, module in reached.items() if module not in seen]
        return Added(
            name,
            data=_sum_sizes(data.values()),
            modules=_sum_sizes(root / path for path in (*modules, *newly_reached)),
            metadata=_sum_sizes(metadata.values()),
            not_followed=sorted(self._dynamic_importers.get(name, ())),
        )

    def _lacks_hook(self, contents: Contents, reached: dict[str, str]) -> bool:
        """Only a hook for a top-level package counts, as one for a submodule covers just that."""
        names = set(reached.values())
        tops = (name for name in names if name.rpartition(".")[0] not in names)
        if (contents.wheel.is_nvidias and contents.wheel.libraries) or "onnxruntime" in names:
            # The plan takes care of these.
            return False
        return not any(map(self._graph.has_hook, tops))

    def _list_unreached_modules(self, contents: Contents, reached: dict[str, str]) -> list[str]:
        """Return the files of the modules that the analysis did not reach."""
        names = set(reached.values())
        files = (path for path in contents.list_runtime_files(names) if path in contents.modules)
        rest = (path for path in files if contents.modules[path] not in names)
        return [path for path in rest if not self._graph.is_excluded(contents.modules[path])]

    def _iter_unreached_imports(self, contents: Contents, reached: dict[str, str]) -> Iterator[str]:
        for path in self._list_unreached_modules(contents, reached):
            if path.endswith(".py"):
                package = posixpath.dirname(path).replace("/", ".")
                yield from iter_import_statements(contents.wheel.root / path, package)

    def _filter_imports(
        self, modules: set[str], users: list[str], *, own: bool = False
    ) -> Iterator[str]:
        """Yield the modules of the standard library, of what `users` require, or that the app has.

        The modules of `users` themselves are yielded only with `own`.
        """
        required = list(dict.fromkeys(users))
        for name in required:
            required += [
                r
                for r in self._contents[name].requires
                if r in self._contents and r not in required
            ]
        present = self._graph.list_modules()
        for module in modules:
            owner, top = self._owner.get(module), module.partition(".")[0]
            if owner is None:
                if top in sys.stdlib_module_names and top not in _TOOL_MODULES:
                    yield module
            # Packages leave the choice of ONNX Runtime's flavour to their users.
            elif owner in required or top in present or module == "onnxruntime":
                if own or owner not in users:
                    yield module
            elif not own:
                self._dynamic_importers[users[0]].add(owner)


def _find_sources_read(texts: Mapping[str, bytes], installed: Container[str]) -> list[str]:
    """Return the sources that a distribution reads as it runs. `texts` are its imported modules."""
    readers = [text for text in texts.values() if _READS_OTHER_SOURCES.search(text)]
    if not readers:
        return [path for path, text in texts.items() if _READS_OWN_SOURCE.search(text)]
    # Gradio writes a stub for each source that has none, and must not write into the app's folder.
    with_stubs = any(b".pyi" in text for text in readers)
    stubs = [f"{path}i" for path in texts if with_stubs and f"{path}i" in installed]
    return [*texts, *stubs]


def _find_named_files(root: Path, path: str, text: bytes, data: list[str]) -> dict[str, Path]:
    """Return the files that a module's source shows it to need, by their place in the bundle."""
    folder, files = posixpath.dirname(path), {}
    if b"attach_stub" in text:
        files[f"{path}i"] = root / f"{path}i"
    if b"_MEIPASS" in text:
        # When frozen, such a module looks at the top of the bundle for the files beside it.
        below = (p.removeprefix(f"{folder}/") for p in data if p.startswith(f"{folder}/"))
        named = set(re.findall(r"""["']([\w.-]+)["'/]""", text.decode("latin-1")))
        files |= {p: root / folder / p for p in below if p.partition("/")[0] in named}
    return files


def _trace_imports(modules: list[str]) -> set[str]:
    """Import `modules` in a child process, and return all the modules that were loaded.

    If the child crashes or hangs, what it has printed until then is used.
    """
    script = f"import sys; sys.path[:] = {sys.path!r}\n{_IMPORT_SCRIPT}"
    command = [sys.executable, "-B", "-c", script, *modules]
    try:
        output = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_IMPORT_SECONDS
        ).stdout
    except subprocess.TimeoutExpired as timeout:
        output = timeout.stdout or b""
    return set(output.decode(errors="replace").split())


def _sum_sizes(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.is_file())
