"""The Python environment that an app is built from, examined without importing any of it."""

import os
import sys
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ortbundle._app.common import host
from ortbundle._app.common.stored import stays_inside
from ortbundle.catalog import consumers, ort, providers
from ortbundle.catalog.providers import Provider
from ortbundle.diagnostics.remedies import Installer
from ortbundle.env.folders import find_in_conda, find_in_folder, find_in_package, find_ort_files
from ortbundle.env.index import Sources
from ortbundle.env.source import LibrarySource, SourceFile, Wheel
from ortbundle.env.target import Target
from ortbundle.env.uv_project import UvProject
from ortbundle.native.binary import try_read


class PlugIn(NamedTuple):
    provider: Provider
    wheel: Wheel

    @property
    def module(self) -> str:
        """The package that has its libraries."""
        folders = (
            file.relative.parts[0] for file in self.wheel.libraries if file.relative.parent.name
        )
        return next((name for name in folders if name.isidentifier()), "")

    @property
    def package_files(self) -> dict[str, Path]:
        """Its package's Python files and data, by their places."""
        root, libraries = self.wheel.root, {str(file.relative) for file in self.wheel.libraries}
        rows = (row[0] for row in self.wheel.record() if row[0].startswith(f"{self.module}/"))
        own = (row for row in rows if stays_inside(row) and not row.endswith(".pyc"))
        return {row: root / row for row in own if row not in libraries and (root / row).is_file()}


@dataclass(frozen=True)
class Environment:
    target: Target
    sources: Sources
    #: The folder that `import onnxruntime` would load.
    package: Path | None
    #: Where a Windows machine may keep the Visual C++ runtime. Empty on any other host.
    dll_folders: tuple[Path, ...] = ()
    #: Where ONNX Runtime's libraries are, if they are not those of `package`.
    runtime_folder: Path | None = None
    #: The `site-packages` of a folder that is being filled. It comes before every other source.
    first_site: Path | None = None
    #: The installer that remedies are for, if it is not that of the running environment.
    managed_by: Installer | None = None
    #: How messages name it.
    title: str = "the environment that runs ortbundle"
    #: Whether it has only what was installed into it, whatever folders the user has named.
    isolated: bool = False
    #: Whether the app is known to do without any installed ONNX Runtime, and so without plug-ins.
    ignores_onnxruntime: bool = False
    #: The same app's environments with the CUDA builds that its lock file has, for its GPU packs.
    cuda_builds: tuple["Environment", ...] = ()

    @classmethod
    def of(cls, search_path: Sequence[Path]) -> "Environment":
        packages = (folder / "onnxruntime" for folder in search_path)
        package = next((p for p in packages if (p / "__init__.py").is_file()), None)
        dll_folders = _list_dll_folders() if host.OS == "windows" else ()
        return cls(_find_target(package), Sources(search_path), package, dll_folders)

    def with_sources(self, folders: Sequence[Path], packages: Container[str] = ()) -> "Environment":
        """Add the sources other than wheels, for an app that imports `packages`."""
        folders = () if self.isolated else folders
        with_msvc = (*folders, *self.dll_folders) if self.dll_folders else ()
        return replace(self, sources=_AllSources(self, folders, packages), dll_folders=with_msvc)

    def without_onnxruntime(self) -> "Environment":
        """Return the environment of an app that has only another package's copy of it."""
        return replace(self, package=None, ignores_onnxruntime=True)

    @classmethod
    def running(cls) -> "Environment":
        return cls.of([Path(entry).absolute() for entry in sys.path])

    @cached_property
    def installer(self) -> Installer:
        if managed := self.managed_by or UvProject.detect(self.sources):
            return managed
        pip, ours = self.sources.wheel("pip"), self.sources.wheel("ortbundle")
        by_uv = ours is not None and ours.installer == "uv"
        return Installer.running(by_uv=by_uv, has_pip=pip is not None)

    @cached_property
    def onnxruntime_wheels(self) -> tuple[Wheel, ...]:
        """The distributions that wrote into the package's folder. There should be one."""
        if self.ignores_onnxruntime:
            return ()
        package = self.runtime_folder.parent if self.runtime_folder else self.package
        return tuple(
            wheel
            for wheel in self.sources.wheels
            if (package is None or wheel.root == package.parent)
            and wheel.name.startswith(("onnxruntime", "ort-"))
            and any(self._is_runtime(file.name) for file in wheel.libraries)
        )

    @cached_property
    def gpu_wheel(self) -> Wheel | None:
        """The one of `onnxruntime_wheels` that came with the CUDA provider."""
        files = ((wheel, file) for wheel in self.onnxruntime_wheels for file in wheel.libraries)
        return next(
            (wheel for wheel, file in files if providers.find_by_file(file.name, "toolkit")), None
        )

    @cached_property
    def plug_ins(self) -> tuple[PlugIn, ...]:
        """The installed plug-in providers. For a folder being vendored, only its own Python's."""
        if self.ignores_onnxruntime:
            return ()
        wheels = (
            w
            for w in self.sources.wheels
            if not self.runtime_folder and self.first_site in (None, w.root)
        )
        found = (
            PlugIn(row, wheel) for wheel in wheels if (row := providers.find_plug_in(wheel.name))
        )
        return tuple(plug_in for plug_in in found if plug_in.module not in ("", "onnxruntime"))

    @cached_property
    def linked_providers(self) -> tuple[Provider, ...]:
        """Those that are compiled into ONNX Runtime, whether or not their library is there."""
        runtime = try_read(self.runtime) if self.runtime and self.target.is_windows else None
        rows = (
            providers.find_by_file(need.name, "linked")
            for need in (runtime.needs if runtime else ())
        )
        return tuple(filter(None, rows))

    @property
    def has_cuda(self) -> bool:
        return self.provider is not None or self.gpu_wheel is not None

    @property
    def has_gpu_provider(self) -> bool:
        return self.has_cuda or bool(self.plug_ins or self.linked_providers)

    @property
    def capi(self) -> Path | None:
        return self.runtime_folder or (self.package / "capi" if self.package else None)

    @cached_property
    def native_files(self) -> tuple[Path, ...]:
        return tuple(sorted(self.capi.iterdir())) if self.capi and self.capi.is_dir() else ()

    @property
    def provider(self) -> Path | None:
        return next(
            (p for p in self.native_files if providers.find_by_file(p.name, "toolkit")), None
        )

    @property
    def python_module(self) -> Path | None:
        return next((p for p in self.native_files if ort.is_python_module(p.name)), None)

    @property
    def runtime(self) -> Path | None:
        """The file that loads the provider: outside a Python package, that is the C library."""
        libraries = (p for p in self.native_files if self._is_runtime(p.name))
        return self.python_module or next(libraries, None)

    def _is_runtime(self, name: str) -> bool:
        return ort.is_python_module(name) or (
            self.runtime_folder is not None and ort.is_c_library(name)
        )


class _AllSources(Sources):
    """Adds `folders` (each a `site-packages` or a toolkit), conda, and other wheels' own CUDA."""

    def __init__(self, base: Environment, folders: Sequence[Path], imported: Container[str]):
        self._first_site, self._imported = base.first_site, imported
        sites = [folder for folder in folders if any(folder.glob("*.dist-info"))]
        first_site = [base.first_site] if base.first_site else []
        # The app runs with its own packages, so only NVIDIA's wheels are hidden by a named one.
        named = (wheel for wheel in Sources(sites).wheels if wheel.is_nvidias)
        first = (*Sources(first_site).wheels, *named)
        super().__init__([*first_site, *base.sources.sites, *sites], first)
        self._capi = base.capi
        runtime = try_read(base.runtime) if base.runtime else None
        self._named = [find_ort_files(base.runtime_folder)] if base.runtime_folder else []
        self._named += [
            find_in_folder(folder, runtime) for folder in folders if folder not in sites
        ]
        prefixes = (parent for site in base.sources.sites for parent in site.parents[:3])
        self._conda = next((p for p in prefixes if (p / "conda-meta").is_dir()), None)

    def _rank_sources(self, vendors: list[Wheel]) -> Iterator[Sequence[LibrarySource]]:
        owners = [wheel for row in consumers.CONSUMERS if (wheel := self.wheel(row.package))]
        # An imported package that loads its own CUDA comes first, as no other copy could win.
        yield from (find_in_package(w, in_place=True) for w in owners if w.name in self._imported)
        yield [wheel for wheel in vendors if wheel.root == self._first_site]
        yield from self._named
        yield [wheel for wheel in vendors if wheel.root != self._first_site]
        yield find_in_conda(self._conda, nvidias=True) if self._conda else ()
        yield from (find_in_package(wheel, in_place=False) for wheel in owners)

    @cached_property
    def _other_files(self) -> list[SourceFile]:
        conda = find_in_conda(self._conda, nvidias=False) if self._conda else ()
        files = (file for source in (*self.wheels, *conda) for file in source.libraries)
        return [file for file in files if self._is_compatible(file)]

    def _is_compatible(self, file: SourceFile) -> bool:
        """The parts of ONNX Runtime work only with those of the same build."""
        return not (self._capi and ort.is_own_file(file.name)) or file.path.parent == self._capi


def _find_target(package: Path | None) -> Target:
    """A folder of wheels may be for another system than this machine."""
    modules = (p for p in package.glob("capi/*") if ort.is_python_module(p.name)) if package else ()
    runtime = next(filter(None, map(try_read, sorted(modules))), None)
    return Target.of_runtime(runtime) if runtime else Target.of_host()


def _list_dll_folders() -> tuple[Path, ...]:
    pythons = (Path(sys.prefix), Path(sys.base_prefix))
    return (
        Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32"),
        *(python / part for python in pythons for part in ("", "Library/bin", "Scripts")),
        *(Path(entry.strip('"')).absolute() for entry in os.get_exec_path() if entry),
    )
