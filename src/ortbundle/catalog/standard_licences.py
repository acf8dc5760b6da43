"""Standard licences whose texts we supply, and the libraries inside wheels that need them.

PySide6 comes with no licence text, and PyQt6's Qt with the LGPL alone, which is only a supplement
to the GPL. The files in `licence_texts` are verbatim copies. ICU's is that of release 73.
"""

import re
from pathlib import Path
from typing import NamedTuple

#: From the head of distlib's `PC/launcher.c`.
LAUNCHER_NOTICE = Path(__file__).with_name("licence_texts") / "distlib-launcher.txt"


class StandardLicence(NamedTuple):
    name: str
    #: Matches a package's declaration, as an SPDX expression or in words, if that needs this text.
    declared: str
    #: Matches the text itself, and not a notice that refers to it.
    heading: bytes

    @property
    def path(self) -> Path:
        return Path(__file__).with_name("licence_texts") / f"{self.name}.txt"


_VERSION = r"[- ,]*(?:v|version )?"
STANDARD_LICENCES = (
    StandardLicence("Apache-2.0", r"\bApache\b(?![- ]*1)", rb"CONDITIONS FOR USE, REPRODUCTION"),
    StandardLicence("GPL-2.0", rf"\bGPL{_VERSION}2", rb"GNU GENERAL PUBLIC LICENSE\s+Version 2"),
    StandardLicence("GPL-3.0", rf"\bL?GPL{_VERSION}3", rb"GNU GENERAL PUBLIC LICENSE\s+Version 3"),
    StandardLicence("ICU", r"\bICU\b", rb"ICU 1\.8\.1"),
    StandardLicence(
        "LGPL-2.1", rf"\bLGPL{_VERSION}2", rb"LESSER GENERAL PUBLIC LICENSE\s+Version 2"
    ),
    StandardLicence(
        "LGPL-3.0", rf"\bLGPL{_VERSION}3", rb"LESSER GENERAL PUBLIC LICENSE\s+Version 3"
    ),
    StandardLicence("MPL-2.0", rf"\bMPL{_VERSION}2", rb"1\.1\. \W*Contributor\W*\s+means"),
)
#: Terms that do not ask for their text to go with a copy. `blessing` is SQLite's.
_WITHOUT_CONDITIONS = re.compile(
    r"blessing|(The )?Unlicense|CC0(-1\.0)?|0BSD|MIT-0|(LicenseRef-)?Public[- ]Domain",
    re.IGNORECASE,
)


class Bundled(NamedTuple):
    """Another project's library that comes inside wheels."""

    name: str
    #: Matches the path of its main library in a wheel. A group is its version.
    path: re.Pattern[str]
    expression: str
    #: Matches the names of the wheels that have the same version as the library.
    versioned_like: str = ""


_IN_QT = r"Py(?:Side|Qt)\d/(?:.*/)?"
BUNDLED = (
    Bundled(
        "Qt",
        re.compile(r".*Qt\dCore(?:-\w+)?\.(?:dll|so(?:\.(\d+\.\d+\.\d+)|\.\d)?)"),
        "LGPL-3.0-only OR GPL-2.0-only OR GPL-3.0-only",
        r"pyside\d(-essentials)?|pyqt\d-qt\d",
    ),
    Bundled("ICU", re.compile(rf"{_IN_QT}libicuuc\.so\.(\d+)"), "Unicode-DFS-2016 AND ICU"),
    # Other wheels' builds of FFmpeg may be under the GPL, and those come with their own texts.
    Bundled("FFmpeg", re.compile(rf"{_IN_QT}(?:lib)?avutil[-.].*"), "LGPL-2.1-or-later"),
)


def needs_text(declared: str) -> bool:
    return _WITHOUT_CONDITIONS.fullmatch(declared.strip()) is None


def find_missing_texts(declared: str, texts: list[bytes]) -> list[StandardLicence]:
    """Return the standard licences that a package declares and has no copy of among its `texts`."""
    needed = (row for row in STANDARD_LICENCES if re.search(row.declared, declared, re.IGNORECASE))
    return [row for row in needed if not any(re.search(row.heading, text) for text in texts)]
