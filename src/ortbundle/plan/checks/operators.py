"""Read the operators of the models that a bundle is made for."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortbundle._app.common import onnx
from ortbundle._app.common.text import format_version, join_first_few
from ortbundle.catalog import operators
from ortbundle.diagnostics.findings import BadInput, Finding, diagnose
from ortbundle.plan.checks.models import find_models

_LFS_POINTER = b"version https://git-lfs"


def read_model_operators(models: Sequence[str]) -> tuple[set[str] | None, list[Finding]]:
    """Return the operators that the models use, or None and a note if they are not all known."""
    used: set[str] = set()
    reasons = []
    for path in dict.fromkeys(path for text in models for path in expand_model_path(Path(text))):
        found, reason = _read_model(path)
        used |= found
        if reason:
            reasons.append(f"{path.name}: {reason}")
    if not reasons:
        return used if models else None, []
    note = diagnose(
        "model-not-understood",
        "no library is left out, because it is not known what these models need",
        "if you know what they can do without, name that with --exclude",
        tuple(reasons),
    )
    return None, [note]


def report_unconfirmed_trimming(newer_release: str = "") -> Finding:
    """Say that trimming needs a test on a GPU.

    `newer_release` is the ONNX Runtime release in use, if it is newer than the table of operators.
    """
    checked = format_version(operators.CHECKED_UP_TO)
    stale = f"the table of operators is that of ONNX Runtime {checked}, not {newer_release}"
    return diagnose(
        "not-confirmed-on-gpu",
        "libraries are left out on request, and only a GPU can confirm that the app does without",
        "on a machine with one, run: ortbundle verify DIR --require compute --model FILE",
        (stale,) if newer_release else (),
    )


def expand_model_path(path: Path) -> Iterator[Path]:
    """Yield the models at `path`: a file, a folder, or a pattern in its last part."""
    if os.path.isfile(path):
        found = [path]
    elif os.path.isdir(path):
        found = sorted(find_models(path))
    elif "*" in path.name or "?" in path.name:
        found = sorted(filter(os.path.isfile, path.parent.glob(path.name.replace("**", "*"))))
    else:
        problem = "is not a file" if os.path.exists(path) else "does not exist"
        raise BadInput(f"the model {path} {problem}; correct --model or the setting models")
    if not found:
        raise BadInput(f"there is no model at {path}; correct --model or the setting models")
    yield from found


def _read_model(path: Path) -> tuple[set[str], str]:
    """Return a model's operators, and why they may not be all that it needs."""
    try:
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise BadInput(f"{path} is only a pointer of Git LFS; fetch it with: git lfs pull")
            if onnx.is_ort_format(file):
                return set(), "it is in the .ort format; name the .onnx file that it was made from"
            used, defined = onnx.read_operators(file)
    except OSError as error:
        raise BadInput(f"the model {path} cannot be read: {error.strerror}") from error
    except onnx.ModelTooLarge as error:
        return set(), str(error)
    except onnx.DamagedModel as error:
        message = f"{path} is no ONNX model, or is cut off ({error}); export or download it again"
        raise BadInput(message) from error
    unknown = sorted(used - defined - operators.KNOWN)
    return used, f"unknown operator {join_first_few(unknown)}" if unknown else ""
