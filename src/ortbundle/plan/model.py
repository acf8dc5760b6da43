"""The plan, as plain immutable data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Literal

from ortbundle._app.common.manifest import PROBE, CApiUser, Consumer, LeftOut, Link, Provider
from ortbundle.catalog import nvidia, providers
from ortbundle.catalog.nvidia import Stack
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Finding, Findings
from ortbundle.env.index import Sources
from ortbundle.env.source import LibrarySource
from ortbundle.env.target import Target
from ortbundle.native.binary import Binary
from ortbundle.plan.checks.msvc import MsvcRuntime
from ortbundle.plan.checks.requirements import Requirements

#: Parses a binary, or gives None for any other file.
Reader = Callable[[Path], Binary | None]


@dataclass(frozen=True)
class PlannedFile:
    source: Path
    #: Its place in the bundle's contents folder, with `/`.
    path: str
    size: int
    wheel: str
    version: str
    reason: str
    required: bool = True
    #: Whether the runtime loads it by its path. Other files are opened by their users.
    preload: bool = False
    #: None for a file of the build machine, and for an ONNX Runtime that is no wheel.
    origin: LibrarySource | None = field(default=None, compare=False)
    #: Whether the folder has it there already, from someone else.
    present: bool = False
    #: The bytes of a stand-in, which ships in place of `source`.
    stand_in: bytes = field(default=b"", repr=False)
    #: Whether it is part of a carried copy of ONNX Runtime. Another file may have the same name.
    in_place: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class Collected:
    """A file or link that a freezer means to put at `path` in the contents folder."""

    path: str
    #: For a link, its target as the link spells it.
    source: Path
    kind: Literal["binary", "data", "link"]
    #: Whether the user asked for it, rather than the freezer's analysis.
    named: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_native(self) -> bool:
        """Specs also collect libraries as data."""
        by_name = ".so" in self.name or nvidia.is_dll(self.name)
        return self.kind == "binary" or (self.kind == "data" and by_name)


@dataclass(frozen=True)
class Saving:
    """What one more option would take off a bundle."""

    option: str
    size: int
    condition: str


@dataclass(frozen=True)
class Trimming:
    """What the settings `models` and `exclude` have left out, and what more could go."""

    #: In bytes.
    size: int = 0
    #: The libraries that ONNX Runtime could still ask the loader for, with no stand-in between.
    needs_guard: tuple[str, ...] = ()
    savings: tuple[Saving, ...] = ()


@dataclass(frozen=True)
class Launch:
    """How the bundle's programs are started. Each field is described in `Manifest`."""

    layout: str = "pyinstaller"
    probe: str = PROBE
    interpreter: str = ""
    packages: tuple[str, ...] = ()
    launcher_path: tuple[str, ...] = ()
    site: str = ""


class Role(Enum):
    """Which part of an app a plan is for."""

    #: An app that has all its GPU libraries inside it.
    WHOLE_APP = auto()
    #: An app that leaves CUDA and the plug-ins to its GPU packs.
    APP_WITH_PACKS = auto()
    #: One GPU pack. The wanted GPUs are checked against all the packs together.
    PACK = auto()


@dataclass(frozen=True)
class Plan:
    """The fields that a manifest also has mean the same there."""

    target: Target
    settings: Settings
    role: Role = Role.WHOLE_APP
    #: The majors of ONNX Runtime's CUDA provider. Both are None in a plan without that.
    stack: Stack = field(default_factory=Stack)

    # What ships, and what does not.
    files: tuple[PlannedFile, ...] = ()
    #: We write these. Until the plan is final they are among `files`, and are placed like them.
    stand_ins: tuple[PlannedFile, ...] = ()
    links: tuple[Link, ...] = ()
    #: Those of the collector's files that are to be written with the plan's.
    kept: tuple[Collected, ...] = field(default=(), compare=False)
    left_out: tuple[LeftOut, ...] = ()
    trimming: Trimming = Trimming()

    # Where it comes from.
    sources: Sources = field(default=Sources(()), compare=False)
    #: The release of the Visual C++ runtime that every copy in a Windows bundle comes from.
    msvc_runtime: MsvcRuntime | None = field(default=None, compare=False)

    # What happens on the customer's machine.
    launch: Launch = Launch()
    #: The names and values that a program's launcher adds to its environment.
    launcher_variables: tuple[tuple[str, str], ...] = ()
    load_at_start: tuple[str, ...] = ()
    load_order: tuple[str, ...] = ()
    activate_before: tuple[str, ...] = ()
    providers: tuple[Provider, ...] = ()
    consumers: tuple[Consumer, ...] = ()
    c_api_users: tuple[CApiUser, ...] = ()
    requirements: Requirements | None = None

    #: Warnings and notes. An environment with errors has no plan.
    findings: tuple[Finding, ...] = field(default=(), compare=False)

    @property
    def cuda(self) -> int | None:
        """The CUDA major that ships, for ONNX Runtime or else for another user."""
        return self.stack.cuda or next((row.cuda for row in self.consumers if row.cuda), None)

    @property
    def provider(self) -> PlannedFile:
        """Of a plan with CUDA."""
        return next(file for file in self.files if providers.find_by_file(file.name, "toolkit"))

    def with_paths(self, moved: Mapping[str, str]) -> "Plan":
        """Return the plan with `moved` paths updated wherever the runtime goes by them."""

        def update(paths: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(moved.get(path, path) for path in paths)

        rows = (
            p._replace(files=update(p.files), load_order=update(p.load_order))
            for p in self.providers
        )
        order, at_start = update(self.load_order), update(self.load_at_start)
        users = (u._replace(library=moved.get(u.library, u.library)) for u in self.c_api_users)
        plan = replace(self, load_order=order, load_at_start=at_start)
        return replace(plan, providers=tuple(rows), c_api_users=tuple(users))

    def separate_stand_ins(self) -> "Plan":
        files = tuple(file for file in self.files if not file.stand_in)
        return replace(self, files=files, stand_ins=tuple(f for f in self.files if f.stand_in))

    def apply_waivers(self, *findings: Finding) -> Findings:
        """Apply the user's waivers to what comes up while the plan is carried out."""
        return Findings(self.settings.waive, *findings)

    def with_findings(self, *more: Finding) -> "Plan":
        """Return the plan with `more` findings, or raise `Fault` at an error that is not waived."""
        findings = self.apply_waivers(*self.findings, *more)
        findings.stop_at_errors()
        return replace(self, findings=tuple(findings))


@dataclass(frozen=True)
class PackPlan(Plan):
    """A GPU pack also has whole Python packages, since their builds for the GPU differ."""

    #: Their files that are not among `files`.
    package: tuple[PlannedFile, ...] = ()
