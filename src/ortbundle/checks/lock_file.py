"""Can a uv project's lock file install on Windows? uv locks releases that have no wheel for it.

That happens with NVIDIA's. The question is asked for 64-bit Windows and the running Python.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from packaging import tags
from packaging.markers import Marker

from ortbundle.findings import Finding, diagnose
from ortbundle.remedies import Installer, Remedy
from ortbundle.runtime.text import dotted, first_few
from ortbundle.sources.uv_project import UvProject

_PLATFORM = "win_amd64"
_WINDOWS = {
    "os_name": "nt",
    "sys_platform": "win32",
    "platform_system": "Windows",
    "platform_machine": "AMD64",
}
_Table = dict[str, Any]


def check_lock_file(installer: Installer) -> Iterator[Finding]:
    if not isinstance(installer, UvProject):
        return
    # `tool.uv.environments` is how a project says that it is not for Windows.
    if not any(map(_holds, installer.lock.get("supported-markers") or [""])):
        return
    version, platforms = sys.version_info[:2], [_PLATFORM]
    usable = {*tags.cpython_tags(version, platforms=platforms)}
    usable |= {*tags.compatible_tags(version, platforms=platforms)}
    marker, python, lines = "sys_platform == 'win32' and platform_machine == 'AMD64'", "", []
    for package in _needed_on_windows(installer):
        offered = {tag for wheel in package.get("wheels", ()) for tag in _tags(wheel)}
        # uv drops the wheels for systems that do not need the package, which may leave none.
        built = offered or "registry" in package.get("source", ())
        if built and "sdist" not in package and usable.isdisjoint(offered):
            lacks = "Windows"
            if any(tag.platform == _PLATFORM for tag in offered):
                lacks = f"Python {dotted(version)} on Windows"
                python = f" and python_version == '{dotted(version)}'"
            lines.append(f"{package['name']} {package.get('version')} has no wheel for {lacks}")
    if lines:
        code, fix = "lock-not-for-windows", Remedy(lock_for=marker + python)
        other = f"if the app is not for Windows, add {code} to the setting waive"
        message = "uv.lock cannot be installed on Windows"
        yield diagnose(code, message, fix, first_few(sorted(lines)), other)


def _needed_on_windows(project: UvProject) -> list[_Table]:
    """Follow the edges that hold there, from the members and their extras and groups in use."""
    packages: dict[str, list[_Table]] = {}
    for package in project.lock.get("package", ()):
        packages.setdefault(package["name"], []).append(package)
    edges, chosen = [], [""]
    for member in (package for name in project.members for package in packages[name]):
        name = member["name"]
        edges += member.get("dependencies", ())
        for kind, key in (("extra", "optional-dependencies"), ("group", "dev-dependencies")):
            for title, listed in member.get(key, {}).items():
                if _in_use(listed, project):
                    edges += listed
                    # So uv names it in markers, where it conflicts with another.
                    chosen.append(f"{kind}-{len(name)}-{name}-{title}")
    reached: dict[tuple[int, str], _Table] = {}
    for edge in edges:
        holds = any(_holds(edge.get("marker", ""), extra) for extra in chosen[1:] or chosen)
        for package in packages.get(edge["name"], ()) if holds else ():
            # An edge has these where the lock has several releases of the package.
            if all(edge[key] == package.get(key) for key in ("version", "source") if key in edge):
                lists = {"": package.get("dependencies", [])}
                lists |= package.get("optional-dependencies", {})
                for extra in ("", *edge.get("extra", ())):
                    if (id(package), extra) not in reached:
                        reached[id(package), extra] = package
                        edges += lists.get(extra, ())
    return [package for (_, extra), package in reached.items() if not extra]


def _in_use(edges: list[_Table], project: UvProject) -> bool:
    always = [edge["name"] for edge in edges if "marker" not in edge]
    installed = {edge["name"] for edge in edges if project.sources.wheel(edge["name"])}
    return bool(installed) and installed.issuperset(always)


def _holds(marker: str, extra: str = "") -> bool:
    with suppress(ValueError):
        return not marker or Marker(marker).evaluate({**_WINDOWS, "extra": extra})
    return False


def _tags(wheel: _Table) -> frozenset[tags.Tag]:
    name = wheel.get("filename") or wheel.get("path") or wheel.get("url", "")
    with suppress(ValueError):
        return tags.parse_tag("-".join(name.rpartition(".whl")[0].split("-")[-3:]))
    return frozenset()
