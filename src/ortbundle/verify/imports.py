"""The import check: each program imports what its script would, and calls nothing."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ortbundle._app.common import manifest
from ortbundle._app.common.providers import VARIABLE as GPU
from ortbundle.bundle import carchive
from ortbundle.bundle.model import Bundle
from ortbundle.catalog import system
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary import try_read
from ortbundle.verify import child, copies, tracebacks

_CODE = "import-failed"
_FIX = "try that import in a Python that has the app's dependencies, from an empty folder"


def check_imports(
    bundle: Bundle,
    folders: Sequence[Path],
    timeout: float,
    progress: Callable[[str], None],
    built_from: tracebacks.BuiltFrom = tracebacks.UNKNOWN_SOURCE,
) -> list[Finding]:
    """Run each program's imports, and report those that fail.

    `folders` are on the end user's search path.
    """
    programs = _list_programs(bundle) if bundle.manifest.imports else []
    if not programs:
        return []
    findings: list[Finding] = []
    onefile = carchive.is_onefile(programs[0])
    # Some packages write beside their own files as they are imported, so this runs in a copy.
    with copies.make_scratch_folder(programs[0] if onefile else bundle.top) as scratch:
        moved = copies.copy_app(bundle.top, programs[0] if onefile else None, scratch)
        contents = moved / os.path.relpath(bundle.own_folder, bundle.top)
        built_from = built_from._replace(portable=bundle.is_portable)
        for number, program in enumerate(programs):
            progress(f"checking the imports of {program.name}")
            (home := scratch / f"home-{number}").mkdir()
            # With the GPU off, an app neither asks for a GPU pack nor fetches one.
            variables = child.get_desktop_variables() | {GPU: "off"}
            command = [str(moved / program.name), manifest.IMPORTS]
            run = child.run_probe(command, {}, home, folders, timeout, variables)
            findings += _explain_failures(program.name, run, bundle, contents, built_from)
    return findings


def _list_programs(bundle: Bundle) -> list[Path]:
    """List the programs with ortbundle's runtime hook. Any other would run the app itself."""
    if bundle.is_portable:
        return bundle.list_launchers() if bundle.runs_here else []
    files = [bundle.program] if bundle.program else sorted(bundle.top.iterdir())
    ours = (path for path in files if carchive.is_program(path) and carchive.has_runtime_hook(path))
    # A one-file program that lies in the folder has its own manifest, maybe of an older release.
    own = (path for path in ours if bundle.program or not carchive.is_onefile(path))
    return [path for path in own if (binary := try_read(path)) and binary.runs_here]


def _explain_failures(
    program: str,
    run: child.ProbeResult,
    bundle: Bundle,
    contents: Path,
    built_from: tracebacks.BuiltFrom,
) -> Iterator[Finding]:
    reported = set()
    for failure in run.answer.get("failures", ()):
        lines = [line for line in failure["text"].splitlines() if line.strip()]
        # One fault often fails several imports.
        if lines[-1] in reported:
            continue
        reported.add(lines[-1])
        failed = f"{program} cannot import {_describe_import(failure['target'])}"
        missing = tracebacks.explain_missing(failed, lines, contents, built_from)
        details = tracebacks.format_last_lines(lines, contents)
        finding = (
            replace(missing, code=_CODE) if missing else diagnose(_CODE, failed, _FIX, details)
        )
        if excuse := _why_it_may_be_harmless(failure, missing, lines[-1], bundle):
            finding = replace(finding, severity="warning", message=f"{finding.message} ({excuse})")
        yield finding
    if run.failure:
        step = run.answer["step"]
        what = "its modules" if step == "start" else _describe_import(step)
        message = f"{program} cannot import {what}: {run.failure.partition(', at the step')[0]}"
        yield diagnose(_CODE, message, run.advice or _FIX, run.log)


def _describe_import(target: str) -> str:
    module, _, attribute = target.partition(":")
    return f"{attribute} from {module}" if attribute else module


def _why_it_may_be_harmless(
    failure: dict[str, Any], missing: Finding | None, error: str, bundle: Bundle
) -> str:
    """Return why the customer may not meet this failure, or "" if they would."""
    if missing and missing.code != "smoke-module-missing":
        return ""
    if failure["exited"]:
        return "it exits on purpose, maybe because it was given no arguments"
    if any(f"'{module}'" in error for pack in bundle.packs for module in pack.modules):
        return "only a GPU pack has that module"
    if "CudaUnavailable" in error:
        return "this check turns the GPU off"
    if any(map(system.is_driver, re.findall(r"[\w.+-]+", error))):
        return "this machine has no driver for it"
    if re.search(r"(?i)\bdisplay", error) and not missing and "DISPLAY" not in os.environ:
        return "this machine has no display"
    return "" if failure["required"] else "the app may never get to that import"
