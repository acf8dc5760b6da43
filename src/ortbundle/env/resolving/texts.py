"""Read the files in which a script states its needs, however an editor or a shell saved them."""

import codecs
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ortbundle._app.common.stored import read_bytes
from ortbundle.diagnostics.findings import BadInput

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_BYTES = 64 << 20
_INLINE_METADATA = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*)# ///[ \t]*$", re.MULTILINE)
_INCLUDE = re.compile(r"(?:-r\s*|--requirement[\s=]+)(.+)")


def read_text(path: Path) -> str:
    """PowerShell's `>` writes UTF-16, and Notepad may begin UTF-8 with a byte order mark."""
    try:
        content = read_bytes(path, _MAX_BYTES)
    except (OSError, ValueError) as error:
        raise BadInput(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    is_utf_16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf_16 else "utf-8-sig", "replace").replace("\r\n", "\n")


def parse_toml(text: str, what: object) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{what} is not valid TOML: {error}") from None


def read_inline_metadata(script: Path) -> dict[str, Any] | None:
    """Return a script's `# /// script` block, or None if it has none."""
    text = read_text(script)
    if match := _INLINE_METADATA.search(text):
        lines = (line[2:] for line in match[1].split("\n"))
        return parse_toml("\n".join(lines), f"the inline metadata of {script}")
    if re.search(r"^# /// script[ \t]*$", text, re.MULTILINE):
        raise BadInput(
            f"the inline metadata of {script} is not closed; begin each of its lines with '# ', "
            "and end it with the line '# ///'"
        )
    return None


def read_requirement_lines(files: Iterable[Path]) -> list[str]:
    """Return the lines of requirements files, and of those that they include with `-r`."""
    queue, lines = [file.resolve() for file in files], []
    # A file that is missing is left for uv to report.
    for file in filter(Path.is_file, queue):
        text = re.sub(r"(^|\s)#.*", "", read_text(file), flags=re.MULTILINE).replace("\\\n", " ")
        for line in filter(None, map(str.strip, text.split("\n"))):
            if not (include := _INCLUDE.fullmatch(line)):
                lines.append(line)
            elif (included := (file.parent / include[1]).resolve()) not in queue:
                queue.append(included)
    return lines


def get_table(document: object, *keys: str) -> dict[str, Any]:
    """Return a nested table, or an empty one. uv itself reports a value of the wrong type."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def get_list(table: dict[str, Any], key: str) -> list[Any]:
    value = table.get(key, [])
    return value if isinstance(value, list) else [value]
