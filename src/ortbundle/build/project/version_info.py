"""What the version resource of a Windows program says. Explorer and Task Manager show it."""

import re

from packaging.version import Version

from ortbundle.build.project.product import to_one_line
from ortbundle.build.project.project import Program, Project
from ortbundle.native.binary.pe_resources import VersionInfo

_PRERELEASE = 0x2


def describe_program(program: Program, project: Project | None) -> VersionInfo:
    """A script has no project, so it has no version either."""
    strings = {
        "FileDescription": (project and project.description) or program.name,
        "InternalName": program.name,
        "OriginalFilename": f"{program.name}.exe",
        "ProductName": project.name if project else program.name,
    }
    if project:
        strings["CompanyName"] = project.author
    return make_version_info(project.version if project else None, strings)


def make_version_info(version: Version | None, strings: dict[str, str]) -> VersionInfo:
    """Add the version to `strings`, and leave out those that are empty."""
    release = version.release if version else ()
    numbers = tuple(min(number, 0xFFFF) for number in (*release, 0, 0, 0, 0)[:4])
    if version:
        strings = strings | {"FileVersion": str(version), "ProductVersion": str(version)}
    # PyInstaller miscounts a character that takes two UTF-16 units, which corrupts what follows.
    texts = {key: to_one_line(re.sub("[^ -\uffff]", " ", text)) for key, text in strings.items()}
    flags = _PRERELEASE if version and version.is_prerelease else 0
    return VersionInfo(numbers, flags, {key: texts[key] for key in sorted(texts) if texts[key]})
