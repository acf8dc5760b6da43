"""What one run of `vendor` is to do, worked out before anything is written."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ortbundle.backends.folder.startup_files import startup_files
from ortbundle.binary import Binary, try_read
from ortbundle.binary.fingerprint import same_build
from ortbundle.bundle import ledger, locate
from ortbundle.catalog import ort
from ortbundle.catalog.providers import CUDA, SHARED
from ortbundle.findings import BadInput, Fault, Finding, diagnose
from ortbundle.install.licences import check_licences
from ortbundle.plan import Plan, make_plan
from ortbundle.plan.layouts import Folder, ProgramLayout, PythonLayout
from ortbundle.plan.layouts.base import lies_inside
from ortbundle.plan.layouts.vendored import VendoredLayout
from ortbundle.remedies import Installer
from ortbundle.runtime import manifest
from ortbundle.runtime.stored import stays_inside
from ortbundle.runtime.text import dotted
from ortbundle.settings import Settings
from ortbundle.sources.environment import Environment
from ortbundle.sources.index import Sources

_OLDEST_PYTHON = (3, 10)


class Job:
    def __init__(self, top: Path, settings: Settings) -> None:
        self.top = top
        self.earlier = ledger.read(top) or ledger.Ledger()
        #: What earlier runs have left, and is still ours.
        self.owned = self.earlier.owned(top)
        self.layout = _layout_of(top, self.owned)
        self.plan = plan = _plan_for(self.layout, settings)
        self.findings = plan.judge(*plan.findings, *check_licences(plan))
        self.copies = [file for file in plan.files if not file.present]
        # A link that someone else has made to the same file will do.
        self.links = [
            link
            for link in plan.links
            if link.path in self.owned
            or os.path.realpath(top / link.path) != os.path.realpath(top / link.target)
        ]
        self.startup_files = startup_files(self.layout, plan)

    @property
    def paths(self) -> list[str]:
        """All that it writes, but for the metadata and the ledger."""
        files = (file.path for file in (*self.copies, *self.plan.stand_ins))
        return [*files, *(link.path for link in self.links), *self.startup_files]

    def refuse_obstacles(self, more: Iterable[str] = ()) -> None:
        """Raise `Fault` if anything would have to be overwritten that is not ours."""
        top, lines = self.top, []
        for path in (*self.paths, *more, manifest.NAME):
            parents = (top / parent for parent in PurePosixPath(path).parents)
            if not stays_inside(path):
                raise BadInput(
                    f"{path} has a ':' or a '\\', which a manifest cannot hold; rename it"
                )
            if not lies_inside(top, path):
                lines.append(f"{path} would lie outside the folder, behind a link")
            elif file := next((p for p in parents if os.path.lexists(p) and not p.is_dir()), None):
                lines.append(f"{self.layout.folder.name(file)} is not a folder")
            elif path not in self.owned and os.path.lexists(top / path):
                ours = any(entry.path == path for entry in self.earlier.entries)
                lines.append(f"{path} {'has been changed' if ours else 'is there, and differs'}")
        if lines:
            message = "vendoring would overwrite files that are not as ortbundle wrote them"
            fix = "move them away or delete them, and vendor again"
            raise Fault(diagnose("file-in-the-way", message, fix, dict.fromkeys(lines)))


def _layout_of(top: Path, added: Collection[str]) -> PythonLayout | ProgramLayout:
    """`added` is what `vendor` has put there before."""
    folder = Folder(top, top, frozenset((*added, ledger.STAGING)))
    homes = sorted({folder.name(runtime.path.parent) for runtime in folder.runtimes})
    if len(homes) > 1:
        raise BadInput(
            f"{top} has ONNX Runtime in both {homes[0]} and {homes[1]}; give a folder with one"
        )
    around = [top / home for home in homes] or [top, *locate.contents_below(top).values()]
    places = (place for path in around for place in (path, *path.parents))
    if any(locate.by_pyinstaller(place) for place in places if place.is_relative_to(top)):
        raise BadInput(f"PyInstaller made {top}; build its spec with: ortbundle build SPEC")
    if not homes:
        message = f"{top} has no ONNX Runtime, so there is nothing to vendor for"
        fix = f"install {CUDA.distribution} into a Python folder first; "
        fix += "copy ONNX Runtime's library into a program's"
        raise Fault(diagnose("no-onnxruntime", message, fix, folder.unreadable("onnxruntime")))
    runtime = folder.runtimes[0]
    if python := _python(folder, runtime):
        return python
    if folder.programs:
        return ProgramLayout(folder)
    raise BadInput(
        f"{top} has ONNX Runtime, but no Python and no program for {runtime.os.title()} on "
        f"{runtime.machine}; give the whole folder that ships"
    )


def _python(folder: Folder, runtime: Binary) -> PythonLayout | None:
    """Freezers keep no source of the package, or no interpreter."""
    top, package = folder.top, runtime.path.parents[1]
    if not (package.is_relative_to(top) and (package / "__init__.py").is_file()):
        return None
    version = _python_version(runtime, package.parent, folder.binaries)
    on_linux = [f"python{dotted(version)}", "python3", "python"]
    names = ["python.exe"] if runtime.os == "windows" else on_linux
    prefixes = [prefix for prefix in package.parents if prefix.is_relative_to(top)]
    near = [p / sub / name for p in prefixes for sub in ("", "bin", "Scripts") for name in names]
    far = [b.path for name in names for b in folder.binaries if b.path.name == name]
    interpreter = next(filter(os.path.isfile, (*near, *far)), None)
    if interpreter and version and version < _OLDEST_PYTHON:
        message = f"{top} has Python {dotted(version)}, and the start-up code needs 3.10"
        fix = "make the folder from Python 3.10 or newer"
        raise Fault(diagnose("python-too-old", message, fix))
    return PythonLayout(folder, interpreter, version) if interpreter else None


def _python_version(module: Binary, site: Path, binaries: Sequence[Binary]) -> tuple[int, ...]:
    """The module of an older Linux release has no tag in its name."""
    clues = [module.path.name, *(need.name.lower() for need in module.needs), site.parent.name]
    clues += [binary.path.name for binary in binaries]
    matches = (re.search(r"(?:\.cpython-|^(?:lib)?python)(3)\.?(\d+)", clue) for clue in clues)
    return next(((int(m[1]), int(m[2])) for m in matches if m), ())


def _plan_for(layout: VendoredLayout, settings: Settings) -> Plan:
    """Plan from the folder's own packages, `--from` and the running environment."""
    running, runtime = Environment.running(), layout.runtime
    sites = running.sources.sites if runtime.runs_here else ()
    dll_folders = (layout.application, *running.dll_folders) if runtime.os == "windows" else ()
    resident: Path | None
    if isinstance(layout, PythonLayout):
        package, home, resident = layout.home.parent, None, layout.site
        sites = (layout.site, *sites)
    elif not settings.cuda or Environment(Sources(()), None, home=layout.home).linked_providers:
        package, home, resident = None, layout.home, None
    else:
        package, home = None, _providers(layout, [*map(Path, settings.from_)], sites)
        # The wheel that the providers come from must not be hidden by another of its name.
        resident = home.parents[1] if home.parts[-2:] == ("onnxruntime", "capi") else None
    installer = _installer(layout)
    environment = Environment(Sources(sites), package, dll_folders, home, resident, installer)
    try:
        return make_plan(environment, replace(settings, gpu_pack=False), layout)
    except Fault as fault:
        raise Fault(*(_advised(finding, runtime) for finding in fault.findings)) from fault


def _providers(layout: VendoredLayout, named: list[Path], sites: tuple[Path, ...]) -> Path:
    """Return a folder with the providers of this very build, as no others are compatible."""
    windows = layout.runtime.os == "windows"
    wanted = [provider.file(windows=windows) for provider in (CUDA, SHARED)]
    homes = [path.parent for top in named for path in sorted(top.rglob(wanted[0]))]
    homes += [site / "onnxruntime" / "capi" for site in sites]
    homes = [
        home
        for home in dict.fromkeys(homes)
        if home != layout.home and all((home / name).is_file() for name in wanted)
    ]
    for home in homes:
        if any(_is_runtime(p) and same_build(layout.runtime.path, p) for p in home.iterdir()):
            return home
    if all((layout.home / name).is_file() for name in wanted):
        return layout.home
    message = f"{layout.folder.name(layout.runtime.path)} has no CUDA provider beside it, "
    message += "and no source has the providers of the same build"
    fix = "name the site-packages or the unpacked release that it came from with --from DIR"
    details = (f"{home} has another build" for home in homes)
    other = f"if it is the build for the CPU, make the folder again with {CUDA.distribution}, "
    other += "or say that the CPU is meant with --no-cuda"
    raise Fault(diagnose("no-matching-provider", message, fix, details, other))


def _is_runtime(path: Path) -> bool:
    return ort.is_runtime(path.name) and bool(try_read(path))


def _advised(finding: Finding, runtime: Binary) -> Finding:
    """A plan's advice is for this machine, which may be unable to install Microsoft's runtime."""
    if finding.code != "msvc-runtime-missing":
        return finding
    advice = "name a folder that holds its DLLs with --from DIR, such as conda-forge's "
    advice += "vc14_runtime or Visual Studio's Microsoft.VC14x.CRT"
    return replace(finding, fix=advice, alternative=finding.fix if runtime.runs_here else "")


def _installer(layout: VendoredLayout) -> Installer | None:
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
        wanted += ("--python-version", dotted(python.version))
    return Installer(uv=True, target=("--target", str(python.site)), platform=wanted)
