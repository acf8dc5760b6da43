"""Describe an app for its installers: what `[project]` and the settings say of it."""

import re
from pathlib import Path

from ortbundle._app.common.manifest import Product
from ortbundle.build.project.credits import Credits
from ortbundle.build.project.icon import read_picture
from ortbundle.build.project.project import Project
from ortbundle.config.settings import Settings, read_toml

#: Each start of the app parses these texts, and NSIS holds 1,023 characters in a string.
_LONGEST_TEXT = 500
_ICON = "ortbundle-icon"
#: Control characters, lone surrogates, and the two code points that are never characters.
_NOT_TEXT = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def describe_product(project: Project | None, settings: Settings) -> Product:
    """For a script or a spec there is no `project`, and the nearest `[project]` table is read."""
    if project is None:
        product = _read_stated_product(settings.pyproject)
    else:
        credits = project.credits._asdict()
        product = Product(project.name, str(project.version), project.description, **credits)
    product = product._replace(display_name=settings.display_name, app_id=settings.app_id)
    return Product(*map(to_one_line, product))._replace(icon=_get_icon_path(settings.icon))


def to_one_line(text: str) -> str:
    return " ".join(_NOT_TEXT.sub(" ", text).split())[:_LONGEST_TEXT].rstrip()


def _read_stated_product(pyproject: str) -> Product:
    """No wheel is built for a script or a spec, so the `dynamic` fields stay empty."""
    table = read_toml(Path(pyproject)).get("project") if pyproject else None
    if not isinstance(table, dict):
        return Product()
    texts = {key: table.get(key) for key in ("name", "version", "description")}
    stated = {key: text for key, text in texts.items() if isinstance(text, str)}
    return Product(**stated, **Credits.from_table(table)._asdict())


def _get_icon_path(source: str) -> str:
    """Return the icon's place in the contents folder, or nothing if none ships."""
    suffix = Path(source).suffix.lower()
    # PyInstaller can also take the icon of another program, which must not ship for that.
    if not source or suffix == ".exe":
        return ""
    # An icon that no installer could use should stop the build, and not the release.
    read_picture(Path(source))
    return _ICON + (suffix if suffix[1:].isalnum() else "")
