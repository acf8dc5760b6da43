"""`ortbundle.json`: what a bundle holds and how to load it.

Paths are relative to the manifest's folder and use `/`. A reader ignores fields that it does not
know, so only a change that would mislead an older reader raises `SCHEMA`.
"""

import json
import os
from typing import Any, NamedTuple

from ortbundle._app.common import stored

NAME = "ortbundle.json"
#: The SBOM lies beside every manifest, so it shows that a missing manifest was lost.
SBOM = "ortbundle.cdx.json"
#: In this folder beside the manifest, each archive of a split download leaves a receipt.
RECEIPTS = "ortbundle-parts"
#: The list of all paths that a build made, its own included, relative to the top of the output. The
#: size limit applies to the list of hashes too.
LISTING, MAX_LISTING_BYTES = "ortbundle-files.json", 256 << 20
SCHEMA = 1
#: As an app's first argument, each of these runs a part of `doctor` in place of the app.
DOCTOR = "--ortbundle-doctor"
PROBE = "--ortbundle-probe"
IMPORTS = "--ortbundle-imports"
#: The smoke test names a file in this variable, for `session_log`.
SESSION_LOG = "ORTBUNDLE_SESSION_LOG"
#: This library lies beside the links of a Python folder or a GPU pack, and links each of them.
#: Loading it makes glibc know their names.
ALIASES = "libortbundle-aliases.so"
MAX_BYTES = 4 << 20
#: The reason that is stored with `LeftOut.supplied`. Released manifests have only this text.
SUPPLIED_BY_END_USER = "the end user supplies it"
#: In `activate_before`, this stands for code that needs the libraries without any import.
AT_START = "__main__"


class ManifestError(Exception):
    """The manifest cannot be used. The message names the file and the cause."""


class BuiltFor(NamedTuple):
    os: str
    machine: str
    #: Those of ONNX Runtime's CUDA provider. Both are None in a bundle without it.
    cuda: int | None = None
    cudnn: int | None = None


class File(NamedTuple):
    path: str
    size: int
    sha256: str
    wheel: str
    version: str
    reason: str
    #: False for a library that only some models or releases load.
    required: bool = True
    #: Whether it is a stand-in that ortbundle wrote, and not the library of that name.
    stand_in: bool = False


class Link(NamedTuple):
    path: str
    target: str


class LeftOut(NamedTuple):
    name: str
    reason: str
    #: Whether it belongs to the closure and the author chose to leave it out.
    trimmed: bool = False
    #: The operators that need it on the GPU, spelled as `Conv` or `com.microsoft.Rfft`.
    operators: tuple[str, ...] = ()
    #: Whether it belongs to the closure and the end user has to install it.
    supplied: bool = False


class GpuSupport(NamedTuple):
    #: The compute capability, as in 86 for 8.6. 0 stands for any GPU newer than those listed.
    sm: int
    #: `native`, `ptx` or `none`.
    code: str
    #: The oldest driver that can run it, and the CUDA version that this driver reports, as 12040.
    driver: str = ""
    driver_cuda: int = 0
    #: If `code` is `none` only because of cuDNN, these are the operators that call cuDNN. A model
    #: without them is still tried.
    cudnn_operators: tuple[str, ...] = ()


class Provider(NamedTuple):
    title: str
    #: The name in ONNX Runtime's `providers`. It is empty if only the plug-in's package knows it.
    name: str
    #: The hardware that it needs, in words. It is empty for the CPU.
    runs_on: str = ""
    #: Its libraries, which are among the manifest's `files`. This and the following fields are
    #: empty for CUDA, which the manifest itself describes.
    files: tuple[str, ...] = ()
    #: The libraries to load before ONNX Runtime loads the provider, dependencies first.
    load_order: tuple[str, ...] = ()
    #: The Python package of a plug-in.
    module: str = ""
    #: The CUDA major, the driver and the GPUs of a provider for NVIDIA's GPUs.
    cuda: int = 0
    oldest_driver: str = ""
    gpus: tuple[GpuSupport, ...] = ()
    #: Where to find its licence, if the bundle does not include that.
    licence: str = ""


class Consumer(NamedTuple):
    """A package besides ONNX Runtime that uses CUDA."""

    package: str
    title: str
    #: The module whose calls take a `device`, and its function that counts the GPUs.
    device_module: str = ""
    device_counter: str = ""
    #: The CUDA major. This and the following fields are empty in an app with GPU packs.
    cuda: int = 0
    #: The names of the libraries that it opens at run time.
    opens: tuple[str, ...] = ()
    oldest_driver: str = ""
    gpus: tuple[GpuSupport, ...] = ()
    #: The class of `device_module` that takes its device from a model's files.
    model_class: str = ""


class CApiUser(NamedTuple):
    """A package that uses ONNX Runtime through its C library."""

    package: str
    #: The path of that library, and whether it is loaded before the package is imported.
    library: str
    preload: bool = False
    #: Whether it is the library of the `onnxruntime` package, and not a copy of its own.
    is_shared: bool = False
    #: The cudart that its CUDA provider has to be told to use, if any.
    cudart: str = ""


class ScriptImports(NamedTuple):
    """What a program imports, each as `module` or as `module:name`."""

    #: The name of the program's script, without its suffix.
    script: str
    #: The program cannot start without these.
    required: tuple[str, ...] = ()
    #: It may import these later, so they are checked only if the bundle has their package.
    deferred: tuple[str, ...] = ()


class Program(NamedTuple):
    #: Its file is at the top of the app. On Windows, that has `.exe` after this name.
    name: str
    #: Whether it runs without a console.
    windowed: bool = False


class Product(NamedTuple):
    """What the app's installers say of it. Each text is one line, and is empty if not known."""

    name: str = ""
    version: str = ""
    description: str = ""
    author: str = ""
    email: str = ""
    licence: str = ""
    display_name: str = ""
    app_id: str = ""
    #: The path of an image.
    icon: str = ""


class Manifest(NamedTuple):
    target: BuiltFor
    settings: dict[str, Any]
    files: tuple[File, ...]
    #: Dependencies first.
    load_order: tuple[str, ...]
    #: Packages that link a vendored library, and so need them all before they are imported.
    activate_before: tuple[str, ...]
    links: tuple[Link, ...]
    left_out: tuple[LeftOut, ...]
    #: The Visual C++ runtime, dependencies first.
    load_at_start: tuple[str, ...] = ()
    #: The oldest driver for the CUDA major, and what there is for each generation of GPU.
    oldest_driver: str = ""
    gpus: tuple[GpuSupport, ...] = ()
    #: The argument that makes a program of the bundle run the probe. Empty where there is none.
    probe: str = ""
    #: What made the folder: `pyinstaller`, `portable`, or for `vendor`, `python` or `program`.
    layout: str = "pyinstaller"
    #: A Python folder's interpreter, and the `.dist-info` folders that the plan was made for.
    interpreter: str = ""
    packages: tuple[str, ...] = ()
    #: The folders that a launcher puts on the library search path.
    launcher_path: tuple[str, ...] = ()
    #: The project's name and version, where the build knew them.
    app: str = ""
    #: The GPU packs, the preferred first, as JSON. `ortbundle._app.packs` reads them.
    packs: tuple[dict[str, Any], ...] = ()
    #: The name of the app's own folder for them, among the user's data.
    data_folder: str = ""
    #: The preferred first, and the CPU last. The first release wrote none.
    providers: tuple[Provider, ...] = ()
    #: For `verify`'s import check. Only `ortbundle build` records them.
    imports: tuple[ScriptImports, ...] = ()
    #: The main program first. Only `ortbundle build` records them.
    programs: tuple[Program, ...] = ()
    #: A portable app's `site-packages`.
    site: str = ""
    #: Only `ortbundle build` records it.
    product: Product = Product()
    #: Their libraries are in `load_order`, with those of ONNX Runtime.
    consumers: tuple[Consumer, ...] = ()
    c_api_users: tuple[CApiUser, ...] = ()
    #: What the app's code asks `find_library` for, and the app lacks. Each has a choice of names.
    wanted_libraries: tuple[tuple[str, ...], ...] = ()
    #: Whether the project has the setting `sign`. The command itself is never recorded.
    to_be_signed: bool = False

    @property
    def other_providers(self) -> list[Provider]:
        """The providers that are neither CUDA nor the CPU."""
        return [provider for provider in self.providers if provider.files]

    @property
    def waived(self) -> tuple[str, ...]:
        """The codes of the findings that the build accepted."""
        codes = self.settings.get("waive")
        return tuple(codes) if isinstance(codes, list | tuple) else ()

    @property
    def fallback_policy(self) -> str:
        """The setting `on-cpu-fallback`."""
        return str(self.settings.get("on-cpu-fallback", "warn"))

    @property
    def supplied(self) -> list[str]:
        """The names of the libraries that the end user has to install."""
        return [entry.name for entry in self.left_out if _upgrade_entry(entry).supplied]

    def dumps(self) -> str:
        return json.dumps({"schema": SCHEMA, **to_json(self)}, indent=1) + "\n"


def read(folder: str | os.PathLike[str]) -> Manifest:
    """Read the manifest in a bundle's contents folder."""
    path = os.path.join(folder, NAME)
    try:
        data = json.loads(stored.read_bytes(path, MAX_BYTES))
        if data["schema"] > SCHEMA:
            raise ManifestError(f"{path} was written by a newer ortbundle; upgrade to read it")
        return _parse(data)
    except OSError as error:
        raise ManifestError(f"{path} cannot be read: {error.strerror}") from error
    except stored.DAMAGED as error:
        raise make_damaged_error(path, error) from error


def make_damaged_error(path: str, error: Exception) -> ManifestError:
    return ManifestError(
        f"{path} is damaged ({stored.describe_damage(error)}); unpack or build it again"
    )


def _parse(data: dict[str, Any]) -> Manifest:
    manifest = stored.parse_record(Manifest, data)
    stored.require_inside(
        *manifest.load_order,
        *manifest.load_at_start,
        *(path for row in manifest.providers for path in (*row.files, *row.load_order)),
        *(file.path for file in manifest.files),
        *(path for link in manifest.links for path in link),
        *(row.library for row in manifest.c_api_users),
        *manifest.packages,
        *manifest.launcher_path,
        *(program.name for program in manifest.programs),
        *filter(None, [manifest.interpreter, manifest.data_folder, manifest.site]),
        *filter(None, [manifest.product.icon]),
    )
    return manifest._replace(left_out=tuple(map(_upgrade_entry, manifest.left_out)))


def _upgrade_entry(entry: LeftOut) -> LeftOut:
    return entry._replace(supplied=True) if entry.reason == SUPPLIED_BY_END_USER else entry


def to_json(value: Any) -> Any:
    if isinstance(value, LeftOut) and value.supplied:
        return {"name": value.name, "reason": SUPPLIED_BY_END_USER, "supplied": True}
    if isinstance(value, LeftOut) and not value.trimmed:
        return {"name": value.name, "reason": value.reason}
    if isinstance(value, File) and not value.stand_in:
        return {field: item for field, item in value._asdict().items() if field != "stand_in"}
    if isinstance(value, GpuSupport) and not value.cudnn_operators:
        return {field: item for field, item in value._asdict().items() if item != ()}
    if isinstance(value, Product):
        return {field: text for field, text in value._asdict().items() if text}
    if isinstance(value, Provider):
        return {f: to_json(item) for f, item in value._asdict().items() if item or f == "name"}
    if hasattr(value, "_asdict"):
        return {field: to_json(item) for field, item in value._asdict().items()}
    return [to_json(item) for item in value] if isinstance(value, tuple) else value
