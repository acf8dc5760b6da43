"""The setting `sign`: the author's command that signs one Windows file.

It may hold a password, so no message here repeats any part of it.
"""

import re

from ortbundle.diagnostics.findings import BadInput

#: These stand for the file to sign, and for a new file where the tool cannot sign in place.
FILE, OUTPUT = "{file}", "{output}"
_EXAMPLE = f"signtool sign /a /fd SHA256 {FILE}"
_TABLE = re.compile(r"\s*\[+[\w. -]+\]+\s*")
_OUR_KEY = re.compile(r"""(?i)(^|[\s.{,"'])sign["']?\s*=""")


def check_words(words: object) -> tuple[str, ...]:
    """Return the command's words. There are none if nothing is to be signed."""
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise BadInput(f"must be a command in quotes, or a list of its words, as in '{_EXAMPLE}'")
    if any(re.search(r"[\0-\x1f]", word) for word in words):
        raise BadInput("has a control character; in TOML, write a path with / or in '...'")
    if words and not any(FILE in word for word in words[1:]):
        raise BadInput(f"must have {FILE} where the file to sign goes, as in '{_EXAMPLE}'")
    return tuple(words)


def may_be_in_last_line(lines: list[str]) -> bool:
    """Say whether the last of these lines of TOML, which is not valid, may belong to `sign`.

    Where its value ends cannot be told, so this holds from its key to the next table.
    """
    marks = (line for line in reversed(lines) if _OUR_KEY.search(line) or _TABLE.fullmatch(line))
    return bool(_OUR_KEY.search(next(marks, "")))
