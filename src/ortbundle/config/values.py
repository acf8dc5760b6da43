"""Parse and check the value of one setting, in any of the ways in which people write it.

The message of each `BadInput` continues a sentence that begins with the setting's name.
"""

import difflib
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from ortbundle._app.common.stored import stays_inside
from ortbundle.config import sign_command
from ortbundle.config.gpu_names import parse_driver, parse_gpu
from ortbundle.config.pack_settings import parse_requirements, parse_url
from ortbundle.diagnostics.codes import CODES
from ortbundle.diagnostics.findings import BadInput

FALLBACK_POLICIES = ["warn", "dialog", "error", "silent"]
INSTALL_POLICIES = ["ask", "auto", "manual"]
TARGETS = ["windows", "linux"]
LONGEST_NAME = 255
BACKSLASH_HINT = "in double quotes a backslash starts an escape, so write a path with / or in '...'"
_LONGEST_DISPLAY_NAME = 100
#: conda-forge has no Python for an older one.
_OLDEST_GLIBC = "2.17"
_APP_ID = r"[a-z0-9]([a-z0-9._-]{0,98}[a-z0-9])?"


def parse_value(name: str, value: object, default: object, folder: Path) -> Any:
    """Return the value as `Settings` holds it. Relative paths start from `folder`."""
    match name:
        case "smoke" | "smoke-env":
            return _parse_smoke(name, value)
        case "sign":
            words = _split_words(value, is_secret=True) if isinstance(value, str) else value
            return sign_command.check_words(words)
        case "icon":
            text = _read_string(value)
            return _resolve_path(_check_path(text.strip(" ")), folder) if value else text
        case "display-name":
            return _parse_display_name(_read_string(value))
        case "python":
            return _parse_python(_read_string(value).strip(), folder)
        case "from" | "models":
            return tuple(_resolve_path(text, folder) for text in _read_paths(value))
        case "roots":
            return tuple(_parse_root(text, folder) for text in _read_paths(value))
        case "add-data":
            return tuple(_parse_add_data(text, folder) for text in _read_paths(value))
        case "loads":
            edges = _flatten_loads(value) if isinstance(value, Mapping) else _read_strings(value)
            return tuple(map(_parse_edge, edges))
        case "gpu-pack-url":
            return tuple(map(parse_url, _read_strings(value)))
        case "gpu-pack-extra":
            entries = value if isinstance(value, list | tuple) else [value]
            return tuple(parse_requirements(_read_strings(entry)) for entry in entries)

    # Any other setting is a switch, a word or a list of words, as its default shows.
    if isinstance(default, bool | None):
        if not isinstance(value, bool):
            raise BadInput(f"must be true or false, not {value!r}")
        return value
    check = _WORD_CHECKS.get(name, lambda word: None)
    if isinstance(default, str):
        check(word := _read_string(value).strip().lower())
        return word
    words = _read_words(name, value)
    for word in words:
        check(word)
    return words


def suggest(word: str, choices: list[str]) -> str:
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"


def _read_string(value: object) -> str:
    # A float is refused, as it would turn the driver 576.02 or 535.10 into something else.
    if type(value) not in (str, int):
        raise BadInput(f"must be a string in quotes, not {value!r}")
    return str(value)


def _read_strings(value: object, *other_types: type) -> list[str]:
    """Accept one string or a list of them. Values of `other_types` are converted to strings."""
    items = value if isinstance(value, list | tuple) else [value]
    texts: Any = [
        str(i) if isinstance(i, other_types) and not isinstance(i, bool) else i for i in items
    ]
    if not all(isinstance(text, str) for text in texts):
        raise BadInput(f"must be a list of strings, not {texts if other_types else value!r}")
    return list(texts)


def _read_words(name: str, value: object) -> tuple[str, ...]:
    # No entry of these lists has a comma in it, so "a, b" can only mean two.
    text = ",".join(_read_strings(value, int, float) if name == "gpu" else _read_strings(value))
    if name == "waive":
        text = text.lower().replace("_", "-")
    return tuple(word for word in map(str.strip, text.split(",")) if word)


def _read_paths(value: object) -> Iterator[str]:
    return (_check_entry(text.strip(" ")) for text in _read_strings(value, PurePath))


def _check_entry(text: str) -> str:
    if not text:
        raise BadInput("has an empty entry")
    return _check_path(text)


def _check_path(text: str) -> str:
    if re.search(r"[\0-\x1f]", text):
        raise BadInput(f"has a control character in {text!r}; {BACKSLASH_HINT}")
    return text


def _resolve_path(text: str, folder: Path) -> str:
    return os.path.abspath(folder / os.path.expanduser(text.replace("\\", "/")))


def _parse_display_name(text: str) -> str:
    name = text.strip()
    if re.search(r"[\0-\x1f\x7f-\x9f]", name) or len(name) > _LONGEST_DISPLAY_NAME:
        raise BadInput(f"must be one line of up to {_LONGEST_DISPLAY_NAME} characters")
    return name


def _parse_python(text: str, folder: Path) -> str:
    """Take a version, or else a folder. conda-forge decides on the patch release."""
    if re.fullmatch(r"[\d.]+", text) and text.strip("."):
        if not re.fullmatch(r"3\.\d\d?", text):
            raise BadInput(f"cannot be {text!r}; give a version such as 3.12, or a folder")
        return text
    path = _resolve_path(_check_path(text), folder) if text else ""
    if path and not os.path.isdir(path):
        raise BadInput(f"names {path}, which is not a folder; give one, or a version such as 3.12")
    return path


def _parse_root(text: str, folder: Path) -> str:
    """A root without a separator is a library's name, and not a path."""
    return _resolve_path(text, folder) if "/" in text or "\\" in text else text


def _parse_add_data(text: str, folder: Path) -> str:
    """Take PyInstaller's `SOURCE:DEST`, or a path alone, which keeps its place below `folder`."""
    # Do not split at the colon in `C:\`.
    given = re.fullmatch(r"(?!\w:[\\/][^:;]*$)(.+)[:;](.*)", text)
    source = Path(_resolve_path(given[1].strip() if given else text, folder))
    top = os.path.abspath(folder)
    kept = source.relative_to(top if source.is_relative_to(top) else source.parent)
    place = given[2].strip() if given else str(kept if os.path.isdir(source) else kept.parent)
    place = posixpath.normpath(place.replace("\\", "/"))
    if place != "." and not stays_inside(place):
        raise BadInput(f"has {text!r}, which leads outside the app; write it as in assets:assets")
    return f"{source}:{place}"


def _parse_edge(text: str) -> str:
    edge = _check_entry("=".join(map(str.strip, text.split("=", 1))))
    if not all(edge.partition("=")):
        raise BadInput(f"takes IMPORTER=NAME, as in libmine.so=libcufft.so.11, not {edge!r}")
    return edge


def _flatten_loads(table: Mapping[object, object]) -> Iterator[str]:
    """`loads` may also be a table: each importer with a name or a list of them."""
    queue = [(str(key), value) for key, value in table.items()]
    for importer, names in queue:
        # Without quotes, TOML takes `libmine.so` for a table `libmine` with a key `so`.
        if isinstance(names, Mapping) and len(importer) < LONGEST_NAME:
            queue += [(f"{importer}.{key}", value) for key, value in names.items()]
        else:
            yield from (f"{importer}={name}" for name in _read_strings(names))


def _split_words(text: str, *, is_secret: bool = False) -> list[str]:
    """Split at spaces outside quotes. A backslash is no escape, so Windows paths work too."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        shown = "" if is_secret else f": {text}"
        raise BadInput(f"has a quote that is not closed{shown}") from None


def _parse_smoke(name: str, value: object) -> tuple[str, ...] | None:
    if name == "smoke" and isinstance(value, bool):
        return () if value else None
    words = _read_strings(value)
    if name == "smoke" and isinstance(value, str):
        words = _split_words(value)
    for word in words:
        if "\0" in word or (name == "smoke-env" and not re.match(r"\w+(=|$)", word)):
            hint = "" if name == "smoke" else "; write NAME=VALUE"
            raise BadInput(f"cannot take {word!r}{hint}")
    return tuple(words)


def _check_choice(text: str, choices: list[str]) -> None:
    if text not in choices:
        raise BadInput(f"cannot be {text!r}; {suggest(text, choices)}")


def _check_app_id(text: str) -> None:
    if text and not re.fullmatch(_APP_ID, text):
        raise BadInput(
            f"cannot be {text!r}; use up to 100 ASCII letters and digits, with . - or _ between "
            "them, as in com.example.viewer"
        )


def _check_glibc(text: str) -> None:
    if text and not (re.fullmatch(r"2\.\d\d", text) and text >= _OLDEST_GLIBC):
        raise BadInput(f"cannot be {text!r}; give a version from {_OLDEST_GLIBC} on, as in 2.28")


def _check_extra(text: str) -> None:
    if not re.fullmatch(r"(?ai)[a-z0-9]([\w.-]*[a-z0-9])?", text):
        raise BadInput(f"cannot have {text!r}; give the name of an extra alone, as in gpu")


def _check_host(text: str) -> None:
    if not re.fullmatch(r"[\w.-]+", text):
        # The text is not repeated, as an address may hold a token.
        raise BadInput("takes only a host name, as in mirror.example.org")


def _check_code(text: str) -> None:
    if text not in CODES:
        nearest = difflib.get_close_matches(text, CODES, n=1, cutoff=0)[0]
        raise BadInput(f"has {text!r}, which is not a finding code; did you mean {nearest!r}?")


def _check_parses(text: str, parse: Callable[[str], object]) -> None:
    try:
        if text:
            parse(text)
    except BadInput as error:
        raise BadInput(f"is wrong: {error}") from error


#: The check of a setting's word, or of each word in its list.
_WORD_CHECKS: dict[str, Callable[[str], None]] = {
    "app-id": _check_app_id,
    "extras": _check_extra,
    "glibc": _check_glibc,
    "gpu": lambda text: _check_parses(text, parse_gpu),
    "gpu-pack-install": lambda text: _check_choice(text, INSTALL_POLICIES),
    "gpu-pack-wheel-host": _check_host,
    "min-driver": lambda text: _check_parses(text, parse_driver),
    "on-cpu-fallback": lambda text: _check_choice(text, FALLBACK_POLICIES),
    "target": lambda text: _check_choice(text, TARGETS) if text else None,
    "waive": _check_code,
}
