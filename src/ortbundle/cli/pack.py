"""`ortbundle pack`."""

import argparse
import re
from decimal import Decimal
from pathlib import Path

from ortbundle.cli import console
from ortbundle.pack import DEFAULT_MAX_SIZE, pack
from ortbundle.runtime.text import megabytes
from ortbundle.settings import Settings, flags_in

_ABOUT = """Make archives for download, with a checksum file: zip of a Windows app, and
tar.zst of a Linux one. The same folder gives the same bytes."""
_EXAMPLES = """The paths that were written go to standard output, with the checksum file last. In
SIZE, kB, MB, GB and a bare k, M, G are decimal, and KiB, MiB, GiB are binary.

Every archive holds one folder, named as DIR is, with all files dated 1 January 2000. Another
release of zstandard or zlib may compress differently. A tar.zst keeps links and modes, but no
setuid, setgid or sticky bit; packed on Windows, all its files are executable. In a zip, a link to
a file of the app becomes a copy, and any other is refused. Of the vendored libraries only the
sizes are checked: verify compares their hashes.

examples:
  ortbundle pack dist/app                                # dist/app.tar.zst, or dist/app.zip
  ortbundle pack dist/app -o release/app-1.0.tar.zst --level 12
  ortbundle pack dist/app -o release --max-size 1GB      # release/app.part1of3.tar.zst, ...
"""
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?) ?(?:([kmgt])(i?))?b?")


def run(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    progress = console.Progress()
    packed = pack(
        options.folder,
        options.output,
        max_size=options.max_size,
        level=options.level,
        waive=Settings().updated(flags_in(options), "the command line").waive,
        progress=progress,
    )
    console.report(packed.findings)
    size = megabytes(sum(archive.stat().st_size for archive in packed.archives))
    count = len(packed.archives)
    several = f", in {count} archives that unpack into one folder" if count > 1 else ""
    progress(f"packed {megabytes(packed.unpacked_bytes)} into {size}{several}")
    console.say(*map(str, (*packed.gpu_zips, *packed.archives, packed.checksums)))
    return 0


def _size(text: str) -> int:
    """A bare `G` is the smaller of its two readings, so that the archives fit under either."""
    match = _SIZE.fullmatch(text.lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, as in 500MB or 1.5GiB")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power)


def _parser() -> console.Parser:
    parser = console.Parser("ortbundle pack", _ABOUT, _EXAMPLES)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a folder from build or vendor")
    text = "the archive's name, or a folder for it (default: beside DIR)"
    parser.option("-o --output PATH", text, type=Path)
    text = f"above this, write several archives (default: {DEFAULT_MAX_SIZE >> 20}MiB)"
    parser.option("--max-size SIZE", text, type=_size, default=DEFAULT_MAX_SIZE)
    text = "compression: 1 to 19 for tar.zst (default: 3), 1 to 9 for zip (default: 6)"
    parser.option("--level N", text, type=int)
    parser.repeated("--waive CODE", "accept the findings with this code")
    return parser
