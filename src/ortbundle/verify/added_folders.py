"""Find the folders that a Windows app's Python code adds to the search, and the DLLs that it loads.

The code is read and not run. A file counts only if it has such a call, and if the strings around
that call spell out each step of the way from the file's own place. `ast` is of no use, as the app's
Python may be newer.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ortbundle.env.source import list_files, read_small_file

_ADDING = (b"add_dll_directory", b"AddDllDirectory", b"SetDllDirectory")
_LOADING = (b"LoadLibrary", b"load_library", b"CDLL(", b"WinDLL(", b"dlopen(")
#: Matches a comment or a string. The group captures only strings that are not in triple quotes.
_TEXT = re.compile(
    rb"""\#[^\n]*|'{3}.*?'{3}|"{3}.*?"{3}|('(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*")""", re.DOTALL
)
_NEXT_STATEMENT = re.compile(rb"\n(?=[\w@])(?!(?:elif|else|except|finally)\b)")
#: Our own start-up code adds only the folders that the manifest names.
_SKIPPED_FOLDERS = frozenset(("ortbundle", "test", "tests"))


class _Source(NamedTuple):
    path: Path
    #: The folder on `sys.path` that it is in.
    top: Path
    code: bytes
    #: In lower case: the parts of the paths in its strings, and the modules that it locates.
    names: frozenset[str]

    def has_call(self, calls: Iterable[bytes]) -> bool:
        return any(call in self.code for call in calls)

    def leads_to(self, folder: Path) -> bool:
        shared = next(parent for parent in self.path.parents if folder.is_relative_to(parent))
        if steps := folder.relative_to(shared).parts:
            return self.names.issuperset(map(str.lower, steps))
        # A package may mean a folder above its file, but not one outside itself.
        return folder == self.path.parent or self.top in folder.parents

    def names_file(self, path: Path) -> bool:
        patterns = (name for name in self.names if name.endswith("dll"))
        name = path.name.lower()
        return path.stem.lower() in self.names or any(fnmatchcase(name, p) for p in patterns)


def find_added_and_loaded(
    dlls: Collection[Path], code_folders: Iterable[Path]
) -> tuple[set[Path], set[Path]]:
    """Return the folders of `dlls` that the code adds, and the `dlls` that it loads by path."""
    folders = {path.parent for path in dlls}
    added: set[Path] = set()
    loaded: set[Path] = set()
    for source in (source for top in code_folders for source in _read_sources_with_calls(top)):
        reached = set(filter(source.leads_to, folders))
        if source.has_call(_ADDING):
            added |= reached
        if source.has_call(_LOADING):
            loaded |= {path for path in dlls if path.parent in reached and source.names_file(path)}
    return added, loaded


def _read_sources_with_calls(top: Path) -> Iterator[_Source]:
    for path in list_files(top):
        is_code = path.suffix in (".py", ".pyw", ".pth")
        if not (is_code and _SKIPPED_FOLDERS.isdisjoint(path.relative_to(top).parts)):
            continue
        text = read_small_file(path)
        if any(call in text for call in (*_ADDING, *_LOADING)):
            code = _select_around_calls(_TEXT.sub(rb"\1", text))
            words = [string[1:-1] for string in _TEXT.findall(code)]
            words += re.findall(rb"\b(\w+)\.__(?:path|file)__", code)
            names = re.split(r"[/\\]", b"/".join(words).decode("utf-8", "replace").lower())
            yield _Source(path, top, code, frozenset(names))


def _select_around_calls(code: bytes) -> bytes:
    """Keep the top-level statements with such a call, their callers, and the definitions they use.

    The rest of an `__init__.py` often names every folder of its package.
    """
    statements = _NEXT_STATEMENT.split(code)
    kept = [text for text in statements if any(call in text for call in (*_ADDING, *_LOADING))]
    callees = {name for text in kept for name in re.findall(rb"\b(?:def|class) (\w+)", text)}
    kept += [text for text in statements if text not in kept and callees & _list_words(text)]
    definitions = {text: _list_defined_names(text) for text in statements}
    for text in kept:
        used = _list_words(text)
        kept += [
            other for other, names in definitions.items() if names & used and other not in kept
        ]
    return b"\n".join(kept)


def _list_defined_names(statement: bytes) -> set[bytes]:
    if match := re.match(rb"(?:def|class) (\w+)", statement):
        return {match[1]}
    return set(re.findall(rb"(?m)^\s*(\w+) *(?::[^=\n]+|\+)?=(?!=)", statement))


def _list_words(statement: bytes) -> set[bytes]:
    return set(re.findall(rb"(?<![\w.])\w+", _TEXT.sub(b"", statement)))
