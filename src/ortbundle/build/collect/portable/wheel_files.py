"""Choose the files of a portable app's dependencies, and add those of ortbundle's runtime."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from ortbundle.build.collect.portable.groups import FileGroup
from ortbundle.build.collect.portable.python import BasePython
from ortbundle.build.write.runtime_files import list_runtime_sources
from ortbundle.catalog import app_libraries, nvidia
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault, diagnose
from ortbundle.env.contents import Contents, read_requirements
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.env.resolving import Resolved
from ortbundle.env.source import NATIVE, Wheel, read_small_file
from ortbundle.plan.providers import select_providers

#: What the installer of GPU packs imports. All are pure Python.
_FOR_DOWNLOADS = ("filelock", "truststore", "urllib3")
_TK_IMPORT = re.compile(rb"(?m)^[ \t]*(import|from) +(tkinter|turtle)\b")
_FOR_COMPILERS = re.compile(r".*(/include/.*|\.(a|lib))")


class WheelFiles:
    """Whole wheels ship. The plan decides later which of the vendors' libraries do."""

    def __init__(self, resolved: Resolved, python: BasePython, settings: Settings) -> None:
        self._python, environment = python, resolved.environment
        #: The wheels of which more than the plan's libraries ship.
        self.wheels: list[Wheel] = []
        self.groups: list[FileGroup] = []
        folders = {"site": python.site, "scripts": python.scripts, "data": ""}
        by_wheel: dict[tuple[Wheel, str], dict[str, Path]] = defaultdict(dict)
        for file in resolved.list_files():
            by_wheel[file.wheel, folders[file.scheme]][file.place] = file.path
        # A package with CUDA sources compiles them at run time, and needs NVIDIA's headers.
        others = (files for (wheel, _), files in by_wheel.items() if not _is_toolkit(wheel))
        compiles = any(path.endswith((".cu", ".cuh")) for files in others for path in files)
        unused = _list_unused_plug_ins(environment, settings)

        for (wheel, folder), files in by_wheel.items():
            if wheel in unused:
                continue
            if _is_toolkit(wheel) and (settings.makes_packs or not settings.cuda):
                libraries = {path: s for path, s in files.items() if NATIVE.fullmatch(path)}
                self.groups.append(FileGroup(folder, libraries))
            elif _is_toolkit(wheel) and not compiles:
                self._add(
                    wheel, folder, [i for i in files.items() if not _FOR_COMPILERS.match(i[0])]
                )
            else:
                self._add(wheel, folder, files.items())
        self._add_runtime(environment.sources, with_packs=settings.makes_packs)

    def _add(self, wheel: Wheel, folder: str, files: Iterable[tuple[str, Path]]) -> None:
        key = hashlib.sha256(wheel.read("RECORD").encode()).hexdigest()
        self.groups.append(FileGroup(folder, dict(files), key))
        if wheel not in self.wheels:
            self.wheels.append(wheel)

    def _add_runtime(self, installed: Sources, *, with_packs: bool) -> None:
        ours, site = Sources.running(), self._python.site
        sources = list_runtime_sources(with_packs=with_packs)
        key = hashlib.sha256(b"\0".join(map(Path.read_bytes, sources.values()))).hexdigest()
        self.groups.append(FileGroup(site, sources, key))
        self.wheels += filter(None, [ours.wheel("ortbundle")])
        for wheel in _list_missing_for_downloads(ours, installed) if with_packs else ():
            paths = (path for path in Contents(wheel).rows if not path.endswith("/RECORD"))
            self._add(wheel, site, ((path, wheel.root / path) for path in sorted(paths)))


def imports_tk(own: Sequence[FileGroup], dependencies: Sequence[FileGroup]) -> bool:
    """The app's own code may import Tk by a name that it computes, so any mention counts there."""
    if any(b"tkinter" in text or _TK_IMPORT.search(text) for _, text in _read_sources(own)):
        return True
    return any(
        (b"tkinter" in text or b"turtle" in text)
        and _TK_IMPORT.search(text)
        and not app_libraries.is_tk_adapter(path)
        for path, text in _read_sources(dependencies)
    )


def _read_sources(groups: Sequence[FileGroup]) -> Iterator[tuple[str, bytes]]:
    for path, source in (item for group in groups for item in group.files.items()):
        if path.endswith((".py", ".pyw")) and not path.startswith("ortbundle/"):
            yield path, read_small_file(source)


def _is_toolkit(wheel: Wheel) -> bool:
    return wheel.is_nvidias and any(nvidia.is_toolkit_library(f.name) for f in wheel.libraries)


def _list_unused_plug_ins(environment: Environment, settings: Settings) -> Collection[Wheel]:
    """Return the plug-ins that are skipped, or that are left to the GPU packs."""
    selected = () if settings.makes_packs else select_providers(environment, settings)
    modules = {provider.module for provider in selected}
    return [plug_in.wheel for plug_in in environment.plug_ins if plug_in.module not in modules]


def _list_missing_for_downloads(ours: Sources, installed: Sources) -> Iterator[Wheel]:
    """Yield our own copy of each such package that the app lacks. The app's own must be as new."""
    ortbundle = ours.wheel("ortbundle")
    wanted = {entry.name: entry for entry in read_requirements(ortbundle)} if ortbundle else {}
    for name in _FOR_DOWNLOADS:
        theirs, requirement = installed.wheel(name), wanted.get(name)
        if theirs and requirement and not requirement.specifier.contains(theirs.version, True):
            message = f"the app has {theirs}, but it needs {requirement} to download GPU packs"
            fix = f'add "{requirement}" to the app\'s dependencies'
            raise Fault(diagnose("gpu-pack-unfit", message, fix))
        if not theirs:
            yield from filter(None, [ours.wheel(name)])
