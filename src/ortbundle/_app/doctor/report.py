"""Report on this app and this machine, for `ortbundle.runtime.status()` and for the doctor."""

import os
import platform
from typing import Any

from ortbundle import __version__
from ortbundle._app.boot import libraries, program
from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common import driver, host, process
from ortbundle._app.common.integrity import BadFile
from ortbundle._app.common.problem import Problem
from ortbundle._app.ort import consumers, diagnosis, fallback, trials


def make_report() -> dict[str, Any]:
    packs = libraries.packs
    bundle = packs.predict_libraries() if packs and not packs.app.bad_files else libraries.current
    # The result is not stored in the bundle, as the app may still fetch a missing file.
    bad_files = bundle.check(bundle.manifest.files) | bundle.bad_files if bundle else {}
    providers = _check_providers(bundle.for_onnxruntime) if bundle else {}
    users = _check_consumers(bundle, packs.app if packs else bundle) if bundle else {}
    problem = (
        _find_problem(bundle, bad_files, providers) if bundle else diagnosis.check_machine(None)
    )
    problem = problem or next(filter(None, users.values()), None)
    return {
        "schema": 1,
        "ortbundle": __version__,
        "system": platform.platform(),
        "program": program.get_path(),
        "app": bundle and (bundle.manifest.app or None),
        "bundle": bundle and {"folder": bundle.root, **bundle.manifest.target._asdict()},
        **driver.to_json(driver.query()),
        "providers": [{"title": t, "problem": p and p._asdict()} for t, p in providers.items()],
        "consumers": [{"title": t, "problem": p and p._asdict()} for t, p in users.items()],
        "libraries": _list_libraries(bundle, bad_files),
        "problem": problem and problem._asdict(),
        **({"pack": packs.to_json()} if packs else {}),
    }


def _find_problem(
    bundle: Libraries, bad_files: dict[str, BadFile], providers: dict[str, Problem | None]
) -> Problem | None:
    manifest = bundle.manifest
    # An app with a provider of its own can do without a GPU pack.
    problem = (
        diagnosis.check_files(bundle, bad_files)
        if bad_files or not manifest.other_providers
        else None
    )
    if problem := problem or fallback.first_problem:
        return problem
    if bundle.changes:
        return diagnosis.explain_changed_packages(bundle)
    if manifest.other_providers:
        problems = [*filter(None, providers.values())]
        return trials.choose_problem(problems) if len(problems) == len(providers) else None
    if manifest.target.cuda is None:
        return None
    return diagnosis.check_machine(manifest) or diagnosis.check_supplied_libraries(bundle)


def _check_providers(bundle: Libraries) -> dict[str, Problem | None]:
    """Return the problem of each provider for a GPU, as far as it has been tried."""
    rows = (provider for provider in bundle.manifest.providers if provider.runs_on)
    return {
        row.title: trials.check_without_loading(bundle, row) or bundle.tried_providers.get(row)
        for row in rows
    }


def _check_consumers(bundle: Libraries, app: Libraries) -> dict[str, Problem | None]:
    """Return the problem of each other user of CUDA. Some, such as torch, only a pack lists."""
    rows = (*app.manifest.consumers, *bundle.manifest.consumers)
    return {row.title: consumers.check_without_loading(bundle, row) for row in rows}


def _list_libraries(
    bundle: Libraries | None, bad_files: dict[str, BadFile]
) -> list[dict[str, Any]]:
    """List the bundle's files, then any other CUDA library that is in the process."""
    loaded = host.list_loaded_files()
    rows = []
    for file in bundle.manifest.files if bundle else ():
        name = file.path.rpartition("/")[2]
        copies = [path for path in loaded if os.path.basename(path).lower() == name.lower()]
        bad = bad_files.get(file.path)
        origin = "a stand-in" if file.stand_in else f"{file.wheel} {file.version}"
        rows.append(_make_row(name, origin, copies[0] if copies else None))
        rows[-1]["fault"] = bad and bad.cause
    for path in sorted(
        bad_files.keys() - {f.path for f in bundle.manifest.files} if bundle else ()
    ):
        rows.append(_make_row(path, "the app's own", None) | {"fault": bad_files[path].cause})
    listed = {row["loaded_from"] for row in rows}
    others = process.list_cuda_libraries(bundle.manifest.load_order if bundle else ())
    return rows + [
        _make_row(os.path.basename(path), "", path) for path in others if path not in listed
    ]


def _make_row(name: str, wheel: str, loaded_from: str | None) -> dict[str, Any]:
    return {"name": name, "wheel": wheel.strip(), "loaded_from": loaded_from, "fault": None}


def format_report(report: dict[str, Any]) -> str:
    lines = [
        f"verdict: {_summarize(report)}",
        f"app: {report['app'] or 'version unknown'}",
        f"program: {report['program']} (ortbundle {report['ortbundle']})",
        f"system: {report['system']}",
        f"built for: {_describe_target(report)}",
        *driver.describe_machine(report),
        *(describe_pack(report["pack"]) if "pack" in report else ()),
        *_describe_providers(report),
        *map(_describe_consumer, report["consumers"]),
        *(["libraries:"] if report["libraries"] else ()),
    ]
    for row in report["libraries"]:
        lines.append(
            f"  {row['name']} ({row['wheel'] or 'not in the bundle'}): {_describe_state(row)}"
        )
    lines += describe_problem(report["problem"]) or ["problem: none found"]
    return "\n".join(lines) + "\n"


def describe_problem(problem: dict[str, Any] | None) -> list[str]:
    if problem is None:
        return []
    return [f"problem: {problem['message']} ({problem['code']})", f"fix: {problem['fix']}"]


def describe_pack(pack: dict[str, Any] | None) -> list[str]:
    if pack is None:
        return ["GPU pack: none suits this computer's GPU and driver"]
    state = f"installed in {pack['folder']}" if pack["installed"] else "not installed"
    state = state if pack["set_aside"] is None else f"set aside ({pack['set_aside']})"
    return [f"GPU pack: {pack['title']} ({pack['id']}), {state}"]


def _describe_providers(report: dict[str, Any]) -> list[str]:
    """With only CUDA, the verdict says it all."""
    rows = report["providers"]
    lines = []
    for row in rows if len(rows) > bool(report["bundle"] and report["bundle"]["cuda"]) else ():
        problem = row["problem"] or {"message": "no problem was found", "facts": {}}
        error = problem["facts"].get("error", "")
        lines.append(f"provider {row['title']}: {problem['message']} {error}".strip())
    return lines


def _describe_consumer(row: dict[str, Any]) -> str:
    state = row["problem"]["message"] if row["problem"] else "no problem was found"
    return f"{row['title']} on the GPU: {state}"


def _describe_target(report: dict[str, Any]) -> str:
    if _is_cpu_only(report):
        return "no CUDA"
    bundle, titles = report["bundle"], [row["title"] for row in report["providers"]]
    titles += [f"{row['title']} on CUDA" for row in report["consumers"]]
    if bundle and bundle["cuda"]:
        versions = f"CUDA {bundle['cuda']}, cuDNN {bundle['cudnn']}"
        return ", ".join([versions, *(title for title in titles if title not in versions)])
    return ", ".join([*titles, *["GPU packs"] * ("pack" in report)]) or "other packages"


def _is_cpu_only(report: dict[str, Any]) -> bool:
    """A folder whose packages have changed no longer says what it was built for."""
    has_cuda = report["bundle"] and report["bundle"]["cuda"]
    changed = report["problem"] and report["problem"]["code"] == "packages-changed"
    users = report["providers"] or report["consumers"]
    return not (has_cuda or users or "pack" in report or changed)


def _summarize(report: dict[str, Any]) -> str:
    problem = report["problem"]
    if any(row["fault"] for row in report["libraries"]):
        verdict = "This app is damaged."
    elif _is_cpu_only(report):
        return "This app was built without CUDA, so it needs no NVIDIA driver."
    elif problem:
        verdict = "This app cannot use the GPU."
    else:
        return "Nothing was found that keeps this app from using the GPU."
    return f"{verdict} {problem['message']} ({problem['code']})".replace("\n", " ")


def _describe_state(row: dict[str, Any]) -> str:
    if row["fault"]:
        return f"FAULT: {row['fault']}"
    if row["loaded_from"]:
        return str(row["loaded_from"])
    if "onnxruntime_providers_" in row["name"]:
        return "intact; ONNX Runtime loads it when it is needed"
    return "intact, not loaded"
