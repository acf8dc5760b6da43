"""Choose the files of an installed Python that ship, and the place of each."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ortbundle._app.common.stored import list_folder, stays_inside
from ortbundle.build.collect.portable.python.base import HOME, Places
from ortbundle.build.collect.portable.python.installation import Installation
from ortbundle.catalog import system
from ortbundle.native.binary import Binary, read

#: conda's Python for Windows looks for time zones here, starting from `sys.prefix`.
ZONES = "share/zoneinfo"

_UNUSED_IN_STDLIB = re.compile(
    r"""(.*/)?(__pycache__|tests?|idle_test)
    | site-packages | dist-packages | lib-dynload | config-.* | ensurepip | idlelib | turtledemo
    | venv/scripts | pydoc_data/topics\.py | sitecustomize\.py | EXTERNALLY-MANAGED
    | build-details\.json | _sysconfig_vars_.* | _sysconfigdata_.*_conda.*
    | .*\.(a|bat|exe|orig|pdb|pyc|pyo)""",
    re.VERBOSE,
)
_TK_IN_STDLIB = re.compile(r"tkinter/.*|turtle\.py")
_TEST_MODULE = re.compile(r"_test.*|_ctypes_test|_xxtestfuzz|xx.*")
#: These link readline or gdbm, which are under the GPL, or libxcrypt or libnsl, under the LGPL.
_COPYLEFT_MODULES = ("readline", "_gdbm", "_dbm", "_crypt", "nis")
#: python.org's installer can add the modules of a debug build and of a free-threaded one.
_MODULE_OF_OTHER_BUILD = re.compile(r".*(_d|\.cp\d+t-\w+)\.pyd")
#: The one library of the system that ships, as Python may have been built against a newer one.
_ZLIB = "libz.so.1"
_TCL_FOLDER = re.compile(r"(tcl|tk)\d+(\.\d+)?")
_UNUSED_IN_TCL = re.compile(r"demos|.*\.(c|sh|lib)")
_UNUSED_IN_ZONES = re.compile(r"build|posix|right|leap.*|.*\.(tab|zi)")


@dataclass(frozen=True)
class File:
    source: Path
    #: Whether only Tk needs it.
    tk: bool = False
    binary: Binary | None = None


@dataclass
class Contents:
    #: By path from `_internal`.
    files: dict[str, File] = field(default_factory=dict)
    #: What is linked but neither here nor on every system, and whether only Tk needs it.
    unshipped: dict[str, bool] = field(default_factory=dict)


def choose_contents(python: Installation) -> Contents:
    places, contents = Places(python.os, python.version), Contents()
    for path, file in list_candidates(python).items():
        is_native = path.endswith((".so", ".pyd", ".dll", ".exe")) or path == places.interpreter
        contents.files[path] = File(file.source, file.tk, read(file.source) if is_native else None)
    # A library goes with the first file that links it, so programs come first and Tk comes last.
    roots = sorted(contents.files.items(), key=lambda item: (item[1].tk, item[0].count("/")))
    for path, file in roots:
        # Windows looks beside the program for its DLLs, and beside a module for that one's.
        folder = posixpath.dirname(path) if python.os == "windows" else places.libraries
        _add_libraries(contents, python, file, folder)
    return contents


def list_candidates(python: Installation) -> dict[str, File]:
    """Return all files but the libraries that they link. No file is read."""
    places = Places(python.os, python.version)
    files = {places.interpreter: File(python.interpreter)}
    if python.os == "windows":
        stem = "python{}{}".format(*python.version)
        own = ("pythonw.exe", "python3.dll", f"{stem}.dll", f"{stem}.zip")
        for name in list_folder(python.folder):
            if name in own or system.is_msvc_runtime(name):
                files[f"{HOME}/{name}"] = File(python.folder / name)
    for name in list_folder(python.extensions):
        module = name.partition(".")[0]
        is_left_out = _TEST_MODULE.fullmatch(module) or module in _COPYLEFT_MODULES
        is_module = name.endswith((".so", ".pyd")) and not _MODULE_OF_OTHER_BUILD.fullmatch(name)
        if is_module and not is_left_out:
            source = python.extensions / name
            files[f"{places.extensions}/{name}"] = File(source, module == "_tkinter")
    for path, source in _walk(python.stdlib, _UNUSED_IN_STDLIB):
        files[f"{places.stdlib}/{path}"] = File(source, bool(_TK_IN_STDLIB.fullmatch(path)))
    for path, source in _walk(python.folder / ZONES, _UNUSED_IN_ZONES):
        files[f"{ZONES}/{path}"] = File(source)
    for folder in python.tcl_folders:
        for name in filter(_TCL_FOLDER.fullmatch, list_folder(folder)):
            for path, source in _walk(folder / name, _UNUSED_IN_TCL):
                files[f"{places.tcl}/{name}/{path}"] = File(source, tk=True)
    return files


def _add_libraries(contents: Contents, python: Installation, importer: File, folder: str) -> None:
    """Put into `folder` all that `importer` links, directly or not."""
    for need in importer.binary.needs if importer.binary else ():
        # python-build-standalone links its libpython by a path from the program.
        name = posixpath.basename(need.name)
        # Every wheel and GPU driver would get our libstdc++, and they may need the customer's.
        if system.is_system(name) and name != _ZLIB:
            continue
        source = python.find_library(name) if stays_inside(name) else None
        if source is None:
            if name != _ZLIB:
                contents.unshipped.setdefault(name, importer.tk)
            continue
        name = source.name if python.os == "windows" else name
        if f"{HOME}/{name}" not in contents.files and f"{folder}/{name}" not in contents.files:
            library = contents.files[f"{folder}/{name}"] = File(source, importer.tk, read(source))
            _add_libraries(contents, python, library, folder)


def _walk(top: Path, unused: re.Pattern[str], prefix: str = "") -> Iterator[tuple[str, Path]]:
    """Yield each file with its path from `top`. Links to folders are not followed."""
    for name in list_folder(top):
        source, path = top / name, prefix + name
        if unused.fullmatch(path):
            continue
        if os.path.isfile(source):
            yield path, source
        elif not os.path.islink(source):
            yield from _walk(source, unused, f"{path}/")
