"""What the runtime hook does before the app's own code runs. It loads no CUDA library."""

import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

from ortbundle.runtime import host, libraries, manifest
from ortbundle.runtime.imports import ImportWatcher
from ortbundle.runtime.integrity import FileFault

DOCTOR = "--ortbundle-doctor"
_CLASSES = "onnxruntime.capi.onnxruntime_inference_collection"


def start(root: str) -> None:
    """Set up the bundle whose contents folder is `root`. A fault here never stops the app."""
    if libraries.current is not None:
        return
    # An app can import this package without having been bundled with CUDA.
    if not any(os.path.exists(os.path.join(root, name)) for name in (manifest.NAME, manifest.SBOM)):
        return
    try:
        bundle = install(root, manifest.read(root))
    except Exception as error:
        give_up(root, error)
        if sys.argv[1:2] in ([DOCTOR], [manifest.PROBE]):
            sys.exit(1)
        return
    # Where there are GPU packs, their own hook does this.
    if not bundle.manifest.packs:
        serve_arguments(bundle)


def serve_arguments(bundle: libraries.Libraries) -> None:
    """Run the doctor or the probe, if the program was started for one, and exit."""
    if sys.argv[1:2] == [DOCTOR]:
        from ortbundle.runtime import doctor

        sys.exit(doctor.run(bundle, sys.argv[2:]))
    if sys.argv[1:2] == [manifest.PROBE] and len(sys.argv) == 3:
        from ortbundle.runtime import probe

        sys.exit(probe.run(bundle, sys.argv[2]))


def install(root: str, found: manifest.Manifest) -> libraries.Libraries:
    """Make the bundle the current one, and wait for the imports that need it."""
    bundle = libraries.current = libraries.Libraries(root, found)
    bundle.add_search_folders()
    _name_missing_parts(bundle)
    _name_damaged_bridge(bundle)
    # An app with GPU packs learns only at the import which libraries it has.
    if found.target.cuda is not None or (found.other_providers and not found.packs):
        if host.OS == "windows":
            from ortbundle.runtime import windows

            site = os.path.dirname(found.packages[0]) if found.packages else ""
            windows.shorten_onnxruntime(os.path.normpath(os.path.join(root, site)))
        watcher = when_imported(lambda ort: patch(ort, bundle))
        for package in found.activate_before:
            watcher.before(package, bundle.load)
        for module in filter(None, (provider.module for provider in found.providers)):
            watcher.around(module, import_plug_in)
    if host.OS != "windows":
        for path in map(bundle.path, found.load_at_start):
            try:
                # glibc crashes on a file that is cut off.
                if not bundle.check(file for file in found.files if bundle.path(file.path) == path):
                    host.load_by_path(path)
            except OSError as error:
                from ortbundle.runtime.output import warn

                warn(f"cannot load {path}: {error}; unpack or install the app again")
    return bundle


def step_aside(
    root: str,
    target: manifest.Target,
    settings: dict[str, object],
    changes: Sequence[str] = (),
    app: str = "",
) -> libraries.Libraries:
    """Load nothing and judge no library: the packages find theirs as they would unaided."""
    bare = manifest.Manifest(
        manifest.Target(target.os, target.machine), settings, (), (), (), (), (), app=app
    )
    bundle = libraries.current = libraries.Libraries(root, bare, changes)

    def explain(ort: ModuleType) -> None:
        from ortbundle.runtime import patches

        patches.only_explain(ort, bundle)

    when_imported(explain)
    return bundle


def give_up(root: str, error: Exception) -> None:
    """Say why at once. Without a manifest, the app's callback and `status` learn of it too."""
    from ortbundle.runtime.output import warn

    warn(f"the bundled CUDA libraries will not be used: {error}")
    if isinstance(error, manifest.ManifestError):
        target = manifest.Target(host.OS, "")
        bundle = step_aside(root, target, {"on-cpu-fallback": "silent"})
        missing = isinstance(error.__cause__, FileNotFoundError)
        refused = isinstance(error.__cause__, PermissionError)
        bundle.faults[manifest.NAME] = FileFault(missing, str(error), refused)


def _name_damaged_bridge(bundle: libraries.Libraries) -> None:
    """ONNX Runtime opens this file on import, and if it is cut off that ends even a CPU app."""
    faults = bundle.check(file for file in bundle.manifest.files if "providers_shared" in file.path)
    if any(not fault.missing for fault in faults.values()):
        from ortbundle.runtime import diagnosis, output

        if problem := diagnosis.of_files(bundle, faults):
            output.warn(diagnosis.text_of(problem))


def _name_missing_parts(bundle: libraries.Libraries) -> None:
    """A part with vendored files is named when CUDA is asked for. One with the app's own is not."""
    silent = bundle.manifest.fallback_policy == "silent"
    if not silent and os.path.isdir(os.path.join(bundle.root, manifest.RECEIPTS)):
        from ortbundle.runtime import diagnosis, output

        whole = all(os.path.exists(bundle.path(file.path)) for file in bundle.manifest.files)
        if whole and (problem := diagnosis.of_parts(bundle.root)):
            output.warn(diagnosis.text_of(problem))


def import_plug_in(module: ModuleType, execute: Callable[[ModuleType], None]) -> None:
    from ortbundle.runtime import plug_ins

    assert libraries.current is not None
    plug_ins.run_import(libraries.current, module, execute)


def when_imported(callback: Callable[[ModuleType], None]) -> ImportWatcher:
    """Call `callback(onnxruntime)` as soon as the package has its classes."""
    watcher = ImportWatcher()
    ort = sys.modules.get("onnxruntime")
    if ort is None or _CLASSES in sys.modules:
        watcher.after("onnxruntime", callback)
        return watcher

    # We were started from inside the package's own import, whose end cannot be waited for.
    def with_classes(module: ModuleType) -> None:
        for name in ("InferenceSession", "OrtDevice", "OrtValue", "SparseTensor"):
            if hasattr(module, name):
                setattr(ort, name, getattr(module, name))
        callback(ort)

    watcher.after(_CLASSES, with_classes)
    return watcher


def patch(ort: ModuleType, bundle: libraries.Libraries) -> None:
    try:
        from ortbundle.runtime import patches

        if bundle.manifest.target.cuda is not None or bundle.no_pack:
            patches.apply(ort, bundle)
        if bundle.manifest.other_providers:
            from ortbundle.runtime import other_sessions

            other_sessions.apply(ort, bundle)
    except Exception:
        # A release that cannot be patched still works, at the price of loading everything now.
        bundle.load()
