"""A folder on disk, and what the planner, `verify` and `deps` ask of its kind."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar

from ortbundle._app.common.manifest import ALIASES, Manifest
from ortbundle.catalog import ort, providers
from ortbundle.env.environment import Environment
from ortbundle.native.binary import Binary, UnreadableBinary, try_read
from ortbundle.native.binary import elf_writer as elf
from ortbundle.native.binary.folder import read_folder
from ortbundle.native.loader import SearchContext
from ortbundle.plan.c_api import CApi
from ortbundle.plan.model import Plan


@dataclass(unsafe_hash=True)
class Folder:
    #: What ships.
    top: Path
    #: Where the manifest is, and where its paths start from.
    contents: Path
    #: Files, and folders at the top, whose binaries do not count.
    ignored: frozenset[str] = frozenset()

    @cached_property
    def _read(self) -> tuple[list[Binary], list[UnreadableBinary]]:
        return read_folder(self.top)

    @cached_property
    def binaries(self) -> list[Binary]:
        named = ((self.name(binary.path), binary) for binary in self._read[0])
        return [b for name, b in named if self.ignored.isdisjoint((name, name.partition("/")[0]))]

    def unreadable(self, word: str) -> list[str]:
        """Say what is wrong with each damaged binary that has `word` in its name."""
        return [str(error) for error in self._read[1] if word in error.path.name]

    @cached_property
    def runtimes(self) -> list[Binary]:
        """ONNX Runtime's Python modules, or else its C libraries."""
        modules = [b for b in self.binaries if ort.is_python_module(b.path.name)]
        return modules or [b for b in self.binaries if ort.is_c_library(b.path.name)]

    @property
    def provider(self) -> Binary | None:
        """CUDA's. ONNX Runtime loads the one beside its own module or library, and no other."""
        homes = {binary.path.parent for binary in self.runtimes}
        copies = (b for b in self.binaries if providers.find_by_file(b.path.name, "toolkit"))
        return next((p for p in copies if p.path.parent in homes or not homes), None)

    @cached_property
    def programs(self) -> list[Binary]:
        """Those that link ONNX Runtime, or else the uppermost: the rest are some package's."""
        programs = [
            b for runtime in self.runtimes[:1] for b in self.binaries if _is_program_for(b, runtime)
        ]
        linking = [p for p in programs if any(ort.is_c_library(need.name) for need in p.needs)]
        if linking and ort.is_c_library(self.runtimes[0].path.name):
            return linking
        depth = min((len(program.path.parts) for program in programs), default=0)
        return [program for program in programs if len(program.path.parts) == depth]

    def name(self, path: Path) -> str:
        """Spell a path as the manifest would, where it is inside."""
        inside = path.is_relative_to(self.contents)
        return path.relative_to(self.contents).as_posix() if inside else str(path)


class Layout:
    """Where a bundle's files go, and where its loader looks. The base keeps each wheel's layout.

    Planning uses an instance. For a finished bundle, only the class methods are needed.
    """

    #: As the manifest has it.
    name: ClassVar[str]
    #: What the folder's program takes to run the probe. Empty where nothing of ours runs there.
    probe: ClassVar[tuple[str, ...]] = ()
    #: The names of the libraries that ship whatever the plan says. No stand-in takes their place.
    fixed: frozenset[str] = frozenset()
    takes_stand_ins = True

    def __init__(self, app_binaries: Mapping[str, Path] | None = None) -> None:
        #: The rest of the app, by the paths from the module search path. None until it is known.
        self.app_binaries = app_binaries
        #: Several steps of a plan look at each of the app's binaries, and parsing one is slow.
        self.read = cache(try_read)

    def find_c_api(self, binaries: Mapping[str, Path], environment: Environment) -> CApi:
        return CApi(binaries, self.read, environment)

    def place(self, plan: Plan) -> Plan:
        """Return the plan with each file at its final place. Nothing is written."""
        return plan

    @classmethod
    def search(cls, folder: Folder, manifest: Manifest) -> SearchContext:
        """Return where the loader looks, once the app's start-up code has run."""
        preloaded = (*manifest.load_at_start, *manifest.load_order)
        preloaded += tuple(path for provider in manifest.providers for path in provider.load_order)
        return SearchContext(loaded=tuple(folder.contents / path for path in preloaded))

    @classmethod
    def add_inherited_rpath(cls, folder: Folder, library: Binary) -> Binary:
        """Return a library with the search paths that it inherits from the program."""
        return library


def make_alias_libraries(plan: Plan) -> dict[str, bytes]:
    """Return a library with no code for each folder with links, which makes glibc know their names.

    cuDNN asks for its engines by their full version along the whole search path, where the end
    user's LD_LIBRARY_PATH comes before its RUNPATH. An RPATH comes before both, and glibc never
    searches for a name twice.
    """
    machine, links = plan.target.machine, (li for li in plan.links if li.target in plan.load_order)
    tags: dict[str, list[tuple[int, str]]] = defaultdict(lambda: [(elf.DT_RPATH, "$ORIGIN")])
    for folder, name in (posixpath.split(link.path) for link in links if machine in elf.MACHINES):
        tags[posixpath.join(folder, ALIASES)].append((elf.DT_NEEDED, name))
    return {path: elf.make_library(machine, names) for path, names in tags.items()}


def lies_inside(top: Path, relative: str) -> bool:
    """A folder on the way may be a link to somewhere else."""
    return Path(os.path.realpath((top / relative).parent)).is_relative_to(top)


def _is_program_for(binary: Binary, runtime: Binary) -> bool:
    # A copy of the C library can be run too.
    library = re.search(r"\.so(\.|$)", binary.path.name)
    same = (binary.os, binary.machine) == (runtime.os, runtime.machine)
    return binary.executable and same and not library
