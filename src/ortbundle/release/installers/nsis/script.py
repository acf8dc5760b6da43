"""Write what NSIS's scripts include for one app: its texts, its files and its file list."""

import re
from collections.abc import Iterator, Sequence

from ortbundle._app.common import pack, store
from ortbundle._app.common.manifest import Program
from ortbundle.build.project.version_info import make_version_info
from ortbundle.release import windows
from ortbundle.release.installers.base import Payload
from ortbundle.release.tree import Entry

#: The most UTF-16 units in the path of a file, and in that of a folder.
_LONGEST_FILE, _LONGEST_FOLDER = 259, 247
#: A shortcut's comment must be shorter than a path, and a letter may take two units.
_LONGEST_COMMENT, _LONGEST_TEXT, _LONGEST_NAME = 125, 400, 100


class Script:
    def __init__(self, payload: Payload) -> None:
        self._payload, product = payload, payload.product
        #: A later setup finds the installed app by this. It needs no escapes in a script.
        self.id = re.sub(r"[^\w .+-]", "_", product.app_id or product.name)
        self.uninstaller, self.file_list = f"uninstall-{self.id}.exe", f"uninstall-{self.id}.dat"
        self._entries = [entry for entry in payload.entries if entry.path_in_app]
        self._windowed = [program for program in payload.programs if program.windowed]

    def measure_room(self) -> tuple[int, str]:
        """Return how long the path of the app's folder may be, and the entry that limits it."""
        limits = {self.uninstaller: _LONGEST_FILE} | {
            entry.path_in_app: _LONGEST_FOLDER if entry.kind == "folder" else _LONGEST_FILE
            for entry in self._entries
        }
        return min(
            (limit - len(f"/{path}".encode("utf-16-le")) // 2, path)
            for path, limit in limits.items()
        )

    def format_app(self, *, has_icon: bool, signs_plugins: bool) -> str:
        """Return `app.nsh`.

        Free text is never in a `!define`, because NSIS expands a define's value again at each use.
        """
        product = self._payload.product
        name = product.display_name[:_LONGEST_NAME]
        main = (*self._windowed, *self._payload.programs)[0]
        lines = [
            *(f'!define {key} "{value}"' for key, value in self._list_defines(has_icon).items()),
            *(["!addplugindir /x86-unicode plugins"] if signs_plugins else []),
            f"Name {_quote(name)} {_quote(name.replace('&', '&&'))}",
            *self._format_version_info(),
            "!macro SetProductTexts",
            f"  StrCpy $Author {_quote(product.author[:_LONGEST_TEXT])}",
            f"  StrCpy $Description {_quote(product.description[:_LONGEST_TEXT])}",
            f"  StrCpy $MainProgram {_quote(f'{main.name}.exe')}",
            "!macroend",
            "!macro CreateShortcuts",
            *map(self._format_shortcut, self._windowed),
            "!macroend",
        ]
        return "".join(f"{line}\n" for line in lines)

    def format_files(self, sources: dict[str, str]) -> str:
        """Return `files.nsh`. `sources` has a plain path for each file, by its path in the app."""
        files: dict[str, list[str]] = {"": []}
        files |= {entry.path_in_app: [] for entry in self._entries if entry.kind == "folder"}
        for path, source in sorted(sources.items()):
            folder, _, name = path.rpartition("/")
            files[folder].append(f'File {_quote(name, prefix="/oname=")} "{source}"\n')
        return "".join(
            f"SetOutPath {_quote(_to_windows(f'/{folder}'), prefix='$INSTDIR')}\n" + "".join(lines)
            for folder, lines in files.items()
        )

    def format_file_list(self) -> bytes:
        """Return `files.dat`, whose format `common.nsh` describes."""
        files = _list_paths(self._entries, "file")
        lines = [f"P {path}" for path in files if path.lower().endswith(".exe")]
        lines += [f"F {path}" for path in files if not path.lower().endswith(".exe")]
        # A folder comes after those in it, so that it is empty by then.
        lines += [f"D {path}" for path in reversed(_list_paths(self._entries, "folder"))]
        lines += [f"S {self._get_shortcut_name(program)}" for program in self._windowed]
        return "".join(f"{line}\r\n" for line in lines).encode("utf-16-le")

    def _list_defines(self, has_icon: bool) -> dict[str, object]:
        payload = self._payload
        defines: dict[str, object] = {
            "ID": self.id,
            "NAME": payload.product.name,
            "VERSION": payload.version,
            "UNINSTALLER": self.uninstaller,
            "FILE_LIST": self.file_list,
            "SIZE_KIB": sum(entry.size for entry in self._entries) // 1024,
            "LONGEST_FOLDER": self.measure_room()[0],
            "PACK_PLACE": store.PLACE,
        }
        if len(self._windowed) < len(payload.programs):
            defines["HAS_COMMANDS"] = 1
        if has_icon:
            defines |= {"MUI_ICON": "icon.ico", "MUI_UNICON": "icon.ico"}
        if packs := payload.bundle.packs:
            size = max(sum(m.packed or m.size for m in each.members) for each in packs)
            defines["PACK_MEGABYTES"] = f"{-(-size // 10**6):,}"
            defines |= {"PACK_FLAG": pack.FLAG, "PACK_VARIABLE": store.VARIABLE}
        return defines

    def _format_version_info(self) -> Iterator[str]:
        product = self._payload.product
        strings = {
            "CompanyName": product.author[:_LONGEST_TEXT],
            "FileDescription": f"{product.display_name[:_LONGEST_NAME]} Setup",
            "ProductName": product.display_name[:_LONGEST_NAME],
        }
        info = make_version_info(self._payload.version, strings)
        yield f"VIProductVersion {'.'.join(map(str, info.numbers))}"
        for key, text in info.strings.items():
            yield f"VIAddVersionKey {key} {_quote(text, dollars=1)}"

    def _format_shortcut(self, program: Program) -> str:
        link = _quote(self._get_shortcut_name(program), prefix="$SMPROGRAMS\\")
        target = _quote(f"{program.name}.exe", prefix="$INSTDIR\\")
        comment = _quote(self._payload.product.description[:_LONGEST_COMMENT])
        return f'  CreateShortcut {link} {target} "" "" 0 SW_SHOWNORMAL "" {comment}'

    def _get_shortcut_name(self, program: Program) -> str:
        product = self._payload.product
        name = " ".join(re.sub(r'[\\/:*?"<>|]', " ", product.display_name[:_LONGEST_NAME]).split())
        if not name or not windows.is_valid_name(f"{name}.lnk"):
            name = product.name
        return f"{name}.lnk" if program == self._windowed[0] else f"{name} ({program.name}).lnk"


def _list_paths(entries: Sequence[Entry], kind: str) -> list[str]:
    return sorted(_to_windows(entry.path_in_app) for entry in entries if entry.kind == kind)


def _to_windows(path: str) -> str:
    return path.replace("/", "\\")


def _quote(text: str, prefix: str = "", dollars: int = 2) -> str:
    """Return a string of NSIS that has `prefix` as code, and then `text` as text.

    `$$` is not enough for a dollar sign: the preprocessor would still expand what follows it as a
    define or an environment variable. It does not look again at what `${U+24}` gives. A string that
    the setup reads as it runs needs two of those, and one that only the compiler reads needs one.
    """
    # NSIS would take these two and the closing quote for an escaped quote.
    if text.endswith("$\\"):
        text += " "
    escapes = {"$": "${U+24}" * dollars} | {quote: f"$\\{quote}" for quote in "\"'`"}
    return f'"{prefix}{text.translate(str.maketrans(escapes))}"'
