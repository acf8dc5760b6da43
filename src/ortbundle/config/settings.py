"""Read the settings from `pyproject.toml`, a spec's `hooksconfig` and flags. A later one wins."""

import dataclasses
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ortbundle.config import sign_command
from ortbundle.config.values import BACKSLASH_HINT, LONGEST_NAME, parse_value, suggest
from ortbundle.diagnostics.findings import BadInput

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_PATHS = ("from", "roots", "models")
_OUR_NAME = "(?i)ort[-_]?bundle"


@dataclass(frozen=True)
class Settings:
    #: False says that the CPU is meant, or another provider: nothing of CUDA is vendored.
    cuda: bool = True
    #: Libraries that a build must not remove as unused, named as for `exclude`.
    keep: tuple[str, ...] = ()
    #: What the app does when a session asks for CUDA and does not get it.
    on_cpu_fallback: str = "warn"
    #: Generations of GPU, and the oldest driver, that the bundle must be able to serve.
    gpu: tuple[str, ...] = ()
    min_driver: str = ""
    #: Codes of findings that the user has accepted.
    waive: tuple[str, ...] = ()
    #: Folders to take libraries from before the wheels, as absolute paths.
    from_: tuple[str, ...] = ()
    #: More libraries to vendor, by name, and binaries to vendor for, by absolute path.
    roots: tuple[str, ...] = ()
    #: More by-name edges, each as `IMPORTER=NAME`.
    loads: tuple[str, ...] = ()
    #: Whether to vendor TensorRT where it is installed.
    tensorrt: bool = True
    #: Installed plug-ins that must not ship, by distribution name or short name.
    skip_provider: tuple[str, ...] = ()
    #: Absolute paths of every model that runs on the GPU. Libraries that none needs are left out.
    models: tuple[str, ...] = ()
    #: Libraries to leave out, by file name or stem, with `*` and `?`.
    exclude: tuple[str, ...] = ()
    #: Whether tiny libraries replace those that are linked and cannot be called. None: on Linux.
    stand_ins: bool | None = None
    #: Whether the app ships without CUDA, and gets it as a GPU pack.
    gpu_pack: bool = False
    #: Where the author hosts the packs' zips. With none, the files come from their wheels.
    gpu_pack_url: tuple[str, ...] = ()
    #: Hosts other than the public index whose wheels' addresses may go into the app.
    gpu_pack_wheel_host: tuple[str, ...] = ()
    #: Further packs: each a preset's name, or requirements with spaces between them.
    gpu_pack_extra: tuple[str, ...] = ()
    #: When the app installs its pack.
    gpu_pack_install: str = "ask"
    #: Keeps the app's GPU packs apart from those of other apps, as in `com.example.viewer`.
    app_id: str = ""
    #: The app's name in menus and installers. Without it, they show the project's name.
    display_name: str = ""
    #: Whether ONNX Runtime may send its telemetry from the customer's machine.
    telemetry: bool = False
    #: The icon of the installers, and of a project's or script's programs, as an absolute path.
    icon: str = ""
    #: For a project or script: more files, each as an absolute path, `:` and a folder of the app.
    add_data: tuple[str, ...] = ()
    #: The arguments that the app is run with after a build. None: it is not run.
    smoke: tuple[str, ...] | None = None
    #: Variables for that run, each as `NAME=VALUE` or `NAME`.
    smoke_env: tuple[str, ...] = ()
    #: Whether to collect what packages without a hook need. None: unless the source is a spec.
    package_data: bool | None = None
    #: Distributions to collect nothing for.
    skip_package_data: tuple[str, ...] = ()
    #: Whether the app is a real Python with its wheels, and not frozen. None: if `target` is set.
    portable: bool | None = None
    #: The system that a portable app is for. Empty for this machine's.
    target: str = ""
    #: A portable app's Python: a version, as in `3.12`, or the absolute path of a folder.
    python: str = ""
    #: The oldest glibc that a portable app must run on.
    glibc: str = ""
    #: The project's extras whose dependencies a portable app gets.
    extras: tuple[str, ...] = ()
    #: For `pack`: the words of the command that signs a Windows file. They may hold a password.
    sign: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    #: Not a setting: the name and version under `[project]`, for the app's doctor.
    app: str = ""
    #: Not a setting: the project's name alone, which keeps two projects' GPU packs apart.
    project: str = ""
    #: Not a setting: the path of the `pyproject.toml` that was read.
    pyproject: str = dataclasses.field(default="", compare=False)

    def updated(self, values: object, where: str, folder: Path = Path()) -> "Settings":
        """Return a copy with `values` applied.

        `where` tells the user which text to correct, and relative paths start from `folder`.
        """
        if not isinstance(values, Mapping):
            raise BadInput(f"{where} must be a table of settings, not {values!r}")
        changes = {}
        for key, value in values.items():
            name = _normalise_name(str(key))
            if name not in _FIELDS:
                raise BadInput(f"{where}: unknown setting {key!r}; {suggest(name, list(_FIELDS))}")
            field = _FIELDS[name]
            if field.name in changes:
                raise BadInput(f"{where}: {name} is set twice, once as {key!r}; remove one")
            try:
                changes[field.name] = parse_value(name, value, field.default, folder)
            except BadInput as error:
                raise BadInput(f"{where}: {name} {error}") from error
        return replace(self, **changes)

    def with_hooksconfig(
        self, config: Mapping[str, object], where: str, folder: Path
    ) -> "Settings":
        """As `updated`, with our part of what a spec passes to all of PyInstaller's hooks."""
        for key in config:
            if key != "ortbundle" and re.fullmatch(_OUR_NAME, str(key)):
                raise BadInput(f"{where}: {key!r} is not read; did you mean 'ortbundle'?")
        merged = self.updated(config.get("ortbundle", {}), where, folder)
        if merged.sign != self.sign:
            raise BadInput(f"{where}: pack reads no spec; put sign under [tool.ortbundle] instead")
        return merged

    @property
    def makes_packs(self) -> bool:
        """A project may have `gpu-pack` set and still make one build with `--no-cuda`."""
        return self.gpu_pack and self.cuda

    @property
    def is_portable(self) -> bool:
        return bool(self.target) if self.portable is None else self.portable

    def to_json(self) -> dict[str, object]:
        """Return the settings for the manifest. Paths are cut to names, to hide this machine."""
        values = {name: getattr(self, field.name) for name, field in _FIELDS.items()}
        del values["icon"], values["add-data"], values["smoke"], values["smoke-env"]
        del values["portable"], values["target"], values["python"], values["sign"]
        del values["extras"]
        return values | {key: tuple(map(os.path.basename, values[key])) for key in _PATHS}


def _normalise_name(name: str) -> str:
    return name.strip().lower().replace("_", "-").strip("-")


_NOT_SETTINGS = ("app", "project", "pyproject")
_FIELDS = {_normalise_name(f.name): f for f in fields(Settings) if f.name not in _NOT_SETTINGS}


def read_flags(options: object) -> dict[str, object]:
    """Return the settings that a parsed command line has."""
    values = {field.name: getattr(options, field.name, None) for field in _FIELDS.values()}
    return {name: value for name, value in values.items() if value is not None}


def find_pyproject(folder: Path) -> Path | None:
    """Return the nearest `pyproject.toml` in or above `folder`."""
    folder = Path(os.path.abspath(folder))
    paths = (parent / "pyproject.toml" for parent in (folder, *folder.parents))
    return next(filter(os.path.isfile, paths), None)


def read_project_settings(folder: Path) -> Settings:
    path = find_pyproject(folder)
    if path is None:
        return Settings()
    document = read_toml(path)
    table, where = _find_tool_table(document, path), f"[tool.ortbundle] in {path}"
    project = document.get("project")
    if not isinstance(project, dict):
        project = {}
    name, version = project.get("name"), project.get("version")
    # A version that is `dynamic` is not known without a build of the project.
    app = f"{name} {version}" if isinstance(name, str) and isinstance(version, str) else ""
    defaults = Settings(app=app[:LONGEST_NAME], project=str(name or ""), pyproject=str(path))
    return defaults.updated(table, where, path.parent)


def read_toml(path: Path, *, required: bool = False) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        text = content.decode("utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError:
        problem = "is not in UTF-8, which TOML requires; save it as UTF-8"
    except (ValueError, RecursionError) as error:
        problem = f"is not valid TOML: {error}{_quote_error_line(error, text)}"
    # The hook runs for everyone who has ortbundle installed, so an invalid file is an error only if
    # it mentions ortbundle. Removing the zero bytes finds the name in UTF-16 too.
    if required or re.search(rb"(?i)\bort[-_]?bundle", content.replace(b"\0", b"")):
        raise BadInput(f"{path} {problem}")
    return {}


def _find_tool_table(document: dict[str, Any], path: Path) -> object:
    for parent in ("tool", "tools", "Tool", ""):
        table = document.get(parent) if parent else document
        for key in table if isinstance(table, dict) else ():
            heading = f"{parent}.{key}".lstrip(".")
            if re.fullmatch(_OUR_NAME, key) and heading != "tool.ortbundle":
                raise BadInput(f"{path}: [{heading}] is not read; did you mean [tool.ortbundle]?")
    tools = document.get("tool")
    return tools.get("ortbundle", {}) if isinstance(tools, dict) else {}


def _quote_error_line(error: Exception, text: str) -> str:
    number = re.search(r"at line (\d+)", str(error))
    lines = text.split("\n")[: int(number[1])] if number else [""]
    line = lines[-1].strip()[:LONGEST_NAME]
    is_shown = line and not sign_command.may_be_in_last_line(lines)
    return (f": {line}" if is_shown else "") + (f"; {BACKSLASH_HINT}" if "\\" in line else "")
