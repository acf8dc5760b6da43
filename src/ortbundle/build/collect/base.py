"""What the pipeline asks of a collector: which files the app has, and in which layout."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortbundle._app.common.manifest import Product, Program, ScriptImports
from ortbundle.build.early_plans import EarlyPlans
from ortbundle.build.packs import GpuPacks
from ortbundle.build.write.writer import Writer
from ortbundle.config.settings import Settings
from ortbundle.env.environment import Environment
from ortbundle.env.source import LibrarySource
from ortbundle.plan.layouts import Layout
from ortbundle.plan.model import Role
from ortbundle.verify import Request


@dataclass(frozen=True)
class App:
    """One output, as it is before ortbundle has added anything."""

    #: The folder or the one-file program.
    path: Path
    settings: Settings
    #: It knows the app's files. None for a program that does not use ONNX Runtime.
    layout: Layout | None
    writer: Writer
    #: What `verify` is to be asked. None where the output is not ours to verify.
    request: Request | None = None
    packs: GpuPacks | None = None
    #: The modules that `verify` is to import in the finished app.
    imports: tuple[ScriptImports, ...] = ()
    role: Role = Role.WHOLE_APP
    programs: tuple[Program, ...] = ()
    #: What the app is called, if its output is called something else.
    name: str = ""
    #: From `describe_product`.
    product: Product = Product()  # noqa: RUF009
    #: Every package whose files ship besides the plan's, Python included. Their licence texts and
    #: the SBOM are written from this. Files of no package are given as an `UnknownSource`.
    origins: tuple[LibrarySource, ...] = ()
    #: False for an app that has ONNX Runtime only as the copy that another package carries.
    has_onnxruntime: bool = True
    #: What its code asks `find_library` for, and it lacks. Each has a choice of names.
    wanted_libraries: tuple[tuple[str, ...], ...] = ()


class Collector(ABC):
    #: Where the libraries come from.
    environment: Environment

    def known_settings(self) -> Sequence[Settings]:
        """Return the settings that can be checked against the environment before `collect`."""
        return ()

    def guess_packages(self) -> Collection[str] | None:
        """Return the installed packages that the app seems to have, or None if it has them all."""
        return None

    @abstractmethod
    def collect(self, early_plans: EarlyPlans, build_app: Callable[[App], None]) -> None:
        """Call `build_app` with each app. When that returns, the app has been written."""
