"""A Python that is ready to ship, and the places that it has in a portable app."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ortbundle.env.folders import CondaPackage
from ortbundle.env.source import LibrarySource, Licence, list_files

#: A prepared folder has an index, the files as they lie in `_internal`, and the licence texts.
INDEX, FILES, LICENCES = "index.json", "files", "licences"
#: The folder of the base Python in `_internal`.
HOME = "python"


class Places:
    """The paths from `_internal`, which is a virtual environment around the base Python."""

    def __init__(self, os_name: str, version: tuple[int, int]) -> None:
        self.os, self.version = os_name, version
        if os_name == "windows":
            self.interpreter = f"{HOME}/python.exe"
            self.windowed_interpreter = f"{HOME}/pythonw.exe"
            self.stdlib, self.site = f"{HOME}/Lib", "Lib/site-packages"
            self.scripts = "Scripts"
            self.extensions = self.libraries = f"{HOME}/DLLs"
            self.tcl = f"{HOME}/tcl"
        else:
            name = "python{}.{}".format(*version)
            self.interpreter = self.windowed_interpreter = f"{HOME}/python3"
            self.stdlib, self.site = f"{HOME}/lib/{name}", f"lib/{name}/site-packages"
            self.scripts = "bin"
            self.extensions, self.libraries = f"{self.stdlib}/lib-dynload", f"{HOME}/lib"
            # Tcl looks for its scripts in `../lib`, starting from the program's folder.
            self.tcl = "lib"
        #: The standard library of python.org's embeddable folder.
        self.stdlib_archive = "{}/python{}{}.zip".format(HOME, *version)


class BasePython(Places):
    def __init__(self, folder: Path) -> None:
        """`folder` is a prepared one in the cache."""
        index = json.loads((folder / INDEX).read_bytes())
        super().__init__(index["os"], (index["version"][0], index["version"][1]))
        self.folder = folder
        #: A hash of all that it ships.
        self.key = folder.name
        self.machine: str = index["machine"]
        #: The oldest glibc that it runs on. Empty for Windows.
        self.glibc: tuple[int, ...] = tuple(index["glibc"])
        self.dll_folders = (folder / FILES / HOME,) if self.os == "windows" else ()
        self._files: dict[str, dict[str, Any]] = index["files"]
        self._packages: dict[str, dict[str, str]] = index["packages"]
        self._unshipped: dict[str, bool] = index["unshipped"]

    @property
    def has_tk(self) -> bool:
        # A build without Tk still has the Python files of tkinter.
        return any(file["tk"] and not path.endswith(".py") for path, file in self._files.items())

    def is_whole(self) -> bool:
        """Say whether every file is still in the cache, with its size."""
        top = os.path.join(self.folder, FILES, "")
        return all(os.stat(top + path).st_size == f["size"] for path, f in self._files.items())

    def list_files(self, *, with_tk: bool) -> dict[str, Path]:
        top = self.folder / FILES
        return {path: top / path for path in self._select(with_tk)}

    def list_origins(self, *, with_tk: bool) -> list[LibrarySource]:
        origins: list[LibrarySource] = []
        for name in sorted({file["package"] for file in self._select(with_tk).values()}):
            record, texts = self._packages[name], self.folder / LICENCES / name
            if "build" in record:
                cached = {"files": [], "extracted_package_dir": str(texts)}
                origins.append(CondaPackage(self.folder / FILES, {**record, **cached}))
            else:
                origins.append(_Distribution(record["version"], self.folder / FILES, texts))
        return origins

    def list_unshipped_libraries(self, *, with_tk: bool) -> list[str]:
        """Return what its modules link that neither it nor every customer's system has.

        That is `libX11.so.6` for Tk, and all that a pyenv build took from the author's system.
        """
        return [name for name, for_tk in self._unshipped.items() if with_tk or not for_tk]

    def make_isolation_files(self, more_search: Sequence[str]) -> dict[str, bytes]:
        """`more_search` comes first on `sys.path`, as the folder of a script does."""
        archive = [self.stdlib_archive] if self.stdlib_archive in self._files else []
        own = (*archive, self.stdlib, self.extensions)
        lines = [f"../{path}" for path in more_search]
        lines += [path.removeprefix(f"{HOME}/") for path in own]
        text = "".join(f"{line}\n" for line in (*lines, "import site"))
        if self.os == "windows":
            # A file that is named after the DLL serves every program that loads it.
            name = "{}/python{}{}._pth".format(HOME, *self.version)
            text = text.replace("/", "\\")
        else:
            name = f"{self.interpreter}._pth"
        # With no `home` in it, the environment can be moved.
        return {"pyvenv.cfg": b"include-system-site-packages = false\n", name: text.encode()}

    def _select(self, with_tk: bool) -> dict[str, dict[str, Any]]:
        return {path: file for path, file in self._files.items() if with_tk or not file["tk"]}


class _Distribution(LibrarySource):
    """A Python that is not made of conda's packages."""

    def __init__(self, version: str, root: Path, texts: Path) -> None:
        super().__init__("python", version, root)
        self._texts = texts

    def licence(self, libraries: Iterable[Path]) -> Licence:
        return Licence(list_files(self._texts), "Python-2.0")
