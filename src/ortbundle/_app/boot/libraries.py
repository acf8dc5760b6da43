"""Load the bundle's own copies of NVIDIA's libraries.

Both loaders reuse a library that is already in the process before they search for one. So loading
each by its full path is what makes the bundle's copy win, without touching any variable that a
child program would inherit.

Nothing less would do on Windows: cuDNN and NVRTC open their parts with a plain `LoadLibraryA`,
which ignores `os.add_dll_directory`.
"""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from ortbundle._app.boot import forks
from ortbundle._app.common import host
from ortbundle._app.common.integrity import BadFile, Depth, check_file
from ortbundle._app.common.manifest import ALIASES, File, Manifest, Provider

if TYPE_CHECKING:
    from ortbundle._app.common.pack import Offer, Progress
    from ortbundle._app.common.problem import Problem


class Libraries:
    """The vendored libraries of one bundle."""

    def __init__(self, root: str, manifest: Manifest, changes: Sequence[str] = ()) -> None:
        self.root = root
        self.manifest = manifest
        #: The packages that were added to or removed from a Python folder since it was vendored. If
        #: there are any, `manifest` lists no files.
        self.changes = changes
        #: What is wrong with the bundle's files, by their paths in the manifest.
        self.bad_files: dict[str, BadFile] = {}
        #: Set by `verify`'s probe, which needs the provider to load even without a suitable GPU.
        self.probing = False
        #: Set in an app that has GPU packs and is using none. It returns the reason.
        self.explain_no_pack: Callable[[], Problem] | None = None
        #: The libraries that ONNX Runtime uses. In a pack for other packages, they are the app's.
        self.for_onnxruntime = self
        #: Set in a GPU pack. It returns the advice for a missing or damaged file.
        self.describe_repair: Callable[[], str] | None = None
        #: Wraps each step in which a damaged library could end the process.
        self.guard: Callable[[], contextlib.AbstractContextManager[object]] = (
            host.without_error_dialogs
        )
        #: The problem, or None, of each provider other than CUDA that has been tried.
        self.tried_providers: dict[Provider, Problem | None] = {}
        self._has_tried_to_load = False

    @property
    def expects_cuda(self) -> bool:
        """An app that uses none of its GPU packs expects CUDA too, to explain a request for it."""
        return self.manifest.target.cuda is not None or self.explain_no_pack is not None

    @property
    def cuda_bad_files(self) -> dict[str, BadFile]:
        return self.select_for_cuda(self.bad_files)

    def select_for_cuda(self, bad_files: dict[str, BadFile]) -> dict[str, BadFile]:
        """Leave out the files that only another provider needs."""
        others = {path for provider in self.manifest.providers for path in provider.files}
        others.difference_update(self.manifest.load_order)
        return {path: bad for path, bad in bad_files.items() if path not in others}

    def path(self, relative: str) -> str:
        path = real_paths.get(relative) or os.path.join(self.root, *relative.split("/"))
        return host.lift_path_limit(path)

    def add_search_folders(self) -> None:
        """Let extension modules that link a vendored DLL find it. Linux has no such call."""
        if host.OS == "windows":
            from ortbundle._app.boot import windows

            folders = (os.path.dirname(self.path(path)) for path in self.manifest.load_order)
            runtime = map(self.path, self.manifest.load_at_start)
            windows.prepare_dll_search(dict.fromkeys((self.root, *folders)), runtime)

    def load(self) -> bool:
        with forks.lock:
            if not self._has_tried_to_load:
                with self.guard():
                    self.bad_files |= self.check(self.manifest.files)
                    # With one missing, the loader would look for it outside the bundle.
                    if not self.cuda_bad_files:
                        self._load_all()
                self._has_tried_to_load = True
            return not self.cuda_bad_files

    def check(self, files: Iterable[File], depth: Depth = "present") -> dict[str, BadFile]:
        """Find bad files before loading. A lost part of cuDNN or a cut-off file would crash."""
        bad_files = ((file.path, check_file(self.path(file.path), file, depth)) for file in files)
        return {path: bad for path, bad in bad_files if bad}

    def _load_all(self) -> None:
        from ortbundle._app.boot.output import debug

        sizes = {file.path: file.size for file in self.manifest.files if not file.required}
        for relative in self.manifest.load_order:
            path = self.path(relative)
            debug(f"loading {path}")
            try:
                host.load_by_path(path)
            except OSError as error:
                debug(f"failed: {error}")
                # An intact optional library may need something that only its users have.
                if relative not in sizes or os.path.getsize(path) + 8 < sizes[relative]:
                    self.bad_files[relative] = BadFile(False, str(error), host.may_be_held(error))
                    return
        # Only PyInstaller's bootloader puts the links on the search path.
        links = () if self.manifest.layout == "pyinstaller" else self.manifest.links
        for folder in {os.path.dirname(self.path(link.path)) for link in links}:
            # If the links were lost, cuDNN still finds its parts under their short names.
            with contextlib.suppress(OSError):
                host.load_by_path(os.path.join(folder, ALIASES))


class PackManager(Protocol):
    """What other modules need of `packs.manager.Packs`.

    They must not import that class even for its type, or PyInstaller would put the installer and
    urllib3 into every app.
    """

    #: The app's own libraries, without any pack.
    app: Libraries

    def choose(self, may_install: bool = True) -> Libraries | None: ...

    def force_pack(self, folder: str) -> str: ...

    def predict_libraries(self) -> Libraries | None: ...

    def explain_no_pack(self) -> "Problem": ...

    def make_offer(self) -> "Offer | None": ...

    def to_json(self) -> dict[str, Any] | None: ...

    def install(self, progress: "Callable[[Progress], object]", *, fetch: bool = True) -> None: ...


#: Set by the runtime hook, and again when a GPU pack is taken into use.
current: Libraries | None = None
#: Set by the runtime hook of an app with GPU packs.
packs: PackManager | None = None
#: Under `ortbundle run`: where the manifest's files really lie, by their paths there.
real_paths: dict[str, str] = {}


def has_onnxruntime() -> bool:
    """An app may have only another package's copy of the C library, and no Python module."""
    import importlib.util

    return "onnxruntime" in sys.modules or importlib.util.find_spec("onnxruntime") is not None


def activate() -> bool:
    """Load the bundle's CUDA libraries now, and return whether all that are required loaded.

    ONNX Runtime's first request for CUDA does this by itself. Call it before other code opens
    those libraries by name. It is thread-safe, and only the first call does any work. Outside a
    bundle it returns False.
    """
    if packs:
        packs.choose()
        # A pack whose ONNX Runtime cannot be imported is set aside.
        if has_onnxruntime():
            importlib.import_module("onnxruntime")
    return (
        current is not None and not (current.changes or current.explain_no_pack) and current.load()
    )
