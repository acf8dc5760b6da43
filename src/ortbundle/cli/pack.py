"""`ortbundle pack`."""

import argparse
import functools
import re
from decimal import Decimal
from pathlib import Path

from ortbundle._app.common.text import format_megabytes
from ortbundle.cli import console
from ortbundle.config.settings import Settings, read_flags
from ortbundle.diagnostics.findings import BadInput
from ortbundle.release import DEFAULT_MAX_SIZE, make_installer, make_release

_ABOUT = """Make a zip of a Windows app or a tar.zst of a Linux app, with a checksum file. The same
folder gives the same bytes. With --installer, make a setup.exe or a .deb instead."""
_EXAMPLES = """The paths that were written go to standard output. The last is the checksum file,
which lists all the others, including the zips of hosted GPU packs. In SIZE, the units kB, MB, GB,
k, M and G are decimal, and KiB, MiB and GiB are binary.

--level takes 1 to 19 for a tar.zst (default: 3, or 9 for an app with GPU packs). It takes 1 to 9
for a zip (default: 6) and for a .deb (default: 1). For a setup, only level 9 differs from the
default: the result is smaller, and takes much longer to make.

Every archive holds one folder with DIR's name, and all its files are dated 1 January 2000. Another
release of zstandard or zlib may compress differently. A tar.zst keeps links and modes, but no
setuid, setgid or sticky bit; if it is made on Windows, all its files are executable. In a zip, a
link to a file of the app becomes a copy, and any other link is refused. pack checks only the sizes
of the vendored libraries; verify compares their hashes.

A file that the build did not write stops the command, unless --accept names it. Python's caches
and the files of file managers are left out. If archives of another version have the same names,
they are moved to the folder earlier/VERSION beside the new ones.

The signing command comes from --sign, or else from the setting sign of the project in the current
folder. Write --sign= to sign nothing. The command runs on copies, so DIR stays as it is. It runs
without a shell, but ${NAME} is replaced by that environment variable. If your tool cannot sign in
place, put {output} where it takes the name of the new file.

examples:
  ortbundle pack dist/app                                # dist/app.tar.zst, or dist/app.zip
  ortbundle pack dist/app -o release/app-1.0.tar.zst --level 12
  ortbundle pack dist/app -o release --max-size 1GB      # release/app.part1of3.tar.zst, ...
  ortbundle pack dist/app --installer -o release         # release/app_1.0_amd64.deb
  ortbundle pack dist/app-windows --installer --sign "signtool sign /a /fd SHA256 {file}"
"""
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?) ?(?:([kmgt])(i?))?b?")


def run(argv: list[str]) -> int:
    options = _make_parser().parse_args(argv)
    progress = console.Progress()
    if options.installer and options.max_size is not None:
        raise BadInput("--max-size is for archives; an installer is always one file")
    max_size = DEFAULT_MAX_SIZE if options.max_size is None else options.max_size
    make_archives = functools.partial(make_release, max_size=max_size)
    flags = Settings().updated(read_flags(options), "the command line")
    release = (make_installer if options.installer else make_archives)(
        options.folder,
        options.output,
        level=options.level,
        waive=flags.waive,
        accept=options.accept or (),
        sign=None if options.sign is None else flags.sign,
        progress=progress,
    )
    console.report(release.findings)
    size = format_megabytes(sum(archive.stat().st_size for archive in release.archives))
    count = len(release.archives)
    several = f", in {count} archives that unpack into one folder" if count > 1 else ""
    progress(f"packed {format_megabytes(release.unpacked_bytes)} into {size}{several}")
    console.say(*map(str, (*release.hosted_zips, *release.archives, release.checksums)))
    return 0


def _parse_size(text: str) -> int:
    """Read a bare `G` as decimal, the smaller meaning, so that the archives fit either way."""
    match = _SIZE.fullmatch(text.lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, as in 500MB or 1.5GiB")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power)


def _make_parser() -> console.Parser:
    parser = console.Parser("ortbundle pack", _ABOUT, _EXAMPLES)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a folder from build or vendor")
    parser.flag(
        "--installer", "write NAME-VERSION-setup.exe or NAME_VERSION_ARCH.deb, not archives"
    )
    text = "the archive's name, or a folder for it (default: beside DIR)"
    parser.option("-o --output PATH", text, type=Path)
    text = f"above this, write several archives (default: {DEFAULT_MAX_SIZE >> 20}MiB)"
    parser.option("--max-size SIZE", text, type=_parse_size)
    parser.option("--level N", "how hard to compress; see below for the ranges", type=int)
    text = "release this file or folder of DIR, although no build made it"
    parser.repeated("--accept PATH", text, type=Path)
    text = "sign a Windows app's programs and its setup; {file} in COMMAND stands for each file"
    parser.option("--sign COMMAND", text)
    parser.repeated("--waive CODE", "accept the findings with this code")
    return parser
