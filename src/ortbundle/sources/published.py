"""Where an installed wheel is published, and what the file at that address holds."""

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from ortbundle.gpu_pack.installer.remote import open_zip
from ortbundle.gpu_pack.model import Archive, Member, PackError
from ortbundle.sources import installer
from ortbundle.sources.environment import Environment
from ortbundle.sources.source import (
    MAX_TEXT_BYTES,
    LibrarySource,
    Wheel,
    read_text,
    record_rows,
    recorded_sha256,
)

# In a lock file, `direct_url.json` or an installer's report. A password or a query is left behind.
_ADDRESS = re.compile(r"""(https?://)(?:[^\s"'/]*@)?([^\s"'?#]+/([^\s"'?#/]+\.whl))""")
_LOCK_FILES = ("uv.lock", "pylock*.toml", "pdm.lock")
_NO_ADDRESS = "no lock file or installer has a web address for it"


class Published:
    """For each source, the wheels of its release that anyone can fetch, or else why it has none."""

    def __init__(self, sources: Iterable[LibrarySource], by: Environment, project: Path) -> None:
        self.archives: dict[LibrarySource, list[Archive]] = {source: [] for source in sources}
        self.causes = dict.fromkeys(self.archives, "it is not from a wheel")
        wheels = [source for source in self.archives if isinstance(source, Wheel)]
        self.causes |= dict.fromkeys(wheels, _NO_ADDRESS)
        places = (project, *project.parents)
        locks = (path for place in places for name in _LOCK_FILES for path in place.glob(name))
        records = (wheel.info / "direct_url.json" for wheel in wheels)
        self._look_in(b" ".join(map(read_text, (*records, *locks))).decode("latin-1"), wheels)
        if rest := [wheel for wheel in wheels if not self.archives[wheel]]:
            pins = [f"{wheel.name}=={wheel.version}" for wheel in rest]
            try:
                self._look_in(installer.report(pins, by, project), rest)
            except installer.InstallerFailed as error:
                said = " ".join(map(str.strip, error.args))
                # An address that was tried tells more.
                rest = [wheel for wheel in rest if self.causes[wheel] == _NO_ADDRESS]
                self.causes |= dict.fromkeys(rest, f"the installer gives no address: {said}")

    def _look_in(self, text: str, wheels: list[Wheel]) -> None:
        def look(wheel: Wheel) -> None:
            for name, url in dict.fromkeys(_addresses(text, wheel)):
                try:
                    self.archives[wheel].append(Archive(name, (url,), _members(url)))
                except PackError as error:
                    self.causes[wheel] = f"{url}: {error.problem.facts['cause']}"

        with ThreadPoolExecutor() as pool:
            list(pool.map(look, wheels))


def _addresses(text: str, wheel: Wheel) -> Iterator[tuple[str, str]]:
    """Yield the file's name and the address of each wheel of this release for this Python."""
    ours = frozenset(sys_tags())
    for scheme, rest, name in _ADDRESS.findall(text):
        with suppress(ValueError):
            project, version, _, tags = parse_wheel_filename(unquote(name))
            if (project, version) == (wheel.name, Version(wheel.version)) and tags & ours:
                yield unquote(name), scheme + rest


def _members(url: str) -> tuple[Member, ...]:
    """The hashes are those of its RECORD, so that only a few kilobytes of it are fetched."""
    with open_zip(url) as archive:
        entries = {info.filename: info for info in archive.infolist()}
        records = [name for name in entries if re.fullmatch(r"[^/]+\.dist-info/RECORD", name)]
        if len(records) != 1:
            raise ValueError("it has no RECORD")
        text = archive.open(records[0]).read(MAX_TEXT_BYTES).decode("utf-8", "replace")
    rows = (row for row in record_rows(text) if len(row) == 3 and row[0] in entries)
    return tuple(
        Member(path, entries[path].file_size, recorded_sha256(digest), entries[path].compress_size)
        for path, digest, _ in rows
    )
