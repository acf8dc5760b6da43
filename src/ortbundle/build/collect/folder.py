"""The collector of `ortbundle vendor`: the files of a folder that something else made."""

import os
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from ortbundle._app.common.text import format_version
from ortbundle.build.collect.base import App, Collector
from ortbundle.build.early_plans import EarlyPlans
from ortbundle.build.write.vendored import FolderWriter
from ortbundle.bundle import ledger, locate
from ortbundle.catalog import ort
from ortbundle.catalog.providers import CUDA, SHARED
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import BadInput, Fault, Finding, diagnose
from ortbundle.diagnostics.remedies import Installer
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.env.target import Target, find_python_version
from ortbundle.native.binary import Binary, try_read
from ortbundle.native.binary.fingerprint import same_build
from ortbundle.plan.c_api import find_providers
from ortbundle.plan.layouts import Folder, ProgramLayout, PythonLayout
from ortbundle.plan.layouts.vendored import VendoredLayout
from ortbundle.verify import Request

_OLDEST_PYTHON = (3, 10)


class FolderCollector(Collector):
    def __init__(self, top: Path, settings: Settings, progress: Callable[[str], None]) -> None:
        self._top, self._settings = top, settings
        earlier = ledger.read(top) or ledger.Ledger()
        owned = earlier.owned(top)
        self._layout = _detect_layout(top, owned, settings)
        self.environment = _make_environment(self._layout, settings)
        self.writer = FolderWriter(self._layout, earlier, owned, progress)

    def collect(self, early_plans: EarlyPlans, build_app: Callable[[App], None]) -> None:
        app = App(self._top, self._settings, self._layout, self.writer, Request(self._top))
        try:
            with self.writer:
                build_app(app)
        except Fault as fault:
            findings = (_adapt_msvc_fix(each, self._layout.runtime) for each in fault.findings)
            raise Fault(*findings) from fault


def _detect_layout(
    top: Path, added: Collection[str], settings: Settings
) -> PythonLayout | ProgramLayout:
    """`added` has the paths that earlier runs of `vendor` put there."""
    folder = Folder(top, top, frozenset((*added, ledger.STAGING)))
    folders = sorted({folder.name(runtime.path.parent) for runtime in folder.runtimes})
    if len(folders) > 1 and ort.is_python_module(folder.runtimes[0].path.name):
        raise BadInput(
            f"{top} has ONNX Runtime's Python package in both {folders[0]} and {folders[1]}; "
            "vendor the folder of each Python by itself"
        )
    around = [top / home for home in folders] or [top, *locate.find_contents_below(top).values()]
    places = (place for path in around for place in (path, *path.parents))
    if any(locate.is_made_by_pyinstaller(place) for place in places if place.is_relative_to(top)):
        raise BadInput(f"PyInstaller made {top}; build its spec with: ortbundle build SPEC")
    if not folders:
        message = f"{top} has no ONNX Runtime, so there is nothing to vendor for"
        fix = f"install {CUDA.distribution} into a Python folder first; "
        fix += "copy ONNX Runtime's library into a program's"
        raise Fault(diagnose("no-onnxruntime", message, fix, folder.unreadable("onnxruntime")))
    if python := next(
        filter(None, (_detect_python_layout(folder, r) for r in folder.runtimes)), None
    ):
        return python
    if len(folders) > 1:
        folder.runtimes = sorted(folder.runtimes, key=lambda r: _rank_copy(r, folder, settings))
    runtime = folder.runtimes[0]
    if folder.programs:
        return ProgramLayout(folder)
    raise BadInput(
        f"{top} has ONNX Runtime, but no Python and no program for {runtime.os.title()} on "
        f"{runtime.machine}; give the whole folder that ships"
    )


def _rank_copy(library: Binary, folder: Folder, settings: Settings) -> tuple[bool, bool, int]:
    """Sort first a copy that has a program, then one that can have CUDA, then the uppermost."""
    platforms = {(binary.os, binary.machine) for binary in folder.binaries if binary.executable}
    sources = _list_provider_folders(library, settings) if settings.cuda else ()
    has_cuda = find_providers(library, sources) is not None
    return (library.os, library.machine) not in platforms, not has_cuda, len(library.path.parts)


def _find_site(top: Path, runtime: Binary) -> Path | None:
    """Return the folder that the package with this ONNX Runtime is imported from, if any."""
    if ort.is_python_module(runtime.path.name):
        package = runtime.path.parents[1]
        return package.parent if package.is_relative_to(top) and _is_package(package) else None
    packages = (p for p in runtime.path.parents if p.is_relative_to(top) and _is_package(p))
    return next((p.parent for p in packages if any(p.parent.glob("*.dist-info"))), None)


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _detect_python_layout(folder: Folder, runtime: Binary) -> PythonLayout | None:
    """Return None for a freezer's folder, which lacks the package's source or an interpreter."""
    top = folder.top
    if (site := _find_site(top, runtime)) is None:
        return None
    other_names = (site.parent.name, *(binary.path.name for binary in folder.binaries))
    version = find_python_version(runtime, other_names)
    on_linux = [f"python{format_version(version or ())}", "python3", "python"]
    names = ["python.exe"] if runtime.os == "windows" else on_linux
    prefixes = [prefix for prefix in (site, *site.parents) if prefix.is_relative_to(top)]
    near = [p / sub / name for p in prefixes for sub in ("", "bin", "Scripts") for name in names]
    far = [b.path for name in names for b in folder.binaries if b.path.name == name]
    interpreter = next(filter(os.path.isfile, (*near, *far)), None)
    if interpreter and version and version < _OLDEST_PYTHON:
        message = f"{top} has Python {format_version(version)}, and the start-up code needs 3.10"
        fix = "make the folder from Python 3.10 or newer"
        raise Fault(diagnose("python-too-old", message, fix))
    return PythonLayout(folder, site, interpreter, version) if interpreter else None


def _make_environment(layout: VendoredLayout, settings: Settings) -> Environment:
    """Libraries come from the folder's own packages, `--from` and the running environment."""
    running, runtime = Environment.running(), layout.runtime
    sites = running.sources.sites if runtime.runs_here else ()
    dll_folders = (layout.application, *running.dll_folders) if runtime.os == "windows" else ()
    python = layout.version if isinstance(layout, PythonLayout) else None
    names = (binary.path.name for binary in layout.folder.binaries)
    environment = Environment(
        Target.of_runtime(runtime, python or find_python_version(runtime, names)),
        Sources(sites),
        package=None,
        dll_folders=dll_folders,
        managed_by=_choose_installer(layout),
    )
    layout.provider_folders = _list_provider_folders(runtime, settings) if settings.cuda else ()
    if isinstance(layout, PythonLayout):
        sources = Sources((layout.site, *sites))
        environment = replace(environment, sources=sources, first_site=layout.site)
        if not ort.is_python_module(runtime.path.name):
            return environment.without_onnxruntime()
        return replace(environment, package=layout.runtime_folder.parent)

    as_it_is = replace(environment, runtime_folder=layout.runtime_folder)
    if not settings.cuda or as_it_is.linked_providers:
        return as_it_is
    providers = _find_provider_folder(layout)
    # The wheel that the providers come from must not be hidden by another of its name.
    site = providers.parents[1] if providers.parts[-2:] == ("onnxruntime", "capi") else None
    return replace(environment, runtime_folder=providers, first_site=site)


def _list_provider_folders(runtime: Binary, settings: Settings) -> list[Path]:
    """Return the folders of `--from` and of the running environment that have CUDA's provider."""
    name = CUDA.file(windows=runtime.os == "windows")
    folders = [path.parent for top in settings.from_ for path in sorted(Path(top).rglob(name))]
    sites = Sources.running().sites if runtime.runs_here else ()
    folders += [site / "onnxruntime" / "capi" for site in sites]
    return [folder for folder in dict.fromkeys(folders) if _has_providers(folder, runtime)]


def _has_providers(folder: Path, runtime: Binary) -> bool:
    names = (provider.file(windows=runtime.os == "windows") for provider in (CUDA, SHARED))
    return all((folder / name).is_file() for name in names)


def _find_provider_folder(layout: VendoredLayout) -> Path:
    """Return a folder with the providers of this very build, as no others are compatible."""
    folders = [home for home in layout.provider_folders if home != layout.runtime_folder]
    for home in folders:
        if any(_is_runtime(p) and same_build(layout.runtime.path, p) for p in home.iterdir()):
            return home
    if _has_providers(layout.runtime_folder, layout.runtime):
        return layout.runtime_folder
    message = f"{layout.folder.name(layout.runtime.path)} has no CUDA provider beside it, "
    message += "and no source has the providers of the same build"
    fix = "name the site-packages or the unpacked release that it came from with --from DIR"
    details = (f"{home} has another build" for home in folders)
    other = f"if it is the build for the CPU, make the folder again with {CUDA.distribution}, "
    other += "or say that the CPU is meant with --no-cuda"
    raise Fault(diagnose("no-matching-provider", message, fix, details, other))


def _is_runtime(path: Path) -> bool:
    return ort.is_runtime(path.name) and bool(try_read(path))


def _adapt_msvc_fix(finding: Finding, runtime: Binary) -> Finding:
    """Suggest `--from`, because this machine may be unable to install Microsoft's runtime."""
    if finding.code != "msvc-runtime-missing":
        return finding
    advice = "name a folder that holds its DLLs with --from DIR, such as conda-forge's "
    advice += "vc14_runtime or Visual Studio's Microsoft.VC14x.CRT"
    return replace(finding, fix=advice, alternative=finding.fix if runtime.runs_here else "")


def _choose_installer(layout: VendoredLayout) -> Installer | None:
    """Return None where the wheels that the folder lacks belong in the running environment."""
    python, runtime = layout if isinstance(layout, PythonLayout) else None, layout.runtime
    if runtime.runs_here:
        if python is None:
            return None
        return Installer(uv=not (python.site / "pip").is_dir(), python=str(python.interpreter))
    system = "pc-windows-msvc" if runtime.os == "windows" else "manylinux_2_28"
    wanted: tuple[str, ...] = ("--python-platform", f"{runtime.machine}-{system}")
    if python is None:
        then = "and add: --from wheels"
        return Installer(uv=True, target=("--target", "wheels"), platform=wanted, then=then)
    if python.version:
        wanted += ("--python-version", format_version(python.version))
    return Installer(uv=True, target=("--target", str(python.site)), platform=wanted)
