"""Check whether a model needs a library that the build left out.

The app asks this before a session gets CUDA. The build and `verify` ask it too, so all three agree.
"""

import os
from collections.abc import Sequence

from ortbundle._app.common import onnx
from ortbundle._app.common.manifest import LeftOut
from ortbundle._app.common.problem import Problem


def check_model(model: str | bytes | None, left_out: Sequence[LeftOut]) -> Problem | None:
    """Return why a model, given as a path or as its content, cannot run on the CUDA provider."""
    libraries = {operator: entry.name for entry in left_out for operator in entry.operators}
    if not libraries:
        return None
    path = model if isinstance(model, str) else None
    subject = f"The model {os.path.basename(path)}" if path else "The model"
    fix = "Use another model, or ask the app's author to build it with --model for this one."
    try:
        operator = min(onnx.find_used_operators(model, libraries), default=None)
    except onnx.ModelTooLarge as error:
        message = f"{subject} may need a library that the app was built without: {error}."
        return Problem("model-too-complex", message, fix, {"model": path})
    if operator is None:
        return None
    library = libraries[operator]
    return Problem(
        "library-left-out",
        f"{subject} has the operator {operator}, and the app was built without {library}.",
        fix,
        {"model": path, "operator": operator, "library": library},
    )
