"""The parts of the product that only PyInstaller, ONNX Runtime or a GPU would lead to.

Each is looked up at the call, as a simulated process imports the product anew.
"""

import contextlib
import importlib


def module(name):
    return importlib.import_module(f"ortbundle.{name}")


def supplied_problem():
    return module("_app.ort.diagnosis").check_supplied_libraries(
        module("_app.boot.libraries").current
    )


def hide_other_cudart(release, cuda):
    module("_app.ort.cudart").hide_other_major(release, cuda)


def build(sources, output):
    """Copy in the background and swap the output, as `ortbundle build` does after the analysis."""
    planned = module("plan.model").PlannedFile
    files = [planned(s, f"nvidia/{s.name}", s.stat().st_size, "", "", "") for s in sources]
    outputs, place = module("build.write.output"), output.parent
    cache = module("build.write.cache").CopyCache(place / "notes", place / "staging")
    with contextlib.closing(cache):
        cache.start(files, copy=True, into=output)
        with outputs.replacing(output) as new:
            cache.move_into(files, new, output)
            outputs.write_listing(new, new)
            module("build.write.foreign").refuse_foreign(output, new)
        cache.remember(files, output)
