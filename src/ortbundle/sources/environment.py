"""The Python environment that an app is built from, examined without importing any of it."""

import os
import sys
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ortbundle.binary import try_read
from ortbundle.catalog import consumers, ort, providers
from ortbundle.catalog.providers import Provider
from ortbundle.remedies import Installer
from ortbundle.runtime import host
from ortbundle.runtime.stored import stays_inside
from ortbundle.sources.folders import in_conda, in_folder, in_home, in_package
from ortbundle.sources.index import Sources
from ortbundle.sources.source import LibrarySource, SourceFile, Wheel
from ortbundle.sources.uv_project import UvProject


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
    def rest(self) -> dict[str, Path]:
        """Its package's Python files and data, by their places."""
        root, libraries = self.wheel.root, {str(file.relative) for file in self.wheel.libraries}
        rows = (row[0] for row in self.wheel.record() if row[0].startswith(f"{self.module}/"))
        own = (row for row in rows if stays_inside(row) and not row.endswith(".pyc"))
        return {row: root / row for row in own if row not in libraries and (root / row).is_file()}


@dataclass(frozen=True)
class Environment:
    sources: Sources
    #: The folder that `import onnxruntime` would load.
    package: Path | None
    #: Where a Windows machine may keep the Visual C++ runtime. Empty on any other host.
    dll_folders: tuple[Path, ...] = ()
    #: Where ONNX Runtime's libraries are, if they are not those of `package`.
    home: Path | None = None
    #: The `site-packages` of a folder that is being filled. It comes before every other source.
    resident: Path | None = None
    #: What installs into that folder, where advice is not meant for the environment that we run in.
    managed_by: Installer | None = None

    @classmethod
    def of(cls, search_path: Sequence[Path]) -> "Environment":
        packages = (folder / "onnxruntime" for folder in search_path)
        package = next((p for p in packages if (p / "__init__.py").is_file()), None)
        return cls(Sources(search_path), package, _dll_folders() if host.OS == "windows" else ())

    def with_sources(self, folders: Sequence[Path], packages: Container[str] = ()) -> "Environment":
        """Add the sources other than wheels, for an app that imports `packages`."""
        with_msvc = (*folders, *self.dll_folders) if self.dll_folders else ()
        return replace(self, sources=_AllSources(self, folders, packages), dll_folders=with_msvc)

    @classmethod
    def running(cls) -> "Environment":
        return cls.of([Path(entry).absolute() for entry in sys.path])

    @cached_property
    def installer(self) -> Installer:
        if managed := self.managed_by or UvProject.managing(self.sources):
            return managed
        pip, ours = self.sources.wheel("pip"), self.sources.wheel("ortbundle")
        by_uv = ours is not None and ours.installer == "uv"
        return Installer.running(by_uv=by_uv, has_pip=pip is not None)

    @cached_property
    def flavours(self) -> tuple[Wheel, ...]:
        """The distributions that wrote into the package's folder. There should be one."""
        package = self.home.parent if self.home else self.package
        return tuple(
            wheel
            for wheel in self.sources.wheels
            if (package is None or wheel.root == package.parent)
            and wheel.name.startswith(("onnxruntime", "ort-"))
            and any(self._is_runtime(file.name) for file in wheel.libraries)
        )

    @cached_property
    def gpu_wheel(self) -> Wheel | None:
        """The one of `flavours` that came with the CUDA provider."""
        files = ((wheel, file) for wheel in self.flavours for file in wheel.libraries)
        return next(
            (wheel for wheel, file in files if providers.of_file(file.name, "toolkit")), None
        )

    @cached_property
    def plug_ins(self) -> tuple[PlugIn, ...]:
        """Of a folder that is being filled, only its own Python's."""
        wheels = (
            w for w in self.sources.wheels if not self.home and self.resident in (None, w.root)
        )
        found = (PlugIn(row, wheel) for wheel in wheels if (row := providers.plug_in(wheel.name)))
        return tuple(plug_in for plug_in in found if plug_in.module not in ("", "onnxruntime"))

    @cached_property
    def linked_providers(self) -> tuple[Provider, ...]:
        """Those that are compiled into ONNX Runtime, whether or not their library is there."""
        runtime = try_read(self.runtime) if self.runtime and self.for_windows else None
        rows = (
            providers.of_file(need.name, "linked") for need in (runtime.needs if runtime else ())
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
        return self.home or (self.package / "capi" if self.package else None)

    @cached_property
    def native_files(self) -> tuple[Path, ...]:
        return tuple(sorted(self.capi.iterdir())) if self.capi and self.capi.is_dir() else ()

    @property
    def for_windows(self) -> bool:
        """`vendor` fills a folder for one system on any other."""
        return ".so" not in self.runtime.name if self.runtime else host.OS == "windows"

    @property
    def provider(self) -> Path | None:
        return next((p for p in self.native_files if providers.of_file(p.name, "toolkit")), None)

    @property
    def python_module(self) -> Path | None:
        return next((p for p in self.native_files if ort.is_python_module(p.name)), None)

    @property
    def runtime(self) -> Path | None:
        """The file that loads the provider: outside a Python package, that is the C library."""
        libraries = (p for p in self.native_files if self._is_runtime(p.name))
        return self.python_module or next(libraries, None)

    def _is_runtime(self, name: str) -> bool:
        return ort.is_python_module(name) or (self.home is not None and ort.is_c_library(name))


class _AllSources(Sources):
    """Adds `folders` (each a `site-packages` or a toolkit), conda, and other wheels' own CUDA."""

    def __init__(self, base: Environment, folders: Sequence[Path], imported: Container[str]):
        self._resident, self._imported = base.resident, imported
        sites = [folder for folder in folders if any(folder.glob("*.dist-info"))]
        resident = [base.resident] if base.resident else []
        # The app runs with its own packages, so only NVIDIA's wheels are hidden by a named one.
        named = (wheel for wheel in Sources(sites).wheels if wheel.is_nvidias)
        first = (*Sources(resident).wheels, *named)
        super().__init__([*resident, *base.sources.sites, *sites], first)
        self._capi = base.capi
        runtime = try_read(base.runtime) if base.runtime else None
        self._named = [in_home(base.home)] if base.home else []
        self._named += [in_folder(folder, runtime) for folder in folders if folder not in sites]
        prefixes = (parent for site in base.sources.sites for parent in site.parents[:3])
        self._conda = next((p for p in prefixes if (p / "conda-meta").is_dir()), None)

    def _ranked(self, vendors: list[Wheel]) -> Iterator[Sequence[LibrarySource]]:
        owners = [wheel for row in consumers.CONSUMERS if (wheel := self.wheel(row.package))]
        # No copy could win over that of a package which the app imports and which loads its own.
        yield from (in_package(w, in_place=True) for w in owners if w.name in self._imported)
        yield [wheel for wheel in vendors if wheel.root == self._resident]
        yield from self._named
        yield [wheel for wheel in vendors if wheel.root != self._resident]
        yield in_conda(self._conda, nvidias=True) if self._conda else ()
        yield from (in_package(wheel, in_place=False) for wheel in owners)

    @cached_property
    def _other_files(self) -> list[SourceFile]:
        conda = in_conda(self._conda, nvidias=False) if self._conda else ()
        files = (file for source in (*self.wheels, *conda) for file in source.libraries)
        return [file for file in files if self._fits(file)]

    def _fits(self, file: SourceFile) -> bool:
        """The parts of ONNX Runtime work only with those of the same build."""
        return not (self._capi and ort.is_own_file(file.name)) or file.path.parent == self._capi


def _dll_folders() -> tuple[Path, ...]:
    pythons = (Path(sys.prefix), Path(sys.base_prefix))
    return (
        Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32"),
        *(python / part for python in pythons for part in ("", "Library/bin", "Scripts")),
        *(Path(entry.strip('"')).absolute() for entry in os.get_exec_path() if entry),
    )
