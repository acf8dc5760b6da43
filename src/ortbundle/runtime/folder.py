"""Start the runtime in a Python folder that `ortbundle vendor` has filled.

This runs in every process of that Python, pip's included, while `site` or ONNX Runtime is still
being imported. Neither takes a `SystemExit` well.
"""

import contextlib
import functools
import os
import sys
from types import ModuleType
from typing import Any, NoReturn

from ortbundle.runtime import libraries, manifest, packages, startup
from ortbundle.runtime.output import warn

#: What `verify` has the interpreter run. The import is an app's, so it shows that we get started.
PROBE_CODE = "import onnxruntime, ortbundle.runtime.folder as folder; folder.probe()"


def start(root: str) -> None:
    if libraries.current is not None:
        return
    for_doctor = getattr(sys, "argv", [])[1:2] == [startup.DOCTOR]
    try:
        found = manifest.read(root)
        changes = packages.changes(root, found)
        bundle = _step_aside(root, found, changes) if changes else startup.install(root, found)
    except Exception as error:
        warn(f"the bundled CUDA libraries will not be used: {error}")
        if for_doctor:
            _leave(1)
        return
    if for_doctor:
        from ortbundle.runtime import doctor

        try:
            _leave(doctor.run(bundle, sys.argv[2:]))
        except SystemExit as usage:
            _leave(2 if usage.code else 0)


def probe() -> NoReturn:
    from ortbundle.runtime import probe

    if libraries.current is None:
        sys.exit("importing onnxruntime did not start ortbundle's runtime")
    _leave(probe.run(libraries.current, sys.argv[2]))


def _leave(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(status)


def _step_aside(root: str, found: manifest.Manifest, changes: list[str]) -> libraries.Libraries:
    """Load nothing and judge no file: pip's packages find their libraries as they would unaided."""
    unplanned = manifest.Target(found.target.os, found.target.machine)
    bare = manifest.Manifest(unplanned, found.settings, (), (), (), (), ())
    bundle = libraries.current = libraries.Libraries(root, bare, changes)
    startup.when_imported(lambda ort: _explain_fallbacks(ort, bundle))
    return bundle


def _explain_fallbacks(ort: ModuleType, bundle: libraries.Libraries) -> None:
    from ortbundle.runtime import fallback, report
    from ortbundle.runtime.sessions import CUDA

    policy = bundle.manifest.settings.get("on-cpu-fallback", "warn")
    original = getattr(getattr(ort, "InferenceSession", None), "_create_inference_session", None)
    if original is None:
        return

    @functools.wraps(original)
    def create(session: Any, providers: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(session, providers, *args, **kwargs)
        except RuntimeError as error:
            if "cud" in str(error).lower():
                fallback.report(report.stale(bundle), policy)
            raise
        if CUDA in str(providers) and CUDA not in session.get_providers():
            fallback.report(report.stale(bundle), policy)

    ort.InferenceSession._create_inference_session = create
