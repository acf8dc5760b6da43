"""Check the models of `--model` and their inputs, as far as that needs no GPU."""

import contextlib
import math
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ortbundle._app.common import onnx
from ortbundle._app.common.left_out import check_model
from ortbundle._app.common.manifest import Manifest
from ortbundle._app.common.probing import MAX_ELEMENTS
from ortbundle._app.common.stored import stays_inside
from ortbundle._app.common.text import join_first_few
from ortbundle.diagnostics.findings import BadInput, Finding, diagnose
from ortbundle.native.binary.onnx import list_external_files
from ortbundle.plan.checks.operators import read_model_operators

#: The fields of onnx.proto that lead to the names of a model's inputs, and of their dimensions.
_INPUT_NAMES, _DIMENSION_NAMES = (7, 11, 1), (7, 11, 2, 1, 2, 1, 2)
#: The start of an `.npy` file of booleans, numbers or strings. Any other kind may hold a pickle.
_PLAIN_ARRAY = re.compile(rb"(?s)\x93NUMPY.{4,6}\{'descr': '[<>|=][biufcSU]\d+'")
_SAVE = "write it with numpy.savez(FILE, NAME=array, ...)"


def parse_inputs(model: Path, files: Sequence[Path], shapes: Sequence[str]) -> dict[str, Any]:
    """Turn `--inputs` and `--shape` into the probe's request, or raise `BadInput`."""
    if len(files) > 1:
        raise BadInput(f"{model} has two --inputs; repeat --model before each")
    inputs, dimensions = _read_names(model, _INPUT_NAMES), _read_names(model, _DIMENSION_NAMES)
    arrays = [name for file in files for name in _list_arrays(file)]
    sizes = dict(map(_parse_shape, shapes))
    for name in (*arrays, *sizes):
        if name in arrays and name in sizes:
            raise BadInput(f"both --inputs and --shape give {name}; keep one")
        is_dimension = name in dimensions and len(sizes.get(name, ())) == 1
        if inputs and name not in inputs and not is_dimension:
            free = (
                f", and free dimensions {join_first_few(dimensions)}"
                if dimensions and sizes
                else ""
            )
            raise BadInput(f"{model} has no input {name}; it has {join_first_few(inputs)}{free}")
    parts = {"arrays": files and str(files[0].absolute()), "shapes": sizes}
    return {key: value for key, value in parts.items() if value}


def _parse_shape(text: str) -> tuple[str, list[int]]:
    match = re.fullmatch(r"(.+)=([0-9]{1,9}(?:[x,][0-9]{1,9}){0,31})", text)
    if match is None:
        raise BadInput(f"--shape takes images=1x3x224x224 or batch=4, for example, not {text!r}")
    shape = [int(size) for size in re.split("[x,]", match[2])]
    if math.prod(shape) > MAX_ELEMENTS:
        raise BadInput(f"--shape {text} has more than {MAX_ELEMENTS:,} elements; use --inputs")
    return match[1], shape


def _list_arrays(path: Path) -> list[str]:
    """Return the names in an `.npz` file, without NumPy, which only the bundle is sure to have."""
    if not path.is_file():
        raise BadInput(f"--inputs {path} is not a file")
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            odd = [name for name in names if not _PLAIN_ARRAY.match(archive.open(name).read(64))]
    except Exception as error:
        # Each of zip's methods of compression has an error of its own.
        raise BadInput(f"{path} cannot be read as an .npz file ({error}); {_SAVE}") from error
    if odd:
        raise BadInput(f"{odd[0]} in {path} is no array of numbers or text; {_SAVE}")
    if not names:
        raise BadInput(f"{path} has no arrays; {_SAVE}")
    return [name.removesuffix(".npy") for name in names]


def _read_names(model: Path, route: tuple[int, ...]) -> list[str]:
    """Return the names at this path of protobuf fields, or none if the model is unreadable."""
    with contextlib.suppress(OSError, onnx.DamagedModel), model.open("rb") as file:
        reader, spans = onnx.Reader(file), [(0, model.stat().st_size)]
        for step in ((number, onnx.BYTES) for number in route[:-1]):
            fields = (field for span in spans for field in reader.fields(*span))
            spans = [(at, at + size) for number, wire, size, at in fields if (number, wire) == step]
        names = (name for span in spans for name in reader.strings(*span, route[-1:]).values())
        return list(dict.fromkeys(names))
    return []


def require_readable(models: Sequence[Path]) -> None:
    """Raise `BadInput` for a file that is no model, or that lacks its weights."""
    read_model_operators([str(model) for model in models])
    for model in models:
        for name in filter(stays_inside, list_external_files(model)):
            if not os.path.isfile(model.parent / name):
                raise BadInput(f"{model} keeps its weights in {name}; put that file beside it")


def check_left_out_libraries(models: Sequence[Path], manifest: Manifest) -> Iterator[Finding]:
    """Report models that need a library that was left out, using the app's own check."""
    for model in models:
        if problem := check_model(str(model), manifest.left_out):
            yield diagnose(
                "model-needs-left-out",
                f"the bundle cannot run {model.name} on the GPU",
                "build or vendor with --model for it too, and exclude nothing that it needs",
                (problem.message,),
            )
