"""Judge what the programs have reported. A check raises `Failure`, or returns what it has seen."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from proof.machine import Driver
from proof.models import OPERATORS
from proof.report import Failure

#: The libraries that an app must bring. `cudart_hybrid` is the driver's.
_TOOLKIT = re.compile(
    r"(?:lib)?(cudart(?!_hybrid)|cu(?:blas|dnn|fft|file|rand|solver|sparse|tensor)"
    r"|nccl|nv(?:blas|fatbin|infer|jitlink|rtc)|onnxruntime_providers|zlibwapi)",
    re.IGNORECASE,
)
#: Those that the models call.
_CALLED = {"cublas", "cudnn", "cufft"}


def results(models: Mapping[str, Any], device: str) -> str:
    right = {"ran_on": [f"{device}ExecutionProvider"], "agrees": True}
    wrong = {name: models.get(name) for name in OPERATORS if models.get(name) != right}
    # The CPU has no Rfft. To get as far as saying so, ONNX Runtime has to accept the model.
    if device == "CPU" and "NOT_IMPLEMENTED" in str(wrong.get("Rfft")):
        del wrong["Rfft"]
    _refuse(f"not every model ran right on {device}", [f"{k}: {v}" for k, v in wrong.items()])
    return f"{', '.join(name for name in OPERATORS if models[name] == right)} agree with NumPy"


def libraries(loaded: Iterable[str], folder: Path, plan: Sequence[Path]) -> str:
    """Every library of CUDA's, and every one with a name of the plan, must be the plan's file."""
    # One file has many spellings: links on Linux, and on Windows case, 8.3 names and `\\?\`.
    planned = {_identity(path) for path in plan} - {None}
    names = {path.name.lower() for path in plan}
    ours, foreign, others = {}, [], set()
    for path in map(Path, sorted(set(loaded))):
        if _identity(path) in planned:
            ours[_identity(path)] = path.name
        elif _TOOLKIT.match(path.name) or path.name.lower() in names:
            foreign.append(str(path))
        elif _identity(folder) not in map(_identity, path.parents):
            others.add(path.name)
    _refuse("libraries were loaded that are not the plan's", foreign)
    stems = {match[1].lower() for match in map(_TOOLKIT.match, ours.values()) if match}
    _refuse("libraries of the plan were never loaded", sorted(_CALLED - stems))
    drivers = sorted(name for name in others if re.match("(?i)(lib)?(cu|nv)", name))
    return (
        f"{len(ours)} of the plan's {len(planned)} files were loaded; "
        f"from outside, with a name like NVIDIA's: {', '.join(drivers) or 'none'}"
    )


def traced(trace: str) -> list[str]:
    """Return what glibc has loaded by its `LD_DEBUG=libs`, which also has what was closed again."""
    return re.findall(r"calling init: (/.+)", trace)


def doctor(report: Mapping[str, Any], driver: Driver | None) -> str:
    rows = report["libraries"]
    faults = [f"{row['name']}: {row['fault']}" for row in rows if row["fault"]]
    _refuse("the doctor finds fault with the libraries", faults if rows else ["it lists none"])
    problem = report["problem"] and report["problem"]["code"]
    if driver is None and (report["gpus"] or not problem):
        said = f"GPUs {report['gpus']}, problem {problem}"
        raise Failure(f"nvidia-smi lists no GPU or is not on PATH, but the doctor has {said}")
    return f"{len(rows)} libraries; problem: {problem or 'none'}"


def doctor_on_gpu(report: Mapping[str, Any], driver: Driver, *, all_visible: bool) -> str:
    """The doctor has the CUDA version and the GPUs from the driver's API, nvidia-smi from NVML."""
    found = report["driver"] or {"version": "none", "cuda": 0}
    gpus = sorted((gpu["name"], f"{gpu['sm'] // 10}.{gpu['sm'] % 10}") for gpu in report["gpus"])
    some = not all_visible and gpus and set(gpus) <= set(driver.gpus)
    pairs = {
        "driver": (found["version"], driver.version),
        "CUDA": (f"{found['cuda'] // 1000}.{found['cuda'] % 1000 // 10}", driver.cuda),
        "GPUs": (gpus, gpus if some else sorted(driver.gpus)),
        "problem": (report["problem"], None),
    }
    differences = [f"{name}: {a}, not {b}" for name, (a, b) in pairs.items() if a != b]
    _refuse("the doctor differs from nvidia-smi", differences)
    return f"driver {driver.version}, CUDA {driver.cuda}, {len(gpus)} GPUs"


def archives(folder: Path) -> list[Path]:
    """Return the archives that the folder's checksum file lists, if they are as it says."""
    (listing,) = folder.glob("*.sha256")
    rows = (line.split("  ", 1) for line in listing.read_text("utf-8").splitlines())
    sums = {folder / name: digest for digest, name in rows}
    wrong = [path.name for path, digest in sums.items() if _sha256(path) != digest]
    _refuse("the checksum file is wrong", wrong if sums else ["it is empty"])
    return list(sums)


def has_only(folder: Path, expected: Sequence[Path]) -> None:
    found = {path for path in folder.rglob("*") if not path.is_dir()}
    _refuse("files are gone that had to stay", [str(p) for p in expected if p not in found])
    _refuse("files were left behind", sorted(map(str, found.difference(expected))))


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _refuse(cause: str, details: Sequence[str]) -> None:
    if details:
        raise Failure("\n".join((cause, *details)))
