"""Where an installed wheel is published, and what the file at that address holds."""

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from distlib.index import DEFAULT_INDEX
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from ortbundle._app.common.download.network import DownloadError, Session
from ortbundle._app.common.download.remote import open_zip
from ortbundle._app.common.download.workers import StopSignal
from ortbundle._app.common.pack import Archive, Member, PackError
from ortbundle.env import installer
from ortbundle.env.environment import Environment
from ortbundle.env.source import (
    MAX_TEXT_BYTES,
    LibrarySource,
    Wheel,
    decode_record_hash,
    parse_record,
    read_small_file,
)

#: The simple API of the Python Package Index.
PUBLIC_INDEX = urljoin(DEFAULT_INDEX, "/simple/")
_MAX_PAGE_BYTES = 16 << 20
# A wheel's URL in a lock file, `direct_url.json` or an installer's report. The groups leave out a
# password and a query.
_WHEEL_URL = re.compile(r"""(https?://)(?:[^\s"'/]*@)?([^\s"'?#]+/([^\s"'?#/]+\.whl))""")
_LOCK_FILES = ("uv.lock", "pylock*.toml", "pdm.lock")
_NO_ADDRESS = "no lock file or installer has a web address for it"


class Published:
    """For each source, the public wheels of its release, or else the reason why there are none.

    Their URLs go into every copy of the app. So only the public index and `allowed_hosts` are used:
    another index may be on an intranet, or have a token in its path.
    """

    def __init__(
        self,
        sources: Iterable[LibrarySource],
        by: Environment,
        project: Path,
        allowed_hosts: Iterable[str] = (),
    ) -> None:
        self._tags = by.target.wheel_tags()
        self._allowed_hosts = {host.lower() for host in allowed_hosts}
        self.archives: dict[LibrarySource, list[Archive]] = {source: [] for source in sources}
        self.causes = dict.fromkeys(self.archives, "it is not from a wheel")
        wheels = [source for source in self.archives if isinstance(source, Wheel)]
        self.causes |= dict.fromkeys(wheels, _NO_ADDRESS)
        places = (project, *project.parents)
        locks = (path for place in places for name in _LOCK_FILES for path in place.glob(name))
        records = (wheel.info / "direct_url.json" for wheel in wheels)
        text = b" ".join(map(read_small_file, (*records, *locks))).decode("latin-1")
        self._search_text(text, wheels)
        if rest := [wheel for wheel in wheels if not self.archives[wheel]]:
            pins = [f"{wheel.name}=={wheel.version}" for wheel in rest]
            try:
                self._search_text(installer.resolve_urls(pins, by, project), rest)
            except installer.InstallerFailed as error:
                output = " ".join(map(str.strip, error.args))
                # Keep the cause for a wheel whose URL was tried, as it is more specific.
                rest = [wheel for wheel in rest if self.causes[wheel] == _NO_ADDRESS]
                self.causes |= dict.fromkeys(rest, f"the installer gives no address: {output}")

    def _search_text(self, text: str, wheels: list[Wheel]) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda wheel: self._find_archives(text, wheel), wheels))

    def _find_archives(self, text: str, wheel: Wheel) -> None:
        known = list(dict.fromkeys(_find_wheel_urls(text, wheel, self._tags)))
        usable = [
            (name, url) for name, url in known if urlsplit(url).hostname in self._allowed_hosts
        ]
        if known and not usable:
            usable = self._ask_public_index(wheel, mirror=urlsplit(known[0][1]).hostname)
        for name, url in usable:
            try:
                self.archives[wheel].append(Archive(name, (url,), _read_members(url)))
            except PackError as error:
                self.causes[wheel] = f"{describe_address(url)}: {error.problem.facts['cause']}"

    def _ask_public_index(self, wheel: Wheel, mirror: str | None) -> list[tuple[str, str]]:
        """Find the wheel at its origin. The build compares each file's hash with it."""
        reason = "the public index does not have it"
        try:
            links = _list_links(f"{PUBLIC_INDEX}{wheel.name}/")
        except DownloadError as failure:
            links, reason = [], f"the public index did not give it ({failure})"
        self.causes[wheel] = (
            f"it is from {mirror}, and {reason}; if the app's users can reach that host and may "
            f"see its addresses, add --gpu-pack-wheel-host {mirror}"
        )
        return list(_find_wheel_urls(" ".join(links), wheel, self._tags))


def describe_address(url: str) -> str:
    """Name a wheel's address for a message. The folders in it may hold a token."""
    return f"{urlsplit(url).netloc} ({unquote(url.rpartition('/')[2])})"


def _list_links(page_url: str) -> list[str]:
    with closing(Session(StopSignal())) as session, session.get(page_url) as response:
        page = session.read(response, _MAX_PAGE_BYTES, wait=True).decode("utf-8", "replace")
    return [urljoin(page_url, link) for link in re.findall(r'href="([^"\[]+)"', page)]


def _find_wheel_urls(text: str, wheel: Wheel, usable: frozenset[Tag]) -> Iterator[tuple[str, str]]:
    """Yield the file's name and the address of each wheel of this release with a `usable` tag."""
    for scheme, rest, name in _WHEEL_URL.findall(text):
        with suppress(ValueError):
            project, version, _, tags = parse_wheel_filename(unquote(name))
            # An address that `urlsplit` refuses is skipped here.
            has_host = urlsplit(scheme + rest).hostname is not None
            is_release = (project, version) == (wheel.name, Version(wheel.version))
            if has_host and is_release and tags & usable:
                yield unquote(name), scheme + rest


def _read_members(url: str) -> tuple[Member, ...]:
    """Read a remote wheel's hashes from its RECORD, which fetches only a few kilobytes."""
    with open_zip(url) as archive:
        entries = {info.filename: info for info in archive.infolist()}
        records = [name for name in entries if re.fullmatch(r"[^/]+\.dist-info/RECORD", name)]
        if len(records) != 1:
            raise ValueError("it has no RECORD")
        text = archive.open(records[0]).read(MAX_TEXT_BYTES).decode("utf-8", "replace")
    rows = (row for row in parse_record(text) if len(row) == 3 and row[0] in entries)
    return tuple(
        Member(
            path, entries[path].file_size, decode_record_hash(digest), entries[path].compress_size
        )
        for path, digest, _ in rows
    )
