"""The menu entries of an app's windowed programs and their icon, by freedesktop.org's rules."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from ortbundle._app.common.manifest import Product
from ortbundle.build.project.icon import make_square, read_picture
from ortbundle.build.write.licences import make_unique_name

#: Desktops scale this size of the default theme to any that they need.
_ICON_SIDE = 256


def make_desktop_files(
    product: Product, identity: str, commands: Mapping[str, str], icon: Path | None
) -> dict[str, bytes]:
    """Return the files by their paths below `/usr/share`.

    `commands` has the installed path of each windowed program, and `identity` names the files.
    """
    files: dict[str, bytes] = {}
    stems: list[str] = []
    for number, (program, command) in enumerate(commands.items()):
        stems.append(make_unique_name(f"{identity}-{program}" if number else identity, stems))
        name = product.display_name + (f" ({program})" if len(commands) > 1 else "")
        entry = _format_entry(name, product.description, command, identity if icon else "")
        files[f"applications/{stems[-1]}.desktop"] = entry.encode()
    if commands and icon:
        png = io.BytesIO()
        make_square(read_picture(icon), _ICON_SIDE).save(png, "PNG")
        files[f"icons/hicolor/{_ICON_SIDE}x{_ICON_SIDE}/apps/{identity}.png"] = png.getvalue()
    return files


def _format_entry(name: str, comment: str, command: str, icon: str) -> str:
    keys = {
        "Type": "Application",
        "Name": name,
        "Comment": comment if comment.lower() != name.lower() else "",
        "Exec": _quote_command(command),
        "Icon": icon,
        "Terminal": "false",
        "Categories": "Utility;",
    }
    values = {key: text.replace("\\", "\\\\") for key, text in keys.items() if text}
    return "[Desktop Entry]\n" + "".join(f"{key}={text}\n" for key, text in values.items())


def _quote_command(path: str) -> str:
    """These rules differ from the shell's: only double quotes count, and `%` starts a code."""
    if re.fullmatch(r"[\w/.+-]+", path, re.ASCII):
        return path
    escaped = re.sub(r'["`$\\]', r"\\\g<0>", path).replace("%", "%%")
    return f'"{escaped}"'
