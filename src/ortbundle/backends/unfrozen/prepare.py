"""Plan for this environment, and write the few small files that the runtime needs beside it."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ortbundle.backends.unfrozen import cache
from ortbundle.checks.operators import expanded
from ortbundle.findings import Fault, Finding
from ortbundle.install import filesystem
from ortbundle.install.copying import Hashes, transfer
from ortbundle.install.lock import exclusive
from ortbundle.install.metadata import check_records, metadata
from ortbundle.install.staging import replacing
from ortbundle.parallel import map_files
from ortbundle.plan import Plan, PlannedFile, make_plan
from ortbundle.plan.layouts import RunLayout
from ortbundle.plan.layouts.base import alias_libraries
from ortbundle.runtime.content import Content
from ortbundle.runtime.manifest import NAME
from ortbundle.settings import Settings
from ortbundle.sources.environment import Environment

_START = Path(__file__).with_name("start.py")
_SITECUSTOMIZE = b"import _ortbundle_start\n\n_ortbundle_start.in_program()\n"


def prepare(
    folder: Path, settings: Settings, waiting: Callable[[str], None], *, hashed: bool
) -> list[Finding]:
    """Return the warnings, or raise `Fault`. Only the app's doctor needs the files `hashed`."""
    plan = _plan(Environment.running(), settings)
    hashes = dict(zip(plan.files, map_files(_hash if hashed else _size, plan.files), strict=True))
    places = {file.path: file.source for file in plan.files}
    files = {file.path: file.stand_in for file in plan.stand_ins}
    files |= alias_libraries(plan)
    files |= {NAME: metadata(plan, hashes)[NAME], "sitecustomize.py": _SITECUSTOMIZE}
    files["_ortbundle_start.py"] = _START.read_bytes()
    links = {link.path: places.get(link.target, folder / link.target) for link in plan.links}

    # Each file is swapped in whole, as an earlier run may be starting a worker.
    with exclusive(folder, waiting):
        for path, content in (files | links).items():
            with replacing(folder / path) as new:
                if isinstance(content, Path):
                    filesystem.link(new, content)
                else:
                    filesystem.write(new, content)
        inputs = (*sys.path, *settings.from_, *_models(settings), *settings.roots, _START)
        sources = (*places.values(), *(source.parent for source in places.values()))
        stamps = cache.stamps((*inputs, *sources, *(folder / path for path in (*files, *links))))
        with replacing(folder / cache.SOURCES) as new:
            new.write_text(json.dumps({"places": places, "stamps": stamps}, default=str))
    findings = plan.judge(*plan.findings, *(check_records(plan, hashes) if hashed else ()))
    return [finding for finding in findings if finding.severity == "warning"]


def _plan(environment: Environment, settings: Settings) -> Plan:
    """Only a freezer learns what the app imports, so every installed package counts as imported."""
    if settings.gpu_pack:
        settings = replace(settings.for_one_pack(), gpu_pack=False)
    files = (file for wheel in environment.sources.wheels for file in wheel.libraries)
    installed = {str(file.relative): file.path for file in files if file.path.is_file()}
    try:
        return make_plan(environment, settings, RunLayout(installed))
    except Fault as fault:
        # The fault may be that of a package which the app never imports. If it does import it, a
        # stand-in would keep the package from the real library.
        plan = make_plan(environment, replace(settings, stand_ins=False), RunLayout())
        return plan.judged(*(replace(finding, severity="warning") for finding in fault.findings))


def _models(settings: Settings) -> Iterator[str | Path]:
    """Yield each model that decides what is left out, and each folder where another may appear."""
    for path in map(Path, settings.models if settings.cuda else ()):
        yield from expanded(path)
        yield from (folder for folder, _, _ in os.walk(path)) if path.exists() else [path.parent]


def _hash(file: PlannedFile) -> Hashes:
    return transfer(file.source, None)


def _size(file: PlannedFile) -> Hashes:
    return Hashes(Content(file.size, ""), "")
