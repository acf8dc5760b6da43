"""Install chosen wheels with uv, and remove all that depends on this machine or on chance."""

import csv
import io
import os
import posixpath
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import NamedTuple

import tomlkit

from ortbundle._app.common import host
from ortbundle._app.common.stored import stays_inside
from ortbundle._app.common.text import join_first_few
from ortbundle.env.contents import MACHINE_SPECIFIC, format_record_hash, remove_addresses
from ortbundle.env.index import Sources
from ortbundle.env.installer import UV_GLIBC_MINORS, format_uv_target
from ortbundle.env.resolving.packages import Package
from ortbundle.env.resolving.site import Entry, Scheme, Site
from ortbundle.env.resolving.uv import run_uv
from ortbundle.env.source import Wheel
from ortbundle.env.target import Target

#: The way from `site-packages` to each scheme's folder in an ordinary Python, as a RECORD has it.
_FROM_SITE = {
    "linux": {"site": "", "scripts": "../../../bin/", "data": "../../../"},
    "windows": {"site": "", "scripts": "../../Scripts/", "data": "../../"},
}
#: uv replaces a script's `#!python` with one line, or with three if the path is long or has spaces.
_SHEBANG = re.compile(rb"#!/bin/sh\r?\n'''exec' .*\n' '''|#![^\r\n]*")


class CompiledHere(Exception):
    """The arguments name the packages whose sources did not turn out to be pure Python."""


class _File(NamedTuple):
    scheme: Scheme
    place: str
    #: The hash as a RECORD has it. Some wheels leave it out.
    digest: str


@dataclass(frozen=True)
class Installation:
    target: Target
    #: The folder whose uv settings apply, and the variables that add to them.
    folder: Path
    variables: Mapping[str, str]
    scratch: Path
    #: The app's direct dependencies, which win where two wheels have the same file.
    preferred: Collection[str]

    def install(self, packages: Sequence[Package], prefix: Path) -> Site:
        folders = self._run_uv(packages, prefix)
        wheels = sorted(Sources([prefix / folders["site"]]).wheels, key=lambda wheel: wheel.name)
        built = {package.name for package in packages if not package.wheels}
        if compiled := [str(w) for w in wheels if w.name in built and not _is_pure(w)]:
            raise CompiledHere(*compiled)

        files = {wheel: list(_list_shipped(wheel, folders)) for wheel in wheels}
        owners, lost = self._resolve_overlaps(files)
        site = Site(prefix, folders, [], _describe_overlaps(lost))
        for package in packages:
            won = [f for (w, _), files in lost.items() if w.name == package.name for f in files]
            if won:
                self._install_again(package, set(won), site)

        for wheel in wheels:
            files[wheel] = [_normalise(file, site) for file in files[wheel]]
        for wheel in wheels:
            self._rewrite_record(wheel, files[wheel], site)
        for (scheme, place), wheel in sorted(owners.items(), key=lambda item: item[0]):
            size = os.stat(f"{prefix}/{folders[scheme]}/{place}").st_size
            site.entries.append(Entry(scheme, place, wheel.info.name, size))
        return site

    def _run_uv(self, packages: Sequence[Package], prefix: Path) -> dict[str, str]:
        """Install, and return the folder of each scheme. uv lays them out for this machine."""
        folders = {"site": "Lib/site-packages", "scripts": "Scripts", "data": "."}
        if host.OS != "windows":
            python = f"python{sys.version_info[0]}.{sys.version_info[1]}"
            folders = {"site": f"lib/{python}/site-packages", "scripts": "bin", "data": "."}
        (prefix / folders["site"]).mkdir(parents=True)
        if sys.platlibdir == "lib64":
            # Fedora's Python would put the compiled packages there.
            (prefix / "lib64").symlink_to("lib")
        lock = self.scratch / "pylock.chosen.toml"
        tables = [package.table for package in packages]
        document = {"lock-version": "1.0", "created-by": "ortbundle", "packages": tables}
        lock.write_text(tomlkit.dumps(document), "utf-8")
        # The wheels are chosen already, and uv does not know every version of glibc.
        target = replace(self.target, glibc=(2, UV_GLIBC_MINORS[-1]))
        run_uv(
            *("pip", "install", "--quiet", "--requirements", lock, "--prefix", prefix),
            *("--python", sys.executable, *format_uv_target(target)),
            *("--link-mode=hardlink", "--no-compile-bytecode"),
            folder=self.folder,
            variables=self.variables,
        )
        return folders

    def _resolve_overlaps(
        self, files: dict[Wheel, list[_File]]
    ) -> tuple[dict[tuple[Scheme, str], Wheel], dict[tuple[Wheel, Wheel], list[_File]]]:
        """Return each place's wheel, and the differing files of each winner over each loser.

        After a direct dependency comes the larger wheel, which is likely to be the fuller build.
        """

        def rank(wheel: Wheel) -> tuple[bool, int]:
            sizes = (int(row[-1]) for row in wheel.record() if _counts_for_size(row))
            return wheel.name not in self.preferred, -sum(sizes)

        first: dict[tuple[Scheme, str], tuple[Wheel, _File]] = {}
        lost = defaultdict(list)
        for wheel in sorted(files, key=rank):
            for file in files[wheel]:
                winner, kept = first.setdefault((file.scheme, file.place), (wheel, file))
                if winner != wheel and (kept != file or not file.digest):
                    lost[winner, wheel].append(kept)
        return {key: wheel for key, (wheel, _) in first.items()}, lost

    def _install_again(self, package: Package, files: set[_File], site: Site) -> None:
        """uv installs wheels at the same time, so it is chance whose copy of a file remains."""
        alone = site.prefix / ".alone"
        self._run_uv([package], alone)
        for file in files:
            path = Path(site.folders[file.scheme], file.place)
            (site.prefix / path).unlink()
            (alone / path).rename(site.prefix / path)
        shutil.rmtree(alone)

    def _rewrite_record(self, wheel: Wheel, files: list[_File], site: Site) -> None:
        """List only what ships, by the paths that it would have in a Python of the target."""
        rows = []
        for scheme, place, digest in files:
            size = os.stat(f"{site.prefix}/{site.folders[scheme]}/{place}").st_size
            is_record = place == f"{wheel.info.name}/RECORD"
            path = _FROM_SITE[self.target.os][scheme] + place
            rows.append((path, "", "") if is_record else (path, digest, str(size)))
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(sorted(rows))
        _replace_content(wheel.info / "RECORD", text.getvalue().encode("utf-8"))


def _is_pure(wheel: Wheel) -> bool:
    tags = re.findall(r"^Tag: *(\S+)", wheel.read("WHEEL"), re.MULTILINE)
    return all(tag.endswith("-any") for tag in tags) and not wheel.libraries


def _counts_for_size(row: list[str]) -> bool:
    """The size of what the installer writes depends on paths of this machine."""
    return row[-1].isdecimal() and stays_inside(row[0]) and not MACHINE_SPECIFIC.fullmatch(row[0])


def _list_shipped(wheel: Wheel, folders: dict[str, str]) -> Iterator[_File]:
    points = PathDistribution(wheel.info).entry_points
    programs = {point.name for point in points if point.group in ("console_scripts", "gui_scripts")}
    site, scripts = f"{folders['site']}/", f"{folders['scripts']}/"
    rows = {row[0].replace("\\", "/"): row[1] for row in wheel.record() if len(row) == 3}
    for recorded, digest in rows.items():
        path = posixpath.normpath(site + recorded)
        if MACHINE_SPECIFIC.fullmatch(recorded) or path.startswith("../"):
            continue
        if path.startswith(site):
            yield _File("site", path.removeprefix(site), digest)
        elif path.startswith(scripts):
            if (name := path.removeprefix(scripts)).removesuffix(".exe") not in programs:
                yield _File("scripts", name, digest)
        # This is the folder of the scheme for headers.
        elif not path.startswith("include/site/"):
            yield _File("data", path, digest)


def _normalise(file: _File, site: Site) -> _File:
    """Take this machine's paths and tokens out of a file, and return it with its new hash.

    Modules are hashed too. Bytecode is cached by the RECORD, and a wheel's own may be wrong.
    """
    is_metadata = file.place.endswith(".dist-info/METADATA")
    if not (is_metadata or file.scheme == "scripts" or file.place.endswith(".py")):
        return file
    path = site.prefix / site.folders[file.scheme] / file.place
    content = installed = path.read_bytes()
    if is_metadata:
        content = remove_addresses(installed)
    elif file.scheme == "scripts":
        content = _restore_shebang(installed)
    if content != installed:
        _replace_content(path, content)
    return file._replace(digest=format_record_hash(content))


def _restore_shebang(script: bytes) -> bytes:
    """Give a script the `#!python` that it has in its wheel, in place of our interpreter's path."""
    shebang = _SHEBANG.match(script)
    if shebang and os.fsencode(os.path.dirname(sys.executable)) in shebang[0]:
        return b"#!python" + script[shebang.end() :]
    return script


def _replace_content(path: Path, content: bytes) -> None:
    """The file may be a hard link into uv's cache, so it is never written in place."""
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(content)
    path.chmod(mode)


def _describe_overlaps(lost: dict[tuple[Wheel, Wheel], list[_File]]) -> list[str]:
    return [
        f"{winner} wins over {loser}: {join_first_few(sorted(file.place for file in files), 3)}"
        for (winner, loser), files in lost.items()
    ]
