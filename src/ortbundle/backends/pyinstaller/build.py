"""`ortbundle build`: run PyInstaller on a source, and have the last word on its files."""

import contextlib
import functools
import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from ortbundle.backends.pyinstaller import discovery, hook, package_data, private
from ortbundle.backends.pyinstaller.gpu_packs import GpuPacks, plan_own
from ortbundle.backends.pyinstaller.graph import Graph
from ortbundle.backends.pyinstaller.private import Config, Entry
from ortbundle.backends.pyinstaller.source import Source
from ortbundle.backends.pyinstaller.workspace import Workspace
from ortbundle.catalog import ort
from ortbundle.checks import sizes
from ortbundle.checks.models import strings_in
from ortbundle.findings import BadInput, Fault, Finding, Findings, diagnose
from ortbundle.install.copying import link_text
from ortbundle.install.licences import check_licences
from ortbundle.install.metadata import check_records, metadata, write_for_freezer
from ortbundle.install.staging import require_space, writing_to
from ortbundle.plan import Plan, make_plan
from ortbundle.plan.layouts import PyInstallerLayout
from ortbundle.plan.model import Collected
from ortbundle.runtime.text import megabytes
from ortbundle.settings import Settings
from ortbundle.sources.environment import Environment
from ortbundle.sources.source import normalised

_KINDS: dict[str, Literal["binary", "data", "link"]] = {
    "BINARY": "binary",
    "EXTENSION": "binary",
    "DATA": "data",
    "SYMLINK": "link",
}
_ELSEWHERE = "write to another folder with: -- --distpath DIR"


class Output(NamedTuple):
    path: Path
    #: None for a program that does not use ONNX Runtime.
    plan: Plan | None
    packs: Sequence[Plan] = ()


class Build:
    """One run of the command. The methods after `run` are called back as the spec executes."""

    def __init__(
        self,
        source: Path,
        arguments: Sequence[str],
        flags: Mapping[str, object],
        *,
        onedir: bool,
        hardlink: bool,
        progress: Callable[[str], None],
    ) -> None:
        self.onedir = onedir
        self.findings = Findings()
        self.outputs: list[Output] = []
        #: What was collected for each distribution that the app imports.
        self.package_data: dict[str, package_data.Added] = {}
        self._environment = Environment.running()
        self.source = Source(source, arguments, flags, self._environment.sources)
        #: The folder of the spec, script or `pyproject.toml`.
        self.project = self.source.folder
        self._progress = progress
        self._options, self._spec = self.source.options, self.source.spec
        literal = self._spec.literal_configs() if self._spec else [{}]
        #: Whether the spec computes settings, which then count only once it runs.
        self.settings_pending = literal is None
        self._known = [self.source.settings(config) for config in literal or [{}]]
        self._plan = functools.cache(self._plan_ahead)
        self._packs = functools.cache(self._plan_packs)
        self._found: set[tuple[str, str]] = set()
        self._own_code: set[Path] = set()
        self._workspace = Workspace(
            self.source.work,
            self.project,
            discovery.fingerprint(self._environment.sources),
            progress,
            hardlink=hardlink,
            overwrite=self._options.noconfirm,
        )

    def plans(self) -> list[Plan]:
        """Return the plans that can be known without running the spec.

        Their findings are not noted, as the rest of the app may change them.
        """
        return [self._plan(chosen) for chosen in dict.fromkeys(self._known)]

    def run(self) -> None:
        if not self.settings_pending:
            self.plans()
        # Asking for this command outranks a variable that is meant for plain PyInstaller.
        os.environ.pop(discovery.DISABLE, None)
        quiet = not (self._options.loglevel or os.environ.get("PYI_LOG_LEVEL"))
        arguments = ["--noconfirm", *(("--log-level", "WARN") if quiet else ())]
        changed = private.changed_parts()
        try:
            if changed:
                self._note(_pyinstaller_changed(changed))
                private.run_plainly(self.source.arguments, self.source.make_spec)
                return
            with writing_to(self.project, _ELSEWHERE), self._workspace:
                private.run([*arguments, *self.source.arguments], self.source.make_spec, self)
        except (Fault, BadInput):
            raise
        except SystemExit as stop:
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            if stop.code not in (0, None):
                said = stop.code if isinstance(stop.code, str) else f"exit status {stop.code}"
                raise self._failure(said.removeprefix("ERROR: "), stop) from None
        except Exception as error:
            if self._options.loglevel in ("DEBUG", "TRACE"):
                raise
            raise self._failure(f"{type(error).__name__}: {error}", error) from None
        if not self.outputs:
            raise BadInput(
                f"{self.source.path} builds nothing: it needs a one-file EXE or a COLLECT"
            )
        if not any(output.plan for output in self.outputs):
            message = "no program of this build imports onnxruntime, so nothing was vendored"
            how = "add it to hiddenimports" if self._spec else "add: -- --hidden-import onnxruntime"
            fix = f"if the app imports it by name at run time, {how}"
            self._note(diagnose("onnxruntime-not-collected", message, fix))

    def before_analysis(self, hooksconfig: Config) -> Config:
        chosen = self.source.settings(hooksconfig)
        plan, packs = self._plan(chosen), self._packs(chosen)
        self._workspace.list_additions()
        self._workspace.check_analysis()
        # A wrong guess costs only time.
        folder = self._spec.makes_a_folder if self._spec else not self._options.onefile
        if packs:
            self._workspace.cache.start(packs.files, copy=True)
        else:
            self._workspace.cache.start(plan.files, copy=folder or self.onedir)
        if self.source.project and self.source.files.packages:
            self._progress(f"taking the project's {self.source.files}")
        self._progress("analysing the app with PyInstaller")
        packages = packs.other_packages if packs else []
        managed: Config = {"gpu_pack": bool(packs), "packages": packages}
        managed["plug_ins"] = [] if packs else [row.module for row in plan.providers]
        # PyInstaller redoes the analysis when any of this changes.
        if chosen.package_data or (chosen.package_data is None and not self._spec):
            own = [self.source.project.name] if self.source.project else []
            skip = [*chosen.skip_package_data, *own]
            for name in chosen.skip_package_data:
                if not self._environment.sources.wheel(normalised(name)):
                    self._progress(f"skip-package-data names {name}, which is not installed")
            managed["package_data"] = {"skip": skip, "in_folder": folder or self.onedir}
        return {**hooksconfig, hook.MANAGED: managed}

    def after_hooks(self, graph: Graph, hooksconfig: Config) -> None:
        graph.forget_notes()
        if options := hooksconfig[hook.MANAGED].get("package_data"):
            package_data.collect(graph, self._environment.sources, **options)

    def after_analysis(self, graph: Graph, found: Sequence[Entry], code: Sequence[Entry]) -> None:
        self.package_data |= {row.name: row for row in package_data.added_to(graph)}
        sources = (Path(entry[1]) for entry in code)
        # An environment inside the project's folder is not the app's own code.
        self._own_code |= {
            s for s in sources if s.is_relative_to(self.project) and "site-packages" not in s.parts
        }
        self._found |= {entry[:2] for entry in found}

    def settle(
        self, entries: list[Entry], configs: Sequence[Config], path: Path, *, onefile: bool
    ) -> list[Entry]:
        self._workspace.list_additions()
        entries = [entry for entry in entries if not self.source.is_superseded(entry)]
        items = {
            Collected(
                PurePath(e[0]).as_posix(), Path(e[1]), _KINDS[e[2]], e[:2] not in self._found
            ): e
            for e in entries
            if e[2] in _KINDS
        }
        if not any(ort.is_python_module(item.name) for item in items):
            self.outputs.append(Output(path, None))
            return entries
        for name in ("cuda", "gpu_pack"):
            if len({getattr(self.source.settings(config), name) for config in configs}) > 1:
                raise BadInput(
                    f"the programs in {path.name} share their libraries, but differ in the setting "
                    f"{name.replace('_', '-')}; give them the same, or a COLLECT each"
                )
        chosen = self.source.settings(*configs)
        packs, layout = self._packs(chosen), PyInstallerLayout(list(items))
        plan = make_plan(
            self._environment, replace(chosen, cuda=False) if packs else chosen, layout
        )
        for_packs: dict[str, bytes] = {}
        if packs:
            if onefile and chosen.gpu_pack_url:
                raise BadInput("'ortbundle pack' writes a folder's packs only; add --onedir")
            plan, for_packs = packs.write(replace(plan, settings=chosen), path)
            self.findings.add(*packs.findings)
        self.outputs.append(Output(path, plan, packs.plans if packs else ()))
        self.findings.add(*plan.findings)
        if plan.collected_by_hand and self._spec:
            self.findings.add(*plan.judge(self._spec.collects_by_hand(plan)))
        own = self._prepare(plan, path, onefile=onefile)
        described = write_for_freezer(own | for_packs, self._workspace.own)
        packed = plan.files if onefile else ()
        self._progress(f"{'packing' if onefile else 'writing'} {path}")
        return [
            *(entry for entry in entries if entry[2] not in _KINDS),
            *(_shielded(items[item], item) for item in plan.kept),
            *((os.path.normpath(place), str(file), "DATA") for place, file in described.items()),
            # PyInstaller copies data as it is, where it would strip and pack a binary.
            *((os.path.normpath(file.path), str(file.source), "DATA") for file in packed),
            *((link.path, link_text(link), "SYMLINK") for link in plan.links),
        ]

    def writing(self, path: Path, contents: str | None) -> contextlib.AbstractContextManager[Path]:
        plan = self.outputs[-1].plan
        return self._workspace.writing(path, contents, plan.files if plan else ())

    def ignored_merge(self) -> None:
        message = "MERGE is ignored: its programs would unpack the CUDA libraries at every start"
        fix = "to share one copy, pass all the programs to one COLLECT"
        self._note(diagnose("merge-ignored", message, fix))

    def being_linked(self) -> contextlib.AbstractContextManager[None]:
        """Stands around the smoke test, so that the next build still reuses the libraries."""
        return self._workspace.cache.being_linked()

    def named_models(self) -> tuple[str, ...]:
        """Return the model files that the app's own code mentions."""
        return tuple(strings_in(sorted(self._own_code)))

    def _prepare(self, plan: Plan, path: Path, *, onefile: bool) -> dict[str, bytes]:
        """Check that the output fits, get its vendored files, and return its metadata."""
        kept = (item.source for item in plan.kept if item.kind != "link")
        rest = sum(file.stat().st_size for file in kept if file.is_file())
        vendored, findings = sum(file.size for file in plan.files), plan.judge()
        findings.stop_at_errors(*sizes.check_size(vendored + rest, plan.target.os, onefile=onefile))
        size = megabytes(vendored)
        if onefile and plan.load_order:
            message = f"{path.name} is one file: it unpacks {size} of libraries at every start"
            fix = "add --onedir to make a folder from the same spec"
            findings.add(diagnose("onefile", message, fix))

        verb = "hashing" if onefile else "copying"
        if plan.files:
            self._progress(f"{verb} {len(plan.files)} libraries, {size}")
        self._workspace.cache.start(plan.files, copy=not onefile, into=path)
        hashes = self._workspace.cache.hashes(plan.files)
        findings.add(*check_records(plan, hashes), *check_licences(plan))
        self.findings.add(*findings)
        # How well one file compresses is not known yet.
        require_space(path.parent, 0 if onefile else rest)
        return metadata(plan, hashes)

    def _plan_ahead(self, chosen: Settings) -> Plan:
        self._progress("checking the environment")
        return (plan_own if chosen.gpu_pack else make_plan)(self._environment, chosen)

    def _plan_packs(self, chosen: Settings) -> GpuPacks | None:
        if not chosen.gpu_pack:
            return None
        return GpuPacks(self._plan(chosen), self._environment, chosen, self._workspace)

    def _failure(self, cause: str, error: BaseException) -> Fault:
        first, *rest = cause.strip().splitlines() or [""]
        fix = "correct the cause above; for PyInstaller's full log, add: -- --log-level DEBUG"
        return Fault(diagnose("build-failed", first, fix, (*rest, *self.source.line_of(error))))

    def _note(self, finding: Finding) -> None:
        """For what concerns the whole spec, and no one plan."""
        self.findings.add(*Findings(self._known[0].waive, finding))


def _shielded(entry: Entry, item: Collected) -> Entry:
    """Keep strip from the libraries that auditwheel grafted: it corrupts NumPy's OpenBLAS."""
    grafted = item.kind == "binary" and posixpath.dirname(item.path).endswith(".libs")
    return (entry[0], entry[1], "DATA") if grafted else entry


def _pyinstaller_changed(parts: Sequence[str]) -> Finding:
    return diagnose(
        "pyinstaller-changed",
        "this PyInstaller differs inside from those that ortbundle knows, so the result is that "
        "of plain pyinstaller with the hook: our flags do not apply, and nothing is verified",
        "upgrade ortbundle or pin an older PyInstaller; until then, run 'ortbundle verify', "
        "and add '-- --noconfirm' to replace an earlier output",
        (f"not found: {name}" for name in parts),
    )
