"""Find the package that each of some files on this machine was installed with."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ortbundle._app.common import host
from ortbundle._app.common.stored import DAMAGED
from ortbundle.env.folders import CondaPackage
from ortbundle.env.source import LibrarySource, Licence, Wheel, read_small_file

#: Each package with those of the files that belong to it.
Owners = Iterator[tuple[LibrarySource, set[str]]]
#: The most paths in one command line.
_BATCH = 500


class Python(LibrarySource):
    """A Python that is no conda package. `root` is the folder of its standard library."""

    @classmethod
    def running(cls) -> "Python":
        return cls("python", platform.python_version(), Path(sysconfig.get_path("stdlib")))

    def licence(self, libraries: Iterable[Path]) -> Licence:
        # On Windows the text is above the standard library, and covers the bundled DLLs too.
        top = self.root.parent if self.root.name == "Lib" else self.root
        return Licence([top / "LICENSE.txt"], "Python-2.0", registry="generic")


class DebianPackage(LibrarySource):
    """`root` is its folder in `/usr/share/doc`."""

    def licence(self, libraries: Iterable[Path]) -> Licence:
        # Debian keeps one copy of each common licence, and a package's own text refers to that.
        own, folder = self.root / "copyright", self.root.parents[1] / "common-licenses"
        names = re.findall(rb"common-licenses/([\w.+-]*\w)", read_small_file(own))
        common = [folder / name.decode() for name in sorted(set(names))]
        return Licence([own, *common], registry=f"deb/{platform.freedesktop_os_release()['ID']}")


class OwnDistribution(Wheel):
    """The app's project, or an editable install, which no registry is known to have."""

    def licence(self, libraries: Iterable[Path]) -> Licence:
        # A file in its packages may be one that the build leaves out because it is private.
        licence = super().licence(libraries)
        texts = [path for path in licence.texts if path.is_relative_to(self.info)]
        return licence._replace(texts=texts, registry="")


class UnknownSource(LibrarySource):
    """A library or a module that belongs to no package that we can find."""

    is_known = False

    def __init__(self, name: str) -> None:
        super().__init__(name, "", Path())


def normalise_path(path: str | Path) -> str:
    """Return the form in which the functions here take a path."""
    return os.path.normcase(os.path.abspath(path))


def find_in_wheels(wheels: Iterable[Wheel], paths: Collection[str]) -> Owners:
    """The `libraries` of each wheel that is yielded are only those among `paths`."""
    for wheel in wheels:
        if own := _select_listed(wheel.root, (row[0] for row in wheel.record()), paths):
            part = Wheel(wheel.info)
            part.libraries = tuple(f for f in wheel.libraries if normalise_path(f.path) in own)
            yield part, own


def find_in_conda_packages(prefix: Path, paths: Collection[str]) -> Owners:
    for file in sorted(prefix.glob("conda-meta/*.json")):
        with suppress(OSError, *DAMAGED):
            record = json.loads(file.read_bytes())
            if own := _select_listed(prefix, record["files"], paths):
                yield CondaPackage(prefix, record), own


def find_in_python(paths: Collection[str]) -> Owners:
    python = Python.running()
    # Elsewhere than on Windows, the prefix may be /usr, which Python shares with all else.
    top = normalise_path(sys.base_prefix if host.OS == "windows" else python.root) + os.sep
    library = f"libpython{sys.version_info.major}"
    own = {
        path
        for path in paths
        if os.path.basename(path).startswith(library)
        or (path.startswith(top) and "site-packages" not in path.removeprefix(top))
    }
    if own:
        yield python, own


def find_in_debian_packages(paths: Collection[str]) -> Owners:
    if not shutil.which("dpkg-query"):
        return
    # dpkg knows a file only under the name in its package, and /lib is a link to /usr/lib.
    real = {path: os.path.realpath(path) for path in paths}
    aliases = {
        path: {path, target, target.removeprefix("/usr")}
        for path, target in real.items()
        if target.startswith(("/usr/", "/lib"))
    }
    names = sorted(set().union(*aliases.values()))
    owners = {}
    for line in _query_dpkg("--search", [re.sub(r"([*?[\\])", r"\\\1", name) for name in names]):
        if match := re.fullmatch(r"([^\s,]+)(?:, \S+)*: (/.*)", line):
            owners[match[2]] = match[1]
    columns = "--showformat=${binary:Package} ${Package} ${Version}\n"
    for line in _query_dpkg("--show", sorted(set(owners.values())), columns):
        qualified, name, version = line.split(" ")
        own = {path for path, names in aliases.items() if qualified in map(owners.get, names)}
        yield DebianPackage(name, version, Path("/usr/share/doc", name)), own


def _query_dpkg(action: str, names: list[str], *options: str) -> Iterator[str]:
    for start in range(0, len(names), _BATCH):
        command = ["dpkg-query", *options, action, *names[start : start + _BATCH]]
        # The status is 1 if any name is not found, and the others are still printed.
        yield from os.fsdecode(subprocess.run(command, capture_output=True).stdout).splitlines()


def _select_listed(root: Path, listed: Iterable[str], paths: Collection[str]) -> set[str]:
    """PyInstaller resolves the links in some paths, so both forms of `root` are tried."""
    tops = {normalise_path(top) + os.sep for top in (root, os.path.realpath(root))}
    files = (top + os.path.normcase(relative) for relative in listed for top in tops)
    return {file for file in files if file in paths}
