"""The facts about this app on this machine, for its own interface and for bug reports."""

import os
import platform
import sys
from typing import Any

from ortbundle import __version__
from ortbundle.runtime import diagnosis, driver, fallback, host, libraries, process, trials
from ortbundle.runtime.diagnosis import Problem
from ortbundle.runtime.integrity import FileFault
from ortbundle.runtime.libraries import Libraries


def facts() -> dict[str, Any]:
    packs = libraries.packs
    bundle = packs.prospect() if packs and not packs.app.faults else libraries.current
    # Not kept, as the app may yet fetch what it lacks.
    faults = bundle.check(bundle.manifest.files) | bundle.faults if bundle else {}
    providers = _providers(bundle) if bundle else {}
    problem = _problem(bundle, faults, providers) if bundle else diagnosis.of_machine(None)
    return {
        "schema": 1,
        "ortbundle": __version__,
        "system": platform.platform(),
        "program": sys.executable,
        "app": bundle and (bundle.manifest.app or None),
        "bundle": bundle and {"folder": bundle.root, **bundle.manifest.target._asdict()},
        **machine_facts(driver.query()),
        "providers": [{"title": t, "problem": p and p._asdict()} for t, p in providers.items()],
        "libraries": _libraries(bundle, faults),
        "problem": problem and problem._asdict(),
        **({"pack": packs.facts()} if packs else {}),
    }


def machine_facts(found: driver.Driver | None) -> dict[str, Any]:
    return {
        "driver": found and {"version": found.version, "cuda": found.cuda, "error": found.error},
        "gpus": [gpu._asdict() for gpu in found.gpus] if found else [],
    }


def _problem(
    bundle: Libraries, faults: dict[str, FileFault], providers: dict[str, Problem | None]
) -> Problem | None:
    manifest = bundle.manifest
    # An app with a provider of its own can do without a GPU pack.
    problem = diagnosis.of_files(bundle, faults) if faults or not manifest.other_providers else None
    if problem := problem or fallback.told:
        return problem
    if bundle.changes:
        return diagnosis.changed(bundle)
    if manifest.other_providers:
        problems = [*filter(None, providers.values())]
        return trials.most_telling(problems) if len(problems) == len(providers) else None
    if manifest.target.cuda is None:
        return None
    return diagnosis.of_machine(manifest) or diagnosis.of_supplied(bundle)


def _providers(bundle: Libraries) -> dict[str, Problem | None]:
    """Return the problem of each provider for a GPU, as far as it has been tried."""
    rows = (provider for provider in bundle.manifest.providers if provider.runs_on)
    return {row.title: trials.obstacle(bundle, row) or bundle.trials.get(row) for row in rows}


def stale(bundle: Libraries) -> Problem:
    """Say why a bundle that has stepped aside did not get CUDA."""
    return diagnosis.of_files(bundle) or diagnosis.of_machine(None) or diagnosis.changed(bundle)


def _libraries(bundle: Libraries | None, faults: dict[str, FileFault]) -> list[dict[str, Any]]:
    """List the bundle's files, then any other CUDA library that is in the process."""
    loaded = host.loaded_files()
    rows = []
    for file in bundle.manifest.files if bundle else ():
        name = file.path.rpartition("/")[2]
        copies = [path for path in loaded if os.path.basename(path).lower() == name.lower()]
        fault = faults.get(file.path)
        origin = "a stand-in" if file.stand_in else f"{file.wheel} {file.version}"
        rows.append(_row(name, origin, copies[0] if copies else None))
        rows[-1]["fault"] = fault and fault.cause
    for path in sorted(faults.keys() - {f.path for f in bundle.manifest.files} if bundle else ()):
        rows.append(_row(path, "the app's own", None) | {"fault": faults[path].cause})
    listed = {row["loaded_from"] for row in rows}
    others = process.cuda_libraries(bundle.manifest.load_order if bundle else ())
    return rows + [_row(os.path.basename(path), "", path) for path in others if path not in listed]


def _row(name: str, wheel: str, loaded_from: str | None) -> dict[str, Any]:
    return {"name": name, "wheel": wheel.strip(), "loaded_from": loaded_from, "fault": None}


def describe_machine(report: dict[str, Any]) -> list[str]:
    found = report["driver"]
    if found is None:
        return ["driver: none"]
    cuda = f"{found['cuda'] // 1000}.{found['cuda'] % 1000 // 10}"
    lines = [f"driver: {found['version'] or 'version unknown'}, for CUDA up to {cuda}"]
    for index, gpu in enumerate(report["gpus"]):
        lines.append(f"GPU {index}: {gpu['name']}, compute capability {gpu['sm'] / 10}")
    return lines if report["gpus"] else [*lines, "GPU: none"]


def describe(report: dict[str, Any]) -> str:
    lines = [
        f"verdict: {_verdict(report)}",
        f"app: {report['app'] or 'version unknown'}",
        f"program: {report['program']} (ortbundle {report['ortbundle']})",
        f"system: {report['system']}",
        f"built for: {_built_for(report)}",
        *describe_machine(report),
        *(describe_pack(report["pack"]) if "pack" in report else ()),
        *_describe_providers(report),
        "libraries:",
    ]
    for row in report["libraries"]:
        lines.append(f"  {row['name']} ({row['wheel'] or 'not in the bundle'}): {_state(row)}")
    lines += describe_problem(report["problem"]) or ["problem: none found"]
    return "\n".join(lines) + "\n"


def describe_problem(problem: dict[str, Any] | None) -> list[str]:
    if problem is None:
        return []
    return [f"problem: {problem['message']} ({problem['code']})", f"fix: {problem['fix']}"]


def describe_pack(pack: dict[str, Any] | None) -> list[str]:
    if pack is None:
        return ["GPU pack: none serves this computer"]
    state = f"installed in {pack['folder']}" if pack["installed"] else "not installed"
    state = state if pack["set_aside"] is None else f"set aside ({pack['set_aside']})"
    return [f"GPU pack: {pack['title']} ({pack['id']}), {state}"]


def _describe_providers(report: dict[str, Any]) -> list[str]:
    """With only CUDA, the verdict says it all."""
    rows = report["providers"]
    lines = []
    for row in rows if len(rows) > bool(report["bundle"] and report["bundle"]["cuda"]) else ():
        problem = row["problem"] or {"message": "nothing was found against it", "facts": {}}
        error = problem["facts"].get("error", "")
        lines.append(f"provider {row['title']}: {problem['message']} {error}".strip())
    return lines


def _built_for(report: dict[str, Any]) -> str:
    if _is_for_the_cpu(report):
        return "no CUDA"
    bundle, titles = report["bundle"], [row["title"] for row in report["providers"]]
    if bundle and bundle["cuda"]:
        versions = f"CUDA {bundle['cuda']}, cuDNN {bundle['cudnn']}"
        return ", ".join([versions, *(title for title in titles if title not in versions)])
    return ", ".join([*titles, *["GPU packs"] * ("pack" in report)]) or "other packages"


def _is_for_the_cpu(report: dict[str, Any]) -> bool:
    """A folder whose packages have changed no longer says what it was built for."""
    has_cuda = report["bundle"] and report["bundle"]["cuda"]
    changed = report["problem"] and report["problem"]["code"] == "packages-changed"
    return not (has_cuda or report["providers"] or "pack" in report or changed)


def _verdict(report: dict[str, Any]) -> str:
    problem = report["problem"]
    if any(row["fault"] for row in report["libraries"]):
        verdict = "This app is damaged."
    elif _is_for_the_cpu(report):
        return "This app was built without CUDA, so it needs no NVIDIA driver."
    elif problem:
        verdict = "This app cannot use the GPU."
    else:
        return "Nothing was found that keeps this app from using the GPU."
    return f"{verdict} {problem['message']} ({problem['code']})".replace("\n", " ")


def _state(row: dict[str, Any]) -> str:
    if row["fault"]:
        return f"FAULT: {row['fault']}"
    if row["loaded_from"]:
        return str(row["loaded_from"])
    if "onnxruntime_providers_" in row["name"]:
        return "intact; ONNX Runtime loads it when it is needed"
    return "intact, not loaded"
