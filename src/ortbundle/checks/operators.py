"""Read the operators of the models that a bundle is made for."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortbundle.catalog import operators
from ortbundle.checks.models import models_in
from ortbundle.findings import BadInput, Finding, diagnose
from ortbundle.runtime import onnx
from ortbundle.runtime.text import dotted, listed

_LFS_POINTER = b"version https://git-lfs"


def operators_of(models: Sequence[str]) -> tuple[set[str] | None, list[Finding]]:
    """Return all that the models can run, or None where that may be anything, and why."""
    used: set[str] = set()
    doubts = []
    for path in dict.fromkeys(path for text in models for path in expanded(Path(text))):
        found, doubt = _read(path)
        used |= found
        doubts += [f"{path.name}: {doubt}"] if doubt else []
    if not doubts:
        return used if models else None, []
    note = diagnose(
        "model-not-understood",
        "nothing is left out for the models, as what these need is not known",
        "if you know what they can do without, name that with --exclude",
        tuple(doubts),
    )
    return None, [note]


def not_confirmed(newer_release: str = "") -> Finding:
    """`newer_release` is that of ONNX Runtime, where the table of operators is older."""
    checked = dotted(operators.CHECKED_UP_TO)
    stale = f"the table of operators is that of ONNX Runtime {checked}, not {newer_release}"
    return diagnose(
        "not-confirmed-on-gpu",
        "libraries are left out on request, and only a GPU can confirm that the app does without",
        "on a machine with one, run: ortbundle verify DIR --require compute --model FILE",
        (stale,) if newer_release else (),
    )


def expanded(path: Path) -> Iterator[Path]:
    """A folder stands for the models in it, and the last part of a path may be a pattern."""
    if os.path.isfile(path):
        found = [path]
    elif os.path.isdir(path):
        found = sorted(models_in(path))
    elif "*" in path.name or "?" in path.name:
        found = sorted(filter(os.path.isfile, path.parent.glob(path.name.replace("**", "*"))))
    else:
        problem = "is not a file" if os.path.exists(path) else "does not exist"
        raise BadInput(f"the model {path} {problem}; correct --model or the setting models")
    if not found:
        raise BadInput(f"there is no model at {path}; correct --model or the setting models")
    yield from found


def _read(path: Path) -> tuple[set[str], str]:
    """Return a model's operators, and why they may not be all that it needs."""
    try:
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise BadInput(f"{path} is only a pointer of Git LFS; fetch it with: git lfs pull")
            if onnx.is_ort_format(file):
                return set(), "it is in the .ort format; name the .onnx file that it was made from"
            used, defined = onnx.operators(file)
    except OSError as error:
        raise BadInput(f"the model {path} cannot be read: {error.strerror}") from error
    except onnx.TooLarge as error:
        return set(), str(error)
    except onnx.Damaged as error:
        message = f"{path} is no ONNX model, or is cut off ({error}); export or download it again"
        raise BadInput(message) from error
    unknown = sorted(used - defined - operators.KNOWN)
    return used, f"unknown operator {listed(unknown)}" if unknown else ""
