"""Run PyInstaller with its build steps patched, so that a collector is called back at each.

Specs edit `a.binaries` and `a.datas` after `Analysis`, so the only lists that are final are those
of `COLLECT` and of a one-file program's archive. Methods are replaced on the classes themselves,
as some specs import the classes and do not use the names that they are given.
"""

import contextlib
import functools
import gc
import inspect
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from PyInstaller import __main__ as pyinstaller
from PyInstaller.building import api, build_main, utils
from PyInstaller.depend.analysis import PyiModuleGraph

from ortbundle._app.common import host, stored
from ortbundle._app.common.manifest import Program
from ortbundle.build.collect.pyinstaller.graph import Graph
from ortbundle.build.collect.pyinstaller.internals import SPECS, Config, Entry
from ortbundle.catalog import nvidia, system
from ortbundle.diagnostics.findings import BadInput

#: The types that become files of the contents folder.
_CONTENT_TYPES = ("BINARY", "EXTENSION", "DATA", "ZIPFILE", "SYMLINK")
_Function = Callable[..., Any]
#: Writes a spec, given PyInstaller's function for that and the options for it.
_SpecMaker = Callable[[_Function, dict[str, Any]], str]


class AnalysisResult(NamedTuple):
    #: The files that the analysis collected without being asked to by the spec.
    found: Sequence[Entry]
    #: The scripts and the Python modules.
    code: Sequence[Entry]
    #: The files, folders and patterns that the spec gave as `datas` and `binaries`.
    patterns: Sequence[str]
    module_graph: Any
    hooksconfig: Config


class PendingOutput(NamedTuple):
    path: Path
    #: The name of the contents folder. Empty where that is the top, and None for one file.
    contents: str | None
    entries: Sequence[Entry]
    #: The scripts and modules inside its programs.
    code: Sequence[Entry]
    programs: tuple[Program, ...]
    #: The `hooksconfig` of each of its programs.
    configs: Sequence[Config]
    #: Makes PyInstaller write the given entries to the given path.
    assemble: Callable[[list[Entry], Path], None]


class Callbacks(Protocol):
    """What `ortbundle build` decides while a spec runs."""

    #: Make a folder of each one-file program.
    onedir: bool

    def before_analysis(self, hooksconfig: Config) -> Config:
        """Return the configuration that the hooks are to get."""

    def after_hooks(self, graph: Graph, hooksconfig: Config) -> None:
        """The graph may still be added to."""

    def after_analysis(self, analysis: AnalysisResult) -> None: ...

    def before_output(self, output: PendingOutput) -> None:
        """PyInstaller is about to write a folder or a one-file program, and leaves that to us."""

    def pausing_spec(self) -> contextlib.AbstractContextManager[None]:
        """Wraps each slow step of PyInstaller, during which the spec's code does not run."""

    def report_ignored_merge(self) -> None: ...


def find_missing_internals() -> list[str]:
    """Return the private attributes that `run` needs and this PyInstaller lacks."""
    parts = [
        (pyinstaller, "run_makespec"),
        (utils, "_check_path_overlap"),
        (PyiModuleGraph, "process_post_graph_hooks"),
        (api.PKG, "__postinit__"),
        (api.EXE, "assemble"),
        (api.COLLECT, "assemble"),
    ]
    changed = [f"{owner.__name__}.{name}" for owner, name in parts if not hasattr(owner, name)]
    for owner, names in (
        (build_main.Analysis, ("hooksconfig", "_input_binaries", "_input_datas")),
        (api.PYZ, ("toc",)),
        (api.PKG, ("toc", "exclude_binaries")),
        (api.EXE, ("name", "console", "pkg", "dependencies", "exclude_binaries")),
        (api.COLLECT, ("name", "toc", "contents_directory")),
    ):
        # These are instance attributes, so look for their names in the constructor's code.
        used = getattr(getattr(owner.__init__, "__code__", None), "co_names", ())
        changed += [f"{owner.__name__}.{name}" for name in names if name not in used]
    return changed


def run_unpatched(arguments: list[str], make_spec: _SpecMaker) -> None:
    """Run PyInstaller without callbacks, for a release whose internals we do not know."""
    if hasattr(pyinstaller, "run_makespec"):
        with _patch(
            pyinstaller, "run_makespec", functools.partial(_make_spec_in_work_folder, make_spec)
        ):
            pyinstaller.run(arguments)
    elif arguments[0].endswith(".toml"):
        raise BadInput("this PyInstaller cannot build a project; upgrade ortbundle, or give a spec")
    else:
        specpath = () if arguments[0].endswith(".spec") else ("--specpath", f"build/{SPECS}")
        pyinstaller.run([*specpath, *arguments])


def run(arguments: list[str], make_spec: _SpecMaker, callbacks: Callbacks) -> None:
    """Run PyInstaller in this process, under `callbacks`."""
    steps = _Steps(callbacks)
    with contextlib.ExitStack() as stack:
        for owner, name, wrapper in (
            (pyinstaller, "run_makespec", functools.partial(_make_spec_in_work_folder, make_spec)),
            (build_main.Analysis, "__init__", steps.analyse),
            (PyiModuleGraph, "process_post_graph_hooks", steps.run_hooks),
            (api.MERGE, "__init__", lambda *_: callbacks.report_ignored_merge()),
            (api.EXE, "__init__", steps.make_program),
            (api.EXE, "assemble", steps.write_program),
            (api.PKG, "__postinit__", steps.write_archive),
            (api.COLLECT, "__init__", steps.make_folder),
            (api.COLLECT, "assemble", steps.write_folder),
        ):
            stack.enter_context(_patch(owner, name, wrapper))
        for step in (build_main.Analysis, api.PYZ, api.EXE, api.COLLECT):
            stack.enter_context(_patch(step, "__init__", steps.pause_spec))
        for handler in logging.getLogger().handlers:
            handler.addFilter(_should_log)
            stack.callback(handler.removeFilter, _should_log)
        # `python -m` and a console script each put a folder here that is not the app's.
        if sys.path[0] in (os.getcwd(), os.path.dirname(sys.argv[0])):
            stack.callback(sys.path.insert, 0, sys.path.pop(0))
        # The analysis makes millions of objects and few cycles, so looking for those wastes time.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(200_000)
        pyinstaller.run(arguments)
        for program, options in list(steps.to_folders.items()):
            api.COLLECT(program, **options)


class _Steps:
    """Each method replaces one of PyInstaller's, and gets the original as its first argument."""

    def __init__(self, callbacks: Callbacks) -> None:
        self._callbacks = callbacks
        self._analyses: list[Any] = []
        #: Each program's analysis, and each folder's programs.
        self._analysis_of: dict[Any, Any] = {}
        self._programs_of: dict[Any, list[Any]] = {}
        #: The modules in each program's PYZ archives.
        self._modules_of: dict[Any, list[Entry]] = {}
        #: For the archive of each one-file program, the call that will write it.
        self._postponed: dict[Any, _Function] = {}
        #: One-file programs that are to become folders, with the options for their `COLLECT`.
        self.to_folders: dict[Any, dict[str, Any]] = {}

    def pause_spec(self, original: _Function, *args: Any, **kwargs: Any) -> None:
        with self._callbacks.pausing_spec():
            original(*args, **kwargs)

    def analyse(self, original: _Function, analysis: Any, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(original).bind(analysis, *args, **kwargs)
        config = dict(call.arguments.get("hooksconfig") or {})
        call.arguments["hooksconfig"] = self._callbacks.before_analysis(config)
        original(*call.args, **call.kwargs)
        self._analyses.append(analysis)
        asked = {entry[:2] for entry in (*analysis._input_binaries, *analysis._input_datas)}
        found = [e for e in (*analysis.binaries, *analysis.datas) if tuple(e[:2]) not in asked]
        given = (pair for key in ("datas", "binaries") for pair in call.arguments.get(key) or ())
        patterns = [os.fspath(source) for source, _ in given]
        code = [*analysis.scripts, *analysis.pure]
        result = AnalysisResult(found, code, patterns, analysis.graph, analysis.hooksconfig)
        self._callbacks.after_analysis(result)

    def run_hooks(self, original: _Function, graph: Any, analysis: Any) -> None:
        run = functools.partial(original, graph, analysis)
        run()
        self._callbacks.after_hooks(Graph(analysis, run), analysis.hooksconfig)

    def make_program(self, original: _Function, program: Any, *args: Any, **kwargs: Any) -> None:
        given = (a for a in self._analyses if any(arg is a.scripts for arg in args))
        by_content = (
            a
            for a in reversed(self._analyses)
            if any(_contains(arg, a.scripts[-1]) for arg in args)
        )
        self._analysis_of[program] = next(given, None) or next(by_content, None)
        archives = (arg for arg in args if isinstance(arg, api.PYZ))
        self._modules_of[program] = [entry for archive in archives for entry in archive.toc]
        if kwargs.get("exclude_binaries") or not self._callbacks.onedir:
            original(program, *args, **kwargs)
            return
        targets = [arg for arg in args if hasattr(arg, "tocfilename")]
        entries = [entry for arg in args if not hasattr(arg, "tocfilename") for entry in arg]
        inside = [entry for entry in entries if entry[2] not in _CONTENT_TYPES]
        original(program, *targets, inside, **{**kwargs, "exclude_binaries": True})
        outside = [entry for entry in entries if entry[2] in _CONTENT_TYPES]
        program.dependencies = [*program.dependencies, *outside]
        options = {k: value for k, value in kwargs.items() if k in ("strip", "upx", "upx_exclude")}
        self.to_folders[program] = {**options, "name": kwargs["name"].removesuffix(".exe")}

    def write_archive(self, original: _Function, archive: Any) -> None:
        if archive.exclude_binaries:
            original(archive)
        else:
            # A one-file program's archive holds all its files, so wait until the plan has chosen
            # them.
            self._postponed[archive] = original

    def write_program(self, original: _Function, program: Any) -> None:
        if program.exclude_binaries:
            original(program)
            return

        def assemble(entries: list[Entry]) -> None:
            program.pkg.toc = entries
            self._postponed.pop(program.pkg)(program.pkg)
            original(program)

        self._pass_to_callbacks(program, [program], None, program.pkg.toc, assemble)

    def make_folder(self, original: _Function, collect: Any, *args: Any, **kwargs: Any) -> None:
        self._programs_of[collect] = [arg for arg in args if isinstance(arg, api.EXE)]
        for program in self._programs_of[collect]:
            self.to_folders.pop(program, None)
        original(collect, *args, **kwargs)

    def write_folder(self, original: _Function, collect: Any) -> None:
        def assemble(entries: list[Entry]) -> None:
            collect.toc = entries
            original(collect)

        contents = collect.contents_directory or ""
        self._pass_to_callbacks(
            collect, self._programs_of[collect], contents, collect.toc, assemble
        )

    def _pass_to_callbacks(
        self,
        target: Any,
        programs: list[Any],
        contents: str | None,
        entries: list[Entry],
        assemble: Callable[[list[Entry]], None],
    ) -> None:
        final = target.name
        if os.path.isdir(final):
            # Refuses an output that holds the spec or the work folder.
            utils._check_path_overlap(os.path.join(final, ""))

        def assemble_at(chosen: list[Entry], staging: Path) -> None:
            target.name = str(staging)
            try:
                assemble(chosen)
            finally:
                target.name = final

        analyses = filter(None, (self._analysis_of[program] for program in programs))
        configs = [analysis.hooksconfig for analysis in analyses]
        described = tuple(_describe_programs(programs))
        inside = (entry for p in programs for entry in (*p.pkg.toc, *self._modules_of[p]))
        code = [entry for entry in inside if entry[2].startswith(("PYMODULE", "PYSOURCE"))]
        output = PendingOutput(
            Path(final), contents, entries, code, described, configs, assemble_at
        )
        self._callbacks.before_output(output)


def _describe_programs(programs: list[Any]) -> Iterator[Program]:
    for program in programs:
        name = os.path.basename(program.name)
        name = name.removesuffix(".exe") if host.OS == "windows" else name
        # A spec on Linux may choose a name that a manifest cannot hold, such as one with a colon.
        if stored.stays_inside(name):
            yield Program(name, windowed=not program.console)


def _should_log(record: logging.LogRecord) -> bool:
    """Drop the analysis's warnings about libraries that the plan supplies or leaves out."""
    # filelock, which installs GPU packs, names a library of Windows on every system.
    if record.getMessage() == "Library ntdll required via ctypes not found":
        return False
    warning = r"Library not found: could not resolve '(.+?)'.*onnxruntime"
    match = re.match(warning, record.getMessage())
    return not (match and (nvidia.is_toolkit_library(match[1]) or system.is_driver(match[1])))


def _contains(argument: Any, entry: Entry) -> bool:
    return isinstance(argument, list) and entry in argument


def _make_spec_in_work_folder(make_spec: _SpecMaker, original: _Function, **options: Any) -> str:
    """Put a script's spec in the work folder: PyInstaller would overwrite the user's `app.spec`."""
    if options["specpath"] is None:
        options["specpath"] = os.path.join(options["workpath"], SPECS)
        # These are taken as relative to the spec, and the user meant the current folder.
        for key in ("datas", "binaries"):
            options[key] = [(os.path.abspath(source), place) for source, place in options[key]]
        for key in ("icon_file", "resources"):
            options[key] = options[key] and [_make_absolute(value) for value in options[key]]
        for key in ("version_file", "manifest", "splash"):
            options[key] = options[key] and _make_absolute(options[key])
    return make_spec(original, options)


def _make_absolute(value: str) -> str:
    return value if value == "NONE" or "<" in value else os.path.abspath(value)


@contextlib.contextmanager
def _patch(owner: Any, name: str, wrapper: _Function) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    try:
        yield
    finally:
        setattr(owner, name, original)
