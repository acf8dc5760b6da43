"""Set up the bundle before the app's own code runs. No CUDA library is loaded here."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NoReturn

from ortbundle._app.boot import libraries
from ortbundle._app.boot.imports import (
    ONNXRUNTIME_CLASSES,
    ONNXRUNTIME_NATIVE_IMPORTER,
    ImportWatcher,
)
from ortbundle._app.common import host, manifest, telemetry
from ortbundle._app.common.integrity import BadFile
from ortbundle._app.common.manifest import DOCTOR


def start(root: str) -> None:
    """Set up the frozen app whose contents folder is `root`. An error here never stops the app."""
    if libraries.current is not None:
        return
    # An app can import this package without having been bundled with CUDA.
    if not any(os.path.exists(os.path.join(root, name)) for name in (manifest.NAME, manifest.SBOM)):
        return
    bundle = set_up(root)
    if bundle and is_import_check():
        from ortbundle._app.boot import entry_script
        from ortbundle._app.doctor import import_check

        scripts = bundle.manifest.imports
        entry_script.call_before_script(
            lambda script: import_check.run(scripts, entry_script.get_script_name(script))
        )
    # Where there are GPU packs, their own hook does this.
    if not (bundle and bundle.manifest.packs):
        run_doctor_or_probe(bundle)


def set_up(root: str) -> libraries.Libraries | None:
    """Return the bundle whose contents folder is `root`, or warn and return None."""
    try:
        return install(root, prepare_process(root))
    except Exception as error:
        report_start_error(root, error)
        return None


def is_import_check() -> bool:
    return sys.argv[1:2] == [manifest.IMPORTS] and len(sys.argv) == 3


def start_in_python_folder(root: str) -> None:
    """Set up a Python folder that `ortbundle vendor` has filled, or the one of `ortbundle run`.

    This runs in every process of that Python, pip's included, while `site` or ONNX Runtime is
    still being imported. Neither handles a `SystemExit` well, so the doctor ends with `os._exit`.
    """
    if libraries.current is not None:
        return
    from ortbundle._app.common import packages

    for_doctor = getattr(sys, "argv", [])[1:2] == [DOCTOR]
    try:
        found = prepare_process(root)
        if changes := packages.list_changes(root, found):
            bundle = install_without_libraries(
                root, found.target, found.settings, changes, found.app
            )
        else:
            bundle = install(root, found)
    except Exception as error:
        report_start_error(root, error)
        if for_doctor:
            _flush_and_exit(1)
        return
    if for_doctor:
        from ortbundle._app.doctor import doctor

        try:
            _flush_and_exit(doctor.run(bundle, sys.argv[2:]))
        except SystemExit as usage:
            _flush_and_exit(2 if usage.code else 0)


def probe_python_folder() -> NoReturn:
    from ortbundle._app.doctor import probe

    if libraries.current is None:
        sys.exit("importing onnxruntime did not start ortbundle's runtime")
    _flush_and_exit(probe.run(libraries.current, sys.argv[2]))


def _flush_and_exit(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(status)


def prepare_process(root: str) -> manifest.Manifest:
    """Set up the streams, the patches for a frozen app and telemetry, and return the manifest.

    All of this is done even if the manifest cannot be read.
    """
    watcher = ImportWatcher()
    if sys.__stderr__ is None:
        from ortbundle._app.boot import streams

        streams.replace_missing()
    if getattr(sys, "frozen", False) and hasattr(sys, "_MEIPASS"):
        from ortbundle._app.boot import frozen

        frozen.apply_patches(root, watcher)
    if log := os.environ.get(manifest.SESSION_LOG):
        from ortbundle._app.doctor import session_log

        session_log.start(log)
    settings = {}
    try:
        found = manifest.read(root)
        settings = found.settings
    finally:
        _apply_telemetry_setting(settings, watcher)
    return found


def _apply_telemetry_setting(settings: dict[str, object], watcher: ImportWatcher) -> None:
    if settings.get("telemetry") is not True:
        telemetry.disable_by_default()
    # A GPU pack runs its own `onnxruntime/__init__.py`, so only its submodules' imports are seen.
    if host.OS == "windows" and telemetry.WINDOWS_VARIABLE not in os.environ:
        watcher.before(ONNXRUNTIME_NATIVE_IMPORTER, telemetry.silence_loading)
    watcher.after(ONNXRUNTIME_CLASSES, telemetry.disable_events)


def run_doctor_or_probe(bundle: libraries.Libraries | None) -> None:
    """Run the doctor or the probe, if the program was started for one, and exit."""
    if bundle is None:
        if sys.argv[1:2] in ([DOCTOR], [manifest.PROBE], [manifest.IMPORTS]):
            sys.exit(1)
        return
    if sys.argv[1:2] == [DOCTOR]:
        from ortbundle._app.doctor import doctor

        sys.exit(doctor.run(bundle, sys.argv[2:]))
    if sys.argv[1:2] == [manifest.PROBE] and len(sys.argv) == 3:
        from ortbundle._app.doctor import probe

        sys.exit(probe.run(bundle, sys.argv[2]))


def install(root: str, found: manifest.Manifest) -> libraries.Libraries:
    """Make the bundle the current one, and wait for the imports that need it."""
    bundle = libraries.current = libraries.Libraries(root, found)
    bundle.add_search_folders()
    _warn_of_missing_parts(bundle)
    _warn_of_damaged_shared_provider(bundle)
    # An app with GPU packs learns only at the import which libraries it has.
    if found.target.cuda is not None or (found.other_providers and not found.packs):
        if host.OS == "windows":
            from ortbundle._app.boot import windows

            site = os.path.dirname(found.packages[0]) if found.packages else found.site
            windows.load_onnxruntime_by_short_path(os.path.normpath(os.path.join(root, site)))
        watcher = _after_onnxruntime_import(lambda ort: patch_onnxruntime(ort, bundle))
        for module in filter(None, (provider.module for provider in found.providers)):
            watcher.around(module, import_plug_in)
    if found.activate_before or found.consumers:
        _watch_users_of_cuda(bundle)
    if found.c_api_users:
        _watch_users_of_c_api(bundle)
    if host.OS != "windows":
        for path in map(bundle.path, found.load_at_start):
            try:
                # glibc crashes on a file that is cut off.
                if not bundle.check(file for file in found.files if bundle.path(file.path) == path):
                    host.load_by_path(path)
            except OSError as error:
                from ortbundle._app.boot.output import warn

                warn(f"cannot load {path}: {error}; unpack or install the app again")
    return bundle


def _watch_users_of_cuda(bundle: libraries.Libraries) -> None:
    def guard_devices(consumer: manifest.Consumer, module: ModuleType) -> None:
        from ortbundle._app.ort import consumers

        consumers.guard_devices(consumer, module)

    watcher = ImportWatcher()
    for package in bundle.manifest.activate_before:
        watcher.before(package, bundle.load)
    for row in (row for row in bundle.manifest.consumers if row.device_module):
        watcher.after(row.device_module, functools.partial(guard_devices, row))


def _watch_users_of_c_api(bundle: libraries.Libraries) -> None:
    """If the C library may come from a GPU pack, the packs' manager prepares the import instead."""

    def run_import(name: str, execute: Callable[[], None] = lambda: None) -> None:
        from ortbundle._app.ort import c_api

        with c_api.importing(name, bundle):
            execute()

    watcher = ImportWatcher()
    for row in bundle.manifest.c_api_users:
        if row.package in sys.modules:
            run_import(row.package)
        elif not (bundle.manifest.packs and row.is_shared):
            watcher.around(row.package, lambda new, run: run_import(new.__name__, lambda: run(new)))


def install_without_libraries(
    root: str,
    target: manifest.BuiltFor,
    settings: dict[str, object],
    changes: Sequence[str] = (),
    app: str = "",
) -> libraries.Libraries:
    """Make an empty bundle the current one, so that packages find their libraries by themselves.

    ONNX Runtime is patched only to explain why a session does not get CUDA.
    """
    bare = manifest.Manifest(
        manifest.BuiltFor(target.os, target.machine), settings, (), (), (), (), (), app=app
    )
    bundle = libraries.current = libraries.Libraries(root, bare, changes)

    def explain(ort: ModuleType) -> None:
        from ortbundle._app.ort import patches

        patches.apply_explain_only(ort, bundle)

    _after_onnxruntime_import(explain)
    return bundle


def report_start_error(root: str, error: Exception) -> None:
    """Warn at once. If the manifest is unreadable, tell the app's callback and `status` too."""
    from ortbundle._app.boot.output import warn

    warn(f"the bundled CUDA libraries will not be used: {error}")
    if isinstance(error, manifest.ManifestError):
        target = manifest.BuiltFor(host.OS, "")
        bundle = install_without_libraries(root, target, {"on-cpu-fallback": "silent"})
        missing = isinstance(error.__cause__, FileNotFoundError)
        refused = isinstance(error.__cause__, PermissionError)
        bundle.bad_files[manifest.NAME] = BadFile(missing, str(error), refused)


def _warn_of_damaged_shared_provider(bundle: libraries.Libraries) -> None:
    """ONNX Runtime opens this file on import, and if it is cut off that ends even a CPU app."""
    bad_files = bundle.check(
        file for file in bundle.manifest.files if "providers_shared" in file.path
    )
    if any(not bad.missing for bad in bad_files.values()):
        from ortbundle._app.boot import output
        from ortbundle._app.common.problem import format_problem
        from ortbundle._app.ort import diagnosis

        if problem := diagnosis.check_files(bundle, bad_files):
            output.warn(format_problem(problem))


def _warn_of_missing_parts(bundle: libraries.Libraries) -> None:
    """Warn of archives with the app's own files that were never unpacked.

    A missing CUDA library is reported later, when a session asks for CUDA.
    """
    silent = bundle.manifest.fallback_policy == "silent"
    if not silent and os.path.isdir(os.path.join(bundle.root, manifest.RECEIPTS)):
        from ortbundle._app.boot import output
        from ortbundle._app.common import parts
        from ortbundle._app.common.problem import format_problem

        whole = all(os.path.exists(bundle.path(file.path)) for file in bundle.manifest.files)
        if whole and (problem := parts.check_parts(bundle.root)):
            output.warn(format_problem(problem))


def import_plug_in(module: ModuleType, execute: Callable[[ModuleType], None]) -> None:
    from ortbundle._app.ort import plug_ins

    assert libraries.current is not None
    plug_ins.run_import(libraries.current, module, execute)


def _after_onnxruntime_import(callback: Callable[[ModuleType], None]) -> ImportWatcher:
    """Call `callback(onnxruntime)` as soon as the package has its classes."""
    watcher = ImportWatcher()
    ort = sys.modules.get("onnxruntime")
    if ort is None or ONNXRUNTIME_CLASSES in sys.modules:
        watcher.after("onnxruntime", callback)
        return watcher

    # We were started from inside the package's own import, which cannot be hooked any more. So wait
    # for the module with its classes.
    def with_classes(module: ModuleType) -> None:
        for name in ("InferenceSession", "OrtDevice", "OrtValue", "SparseTensor"):
            if hasattr(module, name):
                setattr(ort, name, getattr(module, name))
        callback(ort)

    watcher.after(ONNXRUNTIME_CLASSES, with_classes)
    return watcher


def patch_onnxruntime(ort: ModuleType, bundle: libraries.Libraries) -> None:
    try:
        from ortbundle._app.ort import patches

        patches.apply(ort, bundle)
    except Exception:
        # A release that cannot be patched still works if all libraries are loaded now.
        bundle.load()
