"""Check that a uv project's lock file can be installed on 64-bit Windows.

uv also locks releases that have no wheel for Windows, which happens with NVIDIA's.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from packaging import tags
from packaging.markers import Marker

from ortbundle._app.common.text import first_few, format_version
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.diagnostics.remedies import Installer, Remedy
from ortbundle.env.target import Target
from ortbundle.env.uv_project import UvProject

_PLATFORM = "win_amd64"
_Table = dict[str, Any]


def check_lock_file(installer: Installer, target: Target) -> Iterator[Finding]:
    if not isinstance(installer, UvProject):
        return
    version = target.python
    # `tool.uv.environments` is how a project says that it is not for Windows.
    supported = installer.lock.get("supported-markers") or [""]
    if not any(_applies_on_windows(marker, version) for marker in supported):
        return
    usable = Target("windows", "x86_64", version).wheel_tags()
    marker, python, lines = "sys_platform == 'win32' and platform_machine == 'AMD64'", "", []
    for package in _list_windows_packages(installer, version):
        offered = {tag for wheel in package.get("wheels", ()) for tag in _parse_wheel_tags(wheel)}
        # uv drops the wheels for systems that do not need the package, which may leave none.
        built = offered or "registry" in package.get("source", ())
        if built and "sdist" not in package and usable.isdisjoint(offered):
            lacks = "Windows"
            if any(tag.platform == _PLATFORM for tag in offered):
                lacks = f"Python {format_version(version)} on Windows"
                python = f" and python_version == '{format_version(version)}'"
            lines.append(f"{package['name']} {package.get('version')} has no wheel for {lacks}")
    if lines:
        code, fix = "lock-not-for-windows", Remedy(lock_for=marker + python)
        other = f"if the app is not for Windows, add {code} to the setting waive"
        message = "uv.lock cannot be installed on Windows"
        yield diagnose(code, message, fix, first_few(sorted(lines)), other)


def _list_windows_packages(project: UvProject, python: tuple[int, int]) -> list[_Table]:
    """Return the locked packages that uv would install on Windows."""
    packages: dict[str, list[_Table]] = {}
    for package in project.lock.get("package", ()):
        packages.setdefault(package["name"], []).append(package)
    members = [package for name in project.members for package in packages[name]]
    queue, active_extras = _list_direct_dependencies(members, project)

    reached: dict[tuple[int, str], _Table] = {}
    for edge in queue:
        marker = edge.get("marker", "")
        if not any(_applies_on_windows(marker, python, extra) for extra in active_extras or [""]):
            continue
        for package in _filter_releases(packages.get(edge["name"], []), edge):
            by_extra = {"": package.get("dependencies", [])}
            by_extra |= package.get("optional-dependencies", {})
            for extra in ("", *edge.get("extra", ())):
                if (id(package), extra) not in reached:
                    reached[id(package), extra] = package
                    queue += by_extra.get(extra, ())
    return [package for (_, extra), package in reached.items() if not extra]


def _list_direct_dependencies(
    members: list[_Table], project: UvProject
) -> tuple[list[_Table], list[str]]:
    """Return what the workspace's members need, and their extras and groups that are installed."""
    edges, active_extras = [], []
    for member in members:
        name = member["name"]
        edges += member.get("dependencies", ())
        for kind, key in (("extra", "optional-dependencies"), ("group", "dev-dependencies")):
            for title, listed in member.get(key, {}).items():
                if _is_installed(listed, project):
                    edges += listed
                    # This is uv's name for it in markers, if it conflicts with another.
                    active_extras.append(f"{kind}-{len(name)}-{name}-{title}")
    return edges, active_extras


def _filter_releases(releases: list[_Table], edge: _Table) -> list[_Table]:
    """An edge names a version or a source only if the lock has several releases of the package."""
    keys = [key for key in ("version", "source") if key in edge]
    return [release for release in releases if all(release.get(key) == edge[key] for key in keys)]


def _is_installed(edges: list[_Table], project: UvProject) -> bool:
    always = [edge["name"] for edge in edges if "marker" not in edge]
    installed = {edge["name"] for edge in edges if project.sources.wheel(edge["name"])}
    return bool(installed) and installed.issuperset(always)


def _applies_on_windows(marker: str, python: tuple[int, int], extra: str = "") -> bool:
    variables = Target("windows", "x86_64", python).marker_variables() | {"extra": extra}
    with suppress(ValueError):
        return not marker or Marker(marker).evaluate(variables)
    return False


def _parse_wheel_tags(wheel: _Table) -> frozenset[tags.Tag]:
    name = wheel.get("filename") or wheel.get("path") or wheel.get("url", "")
    with suppress(ValueError):
        return tags.parse_tag("-".join(name.rpartition(".whl")[0].split("-")[-3:]))
    return frozenset()
