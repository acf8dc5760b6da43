"""Take the dependencies of a script that declares none from the environment that runs ortbundle."""

import importlib.util
import json
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ortbundle._app.common import host
from ortbundle._app.common.text import join_first_few
from ortbundle.catalog import providers
from ortbundle.diagnostics.findings import Fault, Finding, diagnose
from ortbundle.env.contents import Contents
from ortbundle.env.index import Sources
from ortbundle.env.python_code import read_imports
from ortbundle.env.source import Wheel
from ortbundle.env.target import Target


class Needed(NamedTuple):
    requirements: list[str]
    #: The release of everything that is installed.
    constraints: tuple[str, ...]
    note: Finding


def find_requirements(
    script: Path, target: Target, tools: Collection[str], *, cuda: bool
) -> Needed:
    """Return the installed distributions that the script imports. uv adds what they require."""
    installed = Sources.running().wheels
    providing = _index_modules(installed)
    needed: set[Wheel] = set()
    unknown = set()
    for name in _list_third_party_imports(script):
        owners = _find_owners(name, providing) or _find_editable(name, installed)
        needed.update(owners)
        if not owners:
            unknown.add(name.partition(".")[0])
    needed = {wheel for wheel in needed if wheel.name not in tools}
    if unknown and ("onnxruntime" in unknown or not needed):
        raise Fault(_report_not_installed(script, sorted(unknown)))

    # ortbundle loads these for the app. Those of NVIDIA differ from one system to the other.
    for wheel in installed:
        is_for_cuda = wheel.is_nvidias and cuda and target.os == host.OS
        if is_for_cuda or providers.find_plug_in(wheel.name):
            needed.add(wheel)

    names = sorted(map(str, needed))
    details = [f"it needs {join_first_few(names, 12)}"] if names else []
    if unknown:
        details.append(f"it also imports {join_first_few(sorted(unknown))}, which is not installed")
    message = f"{script.name} declares no dependencies, so it gets the versions installed here"
    return Needed(
        sorted(map(_pin, needed)),
        tuple(_pin(wheel) for wheel in installed if wheel.name not in tools),
        diagnose("dependencies-adjusted", message, details=details),
    )


def _list_third_party_imports(script: Path) -> set[str]:
    """Return what a script and its own modules import, other than the standard library."""
    folder, queue, foreign = script.parent, [script], set()
    own: dict[str, bool] = {}
    for file in queue:
        package = ".".join(file.relative_to(folder).parts[:-1])
        for name in read_imports(file, package) or ():
            top = name.partition(".")[0]
            if top not in own:
                files = _list_own_files(folder, top)
                own[top] = bool(files)
                queue += files
            if not own[top] and top not in (*sys.stdlib_module_names, "__main__"):
                foreign.add(name)
    return foreign


def _list_own_files(folder: Path, name: str) -> list[Path]:
    """A package counts whole, because its modules may be imported by a computed name."""
    if (module := folder / f"{name}.py").is_file():
        return [module]
    # An installed package wins over a folder without `__init__.py`.
    if (folder / name / "__init__.py").is_file() or not _locate_module(name):
        return sorted((folder / name).rglob("*.py"))
    return []


def _index_modules(wheels: Iterable[Wheel]) -> dict[str, set[Wheel]]:
    """Return the wheels that have each module, or any part of each package."""
    providing: dict[str, set[Wheel]] = {}
    for wheel in wheels:
        for name in Contents(wheel).modules.values():
            while name and wheel not in providing.setdefault(name, set()):
                providing[name].add(wheel)
                name = name.rpartition(".")[0]
    return providing


def _find_owners(name: str, providing: dict[str, set[Wheel]]) -> set[Wheel]:
    """Go by the longest known part of the name, as several wheels share a namespace package."""
    while name and name not in providing:
        name = name.rpartition(".")[0]
    return providing.get(name, set())


def _find_editable(name: str, wheels: Iterable[Wheel]) -> set[Wheel]:
    """The RECORD of an editable install does not list its modules."""
    place = _locate_module(name.partition(".")[0])
    folders = {}
    for wheel in wheels:
        origin = _read_origin(wheel)
        if origin.get("dir_info", {}).get("editable"):
            folders[Path(url2pathname(urlsplit(origin["url"]).path))] = wheel
    return next(({folders[p]} for p in (place.parents if place else ()) if p in folders), set())


def _locate_module(top_level_name: str) -> Path | None:
    with suppress(ImportError, ValueError):
        if (spec := importlib.util.find_spec(top_level_name)) and spec.origin:
            return Path(spec.origin)
    return None


def _pin(wheel: Wheel) -> str:
    origin = _read_origin(wheel)
    url = origin.get("url", "")
    # conda's packages name the folder in which they were built.
    is_gone = url.startswith("file:") and not Path(url2pathname(urlsplit(url).path)).exists()
    if not url or is_gone:
        return f"{wheel.name}=={wheel.version}"
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := origin.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return f"{wheel.name} @ {url}"


def _read_origin(wheel: Wheel) -> dict[str, Any]:
    """Return where a wheel was installed from, unless that was an index."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(wheel.read("direct_url.json")))
    return {}


def _report_not_installed(script: Path, modules: list[str]) -> Finding:
    return diagnose(
        "dependency-unavailable",
        f"{script.name} declares no dependencies, and what it imports is not installed here",
        f"list the packages that it needs in a requirements.txt beside {script.name}",
        [f"not installed: {join_first_few(modules)}"],
        "install ortbundle in the script's own environment, and run it from there, not with uvx",
    )
