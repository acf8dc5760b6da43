"""Make the files of a Python for Linux work from any path, and name none of this machine."""

import ast
import os
import posixpath
import re
from typing import Any

from elftools.common.exceptions import ELFError

from ortbundle._app.common.stored import DAMAGED
from ortbundle.build.collect.portable.python import elf_editor
from ortbundle.build.collect.portable.python.base import Places
from ortbundle.build.collect.portable.python.contents import ZONES, Contents, File
from ortbundle.build.collect.portable.python.installation import Installation
from ortbundle.diagnostics.findings import BadInput
from ortbundle.native.binary import Binary

#: What stands for the install folder. Only root could create it, so nobody can plant files there.
NOWHERE = "/nonexistent"

#: The paths in conda's libraries that must be the customer's, by library and by how they end.
#: OpenSSL's configuration is not among them, as Red Hat's has settings that only their build knows.
_SYSTEM_PATHS = (
    # Debian, SUSE and Arch have a file here for each authority, named by its hash.
    ("libcrypto", b"/ssl/certs", b"/etc/ssl/certs"),
    # Fedora and RHEL have them all in one file.
    ("libcrypto", b"/ssl/cert.pem", b"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"),
    ("libtinfo", b"/share/terminfo", b"/etc/terminfo:/lib/terminfo:/usr/share/terminfo"),
)
#: conda's ncurses looks for `xterm` in the folder `78`, and every distribution has it in `x`.
_TERMINFO_FORMATS = (b"%s/./%02x/%s\0", b"%s/./%c/%s\0\0\0")
_SYSTEM_ZONES = "/usr/share/zoneinfo:/usr/lib/zoneinfo:/usr/share/lib/zoneinfo:/etc/zoneinfo"
_SYSCONFIG_DATA = """\
# How this Python was built. Its paths follow the folder that it is in now.
import os
import sys

build_time_vars = {{
{entries}}}
for name, value in build_time_vars.items():
    if isinstance(value, str):
        build_time_vars[name] = value.replace({nowhere!r}, sys.base_prefix)
zones = os.path.join(os.path.dirname(sys.base_prefix), {zones!r})
build_time_vars["TZPATH"] = {system_zones!r} + ("" if ":" in zones else ":" + zones)
"""


class Relocator:
    def __init__(self, python: Installation, contents: Contents) -> None:
        self._python, self._contents = python, contents
        self._places = Places(python.os, python.version)
        self._variables = {
            path: _read_build_variables(file)
            for path, file in contents.files.items()
            if path.startswith(f"{self._places.stdlib}/_sysconfigdata_")
        }
        prefixes = {str(variables["prefix"]) for variables in self._variables.values()}
        #: Where it was installed, which is not where it is now if it has been moved.
        self._prefixes = sorted(prefixes - {NOWHERE, "/", ""})

    def relocate(self, path: str, data: bytes) -> bytes:
        """Return what ships as `path`, whose source holds `data`."""
        if path in self._variables:
            return self._write_build_variables(self._variables[path])
        binary = self._contents.files[path].binary
        if binary is None or binary.os != "linux":
            return data
        try:
            data = elf_editor.strip(data)
            data = elf_editor.set_search_path(data, self._choose_search_path(path, binary))
        except elf_editor.NoRoom as error:
            raise _make_immovable_error(binary) from error
        except ELFError as error:
            raise BadInput(f"{binary.path} is damaged; install that Python again") from error
        data = _use_system_paths(posixpath.basename(path), data)
        for prefix in self._prefixes:
            data = _mask_prefix(data, prefix)
        return data

    def _choose_search_path(self, path: str, binary: Binary) -> str:
        """Return the way to Python's own libraries, or nothing for a file that needs none."""
        needs_them = self._links_own_library(binary)
        if path == self._places.interpreter:
            # Wheels inherit the program's RPATH too, so it has one only if a file relies on that.
            others = (file.binary for file in self._contents.files.values() if file.binary)
            needs_them |= any(self._links_own_library(b) for b in others if not _has_search_path(b))
            if needs_them and not _has_search_path(binary):
                raise _make_immovable_error(binary)
        if not needs_them:
            return ""
        way = posixpath.relpath(f"/{self._places.libraries}", posixpath.dirname(f"/{path}"))
        return f"$ORIGIN/{way}".removesuffix("/.")

    def _links_own_library(self, binary: Binary) -> bool:
        names = (posixpath.basename(need.name) for need in binary.needs)
        return any(f"{self._places.libraries}/{name}" in self._contents.files for name in names)

    def _write_build_variables(self, variables: dict[str, Any]) -> bytes:
        sources = (str(variables.get(name, "")) for name in ("abs_srcdir", "abs_builddir"))
        folders = sorted(filter(posixpath.isabs, {*sources, *self._prefixes}), key=len)[::-1]
        entries = ""
        for name, value in sorted({**variables, "BINDIR": NOWHERE}.items()):
            for folder in folders if isinstance(value, str) else ():
                value = value.replace(folder, NOWHERE)
            entries += f"    {name!a}: {value!a},\n"
        text = _SYSCONFIG_DATA.format(
            entries=entries, nowhere=NOWHERE, zones=ZONES, system_zones=_SYSTEM_ZONES
        )
        return text.encode()


def _has_search_path(binary: Binary) -> bool:
    return bool(binary.rpath or binary.runpath) or any("/" in need.name for need in binary.needs)


def _make_immovable_error(binary: Binary) -> BadInput:
    return BadInput(
        f"{binary.path} has no RPATH that could lead to its libraries once it is moved; "
        "give --python a version, as in 3.12, to use conda-forge's Python"
    )


def _read_build_variables(file: File) -> dict[str, Any]:
    try:
        for statement in ast.parse(file.source.read_bytes()).body:
            if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Dict):
                return {"prefix": "", **ast.literal_eval(statement.value)}
        raise ValueError(file.source)
    except (SyntaxError, *DAMAGED) as error:
        raise BadInput(f"{file.source} is damaged; install that Python again") from error


def _use_system_paths(name: str, data: bytes) -> bytes:
    """conda leaves 255 bytes for its install folder, so a path of the system fits in its place."""
    for library, ending, path in _SYSTEM_PATHS:
        if name.startswith(library):
            room = rb"\0{%d}" % (len(path) + 1)
            if match := re.search(re.escape(ending) + room, data):
                start = data.rindex(b"\0", 0, match.start()) + 1
                data = data[:start] + path.ljust(match.end() - start, b"\0") + data[match.end() :]
    return data.replace(*_TERMINFO_FORMATS) if name.startswith("libtinfo") else data


def _mask_prefix(data: bytes, prefix: str) -> bytes:
    """Overwrite all but the last name of `prefix`.

    The linker stores a string inside another that ends with it, so the `3.12.1` that ends pyenv's
    prefix is also Python's version.
    """
    parent, _, name = os.fsencode(prefix).rpartition(b"/")
    mask = NOWHERE.encode().ljust(len(parent), b"/")[: len(parent)]
    return data.replace(parent + b"/" + name, mask + b"/" + name)
