"""Work out from a failed app's traceback what its bundle lacks, and say how to add that."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.verify.child import ProcessResult

_MODULE = re.compile(r"No module named '([\w.]+)'")
_METADATA = re.compile(
    r"(?:No package metadata was found for|PackageNotFoundError:|DistributionNotFound: The) "
    r"'?(\w[\w.-]*)(?:$|['<>=~!\[])"
)
_RELATIVE = re.compile(r"(?:No such file or directory: '|NO_SUCHFILE : Load model from )([^':]+)")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_NO_DISPLAY = re.compile(r"no display name|(couldn't|could not) connect to display")
_MAX_LINES, _LONGEST_LINE = 12, 500
#: How a spec says what each of PyInstaller's options does.
_IN_A_SPEC = {
    "hidden-import": 'add "{0}" to hiddenimports',
    "copy-metadata": 'add copy_metadata("{0}"), from PyInstaller.utils.hooks, to datas',
    "collect-data": 'add collect_data_files("{0}"), from PyInstaller.utils.hooks, to datas',
    "collect-all": 'add "{0}": "pyz+py" to module_collection_mode',
    "add-data": 'add ("{0}", "{1}") to datas',
}


class BuiltFrom(NamedTuple):
    """What an app was built from, which decides how the author adds what it lacks."""

    #: `project`, `script`, `spec` or `vendored`. Empty where that is not known.
    kind: str
    #: Where to look for the author's files that the app or its arguments name.
    folders: Sequence[Path]
    portable: bool = False


UNKNOWN_SOURCE = BuiltFrom("", (Path(),))


def explain_smoke_failure(
    program: str, ending: ProcessResult, contents: Path, built_from: BuiltFrom
) -> Finding:
    """Return the finding for a failed smoke test. `contents` is where the app had its files."""
    failed = f"{program} failed its smoke test"
    fix = ending.advice or "try these arguments on the app's source, from an empty folder"
    if any(map(_NO_DISPLAY.search, ending.log[-_MAX_LINES:])):
        fix = "the app needs a display; on a machine without one, put xvfb-run before this command"
    return explain_missing(failed, ending.log, contents, built_from) or diagnose(
        "smoke-failed", f"{failed}: {ending.how}", fix, format_last_lines(ending.log, contents)
    )


def explain_missing(
    failed: str, log: Sequence[str], contents: Path, built_from: BuiltFrom
) -> Finding | None:
    """Return a finding that begins with `failed`, if the log names what the bundle lacks."""
    for line in _list_error_messages(_shorten_paths(log, contents)):
        if missing := _parse_missing(line, built_from.folders):
            code, what, option, *values = missing
            fix, other = _suggest_fixes(built_from, option, values)
            if code == "smoke-file-missing" and "<app>/" not in line:
                fix = f"let the app look beside __file__, not in the current folder, and {fix}"
            if option == "hidden-import" and not other:
                other = "install its package first, if the app also fails when run from source"
            details = format_last_lines(log, contents)
            return diagnose(code, f"{failed}: it lacks {what}", fix, details, other)
    return None


def format_last_lines(log: Sequence[str], contents: Path) -> list[str]:
    return [line[:_LONGEST_LINE] for line in _shorten_paths(log[-_MAX_LINES:], contents)]


def _shorten_paths(log: Sequence[str], contents: Path) -> list[str]:
    # A one-file program has its files in a new folder at every start.
    inside = rf"(?:{_make_path_pattern(str(contents))}|[^\s'\"]*_MEI\w+)[\\/]+"
    return [re.sub(inside, "<app>/", line[: 8 * _LONGEST_LINE]) for line in log]


def _make_path_pattern(path: str) -> str:
    """Match any separator, since an exception's text may double the backslashes."""
    return r"[\\/]+".join(map(re.escape, re.split(r"[\\/]", path)))


def _list_error_messages(lines: Sequence[str]) -> Iterator[str]:
    """Yield the messages of the last exception and its causes. Earlier ones were handled."""
    if not any(line.startswith("Traceback (") for line in lines):
        lines = lines[-3:]
    for number, line in reversed(list(enumerate(lines))):
        if line.startswith("Traceback (") and not lines[number - 1].startswith(_CHAINED):
            return
        if not line.startswith(" "):
            yield line


def _parse_missing(line: str, folders: Sequence[Path]) -> tuple[str, ...] | None:
    """Return the finding's code, what is missing, and PyInstaller's option with its values."""
    if found := _MODULE.search(line):
        return "smoke-module-missing", f"the module {found[1]}", "hidden-import", found[1]
    if found := _METADATA.search(line):
        return "smoke-metadata-missing", f"the metadata of {found[1]}", "copy-metadata", found[1]
    if not re.search(r"(?i)no.?such.?file|not.?found|n.t (exist|find|open)", line):
        return None
    if found := re.search(r"(?<=['\"])<app>/([^'\"]+)|<app>/([^\s'\":,]+)", line) or (
        _RELATIVE.search(line)
    ):
        path = re.sub(r"\\+", "/", found[found.lastindex or 0]).removesuffix(" failed")
        path = posixpath.normpath(path.rstrip("."))
        package, what = path.partition("/")[0], f"the file {path}"
        own = next((top / path for top in folders if os.path.exists(top / path)), None)
        if own and not os.path.isabs(path):
            place = path if own.is_dir() else posixpath.dirname(path) or "."
            return "smoke-file-missing", what, "add-data", path, place
        if "<app>/" in line and "/" in path and package.isidentifier():
            if source := _find_file_for_own_package(path, folders):
                return "smoke-file-missing", what, "add-data", source, posixpath.dirname(path)
            # `--collect-data` leaves out a package's source files.
            option = "collect-all" if path.endswith((".py", ".pyc")) else "collect-data"
            return "smoke-file-missing", what, option, package
    return None


def _find_file_for_own_package(path: str, folders: Sequence[Path]) -> str | None:
    """Return where the author has a file that is missing at `path`, or else a placeholder.

    Return None if `path` does not lead into one of the author's own packages.
    """
    package, _, inner = path.partition("/")
    for top in folders:
        if any(os.path.isfile(top / parent / package / "__init__.py") for parent in ("src", "")):
            found = (place for place in (f"src/{path}", inner) if os.path.isfile(top / place))
            return next(found, f"path/to/{posixpath.basename(path)}")
    return None


def _suggest_fixes(built_from: BuiltFrom, option: str, values: Sequence[str]) -> tuple[str, str]:
    source = built_from.kind
    if source == "vendored":
        return "put it into the folder, with the tool that made that", ""
    value = ":".join(values)
    value = value if re.fullmatch(r"[\w./:-]+", value) else f'"{value}"'
    flag = f"build again with: -- --{option} {value}"
    if source == "project" and option == "add-data":
        path, place = values
        keeps_its_place = place in (path, posixpath.dirname(path) or ".")
        entry = path if keeps_its_place else f"{path}:{place}"
        return f'in pyproject.toml, add "{entry}" to add-data under [tool.ortbundle]', ""
    if built_from.portable:
        # A portable app has whole wheels, so it can only lack what was not declared.
        declare = "add the package that has it to the app's dependencies"
        own = f"if it is the app's own, {flag}" if option == "hidden-import" else ""
        return (
            (f"build again with: --add-data {value}", "")
            if option == "add-data"
            else (declare, own)
        )
    spec = f"in the spec's Analysis, {_IN_A_SPEC[option].format(*values)}"
    if not source:
        return f"for a project or script, {flag}", spec
    return spec if source == "spec" else flag, ""
