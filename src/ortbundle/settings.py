"""The settings, from `pyproject.toml`, the spec's `hooksconfig` and flags. The later wins."""

import difflib
import os
import posixpath
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path, PurePath
from typing import Any

from ortbundle.codes import CODES
from ortbundle.findings import BadInput
from ortbundle.gpu_pack_settings import parse_requirements, parse_url
from ortbundle.gpu_targets import parse_driver, parse_gpu
from ortbundle.runtime.stored import stays_inside

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FALLBACK_POLICIES = ["warn", "dialog", "error", "silent"]
INSTALL_POLICIES = ["ask", "auto", "manual"]
_CHOICES = {"on-cpu-fallback": FALLBACK_POLICIES, "gpu-pack-install": INSTALL_POLICIES}
_PATHS = ("from", "roots", "models")
_LONGEST_NAME = 255
_OUR_NAME = "(?i)ort[-_]?bundle"
_BACKSLASH = "in double quotes a backslash starts an escape, so write a path with / or in '...'"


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
    #: Plug-ins that are installed and are not to ship, each by its distribution or the end of that.
    skip_provider: tuple[str, ...] = ()
    #: All that the app runs on the GPU, as absolute paths. What they cannot reach is left out.
    models: tuple[str, ...] = ()
    #: Libraries to leave out, by file name or stem, with `*` and `?`.
    exclude: tuple[str, ...] = ()
    #: Whether tiny libraries replace those that are linked and cannot be called. None: on Linux.
    stand_ins: bool | None = None
    #: Whether the app ships without CUDA, and gets it as a GPU pack.
    gpu_pack: bool = False
    #: Where the author hosts the packs' zips. With none, the files come from their wheels.
    gpu_pack_url: tuple[str, ...] = ()
    #: Further packs: each a preset's name, or requirements with spaces between them.
    gpu_pack_extra: tuple[str, ...] = ()
    #: When the app installs its pack.
    gpu_pack_install: str = "ask"
    #: For a project or script: the programs' icon on Windows, as an absolute path.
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
    #: No setting: the name and version under `[project]`, for the app's doctor.
    app: str = ""
    #: No setting: that name alone, which keeps the GPU packs of two projects apart.
    project: str = ""

    def updated(self, values: object, where: str, folder: Path = Path()) -> "Settings":
        """Return a copy with `values` applied.

        `where` tells the user which text to correct, and relative paths start from `folder`.
        """
        if not isinstance(values, Mapping):
            raise BadInput(f"{where} must be a table of settings, not {values!r}")
        changes = {}
        for key, value in values.items():
            name = _spelled(str(key))
            if name not in _FIELDS:
                raise BadInput(f"{where}: unknown setting {key!r}; {_suggest(name, list(_FIELDS))}")
            if _FIELDS[name].name in changes:
                raise BadInput(f"{where}: {name} is set twice, once as {key!r}; remove one")
            try:
                changes[_FIELDS[name].name] = _parsed(name, value, folder)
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
        return self.updated(config.get("ortbundle", {}), where, folder)

    def for_one_pack(self) -> "Settings":
        """The GPUs and the driver that are named are for all the packs together to serve."""
        return replace(self, gpu=(), min_driver="")

    def to_json(self) -> dict[str, object]:
        """Of a path only the last part is given: a bundle tells nothing of the build machine."""
        values = {name: getattr(self, field.name) for name, field in _FIELDS.items()}
        del values["icon"], values["add-data"], values["smoke"], values["smoke-env"]
        return values | {key: tuple(map(os.path.basename, values[key])) for key in _PATHS}


def _spelled(name: str) -> str:
    return name.strip().lower().replace("_", "-").strip("-")


_FIELDS = {_spelled(f.name): f for f in fields(Settings) if f.name not in ("app", "project")}


def _parsed(name: str, value: object, folder: Path) -> Any:
    """Return a setting's value, from any of the ways in which people write it."""
    if name.startswith("smoke"):
        return _for_smoke(name, value)
    if isinstance(_FIELDS[name].default, bool | None):
        if not isinstance(value, bool):
            raise BadInput(f"must be true or false, not {value!r}")
        return value
    if isinstance(_FIELDS[name].default, str):
        # A float is refused, as it would turn the driver 576.02 or 535.10 into something else.
        if type(value) not in (str, int):
            raise BadInput(f"must be a string in quotes, not {value!r}")
        if name == "icon" and value:
            return _path(_checked(name, str(value).strip(" ")), folder, may_be_a_name=False)
        return _checked(name, str(value).strip().lower())
    if name == "add-data":
        return tuple(_data(_checked(name, t.strip(" ")), folder) for t in _texts(value, PurePath))
    if name in _PATHS:
        paths = (_checked(name, text.strip(" ")) for text in _texts(value, PurePath))
        return tuple(_path(text, folder, may_be_a_name=name == "roots") for text in paths)
    if name == "gpu-pack-url":
        return tuple(map(parse_url, _texts(value)))
    if name == "gpu-pack-extra":
        entries = value if isinstance(value, list | tuple) else [value]
        return tuple(parse_requirements(_texts(entry)) for entry in entries)
    if name == "loads":
        edges = _edges(value) if isinstance(value, Mapping) else _texts(value)
        return tuple(_checked(name, "=".join(map(str.strip, e.split("=", 1)))) for e in edges)
    # No entry of the other lists has a comma in it, so "a, b" can only mean two.
    words = ",".join(_texts(value, int, float) if name == "gpu" else _texts(value))
    words = words.lower().replace("_", "-") if name == "waive" else words
    return tuple(_checked(name, word) for word in map(str.strip, words.split(",")) if word)


def _for_smoke(name: str, value: object) -> tuple[str, ...] | None:
    """Quotes group, and a backslash is a plain letter, so that one text serves every system."""
    if name == "smoke" and isinstance(value, bool):
        return () if value else None
    words = _texts(value)
    if name == "smoke" and isinstance(value, str):
        lexer = shlex.shlex(value, posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
        try:
            words = list(lexer)
        except ValueError:
            raise BadInput(f"has a quote that is not closed: {value}") from None
    for word in words:
        if "\0" in word or (name == "smoke-env" and not re.match(r"\w+(=|$)", word)):
            raise BadInput(f"cannot take {word!r}" + ("; write NAME=VALUE" * (name != "smoke")))
    return tuple(words)


def _texts(value: object, *also: type) -> list[str]:
    """Take one string or a list of them. The types in `also` are spelled as strings."""
    items = value if isinstance(value, list | tuple) else [value]
    texts: Any = [str(i) if isinstance(i, also) and not isinstance(i, bool) else i for i in items]
    if not all(isinstance(text, str) for text in texts):
        raise BadInput(f"must be a list of strings, not {texts if also else value!r}")
    return list(texts)


def _checked(name: str, text: str) -> str:
    """Return a setting's string, or one entry of its list, if it is valid."""
    if name in _CHOICES and text not in _CHOICES[name]:
        raise BadInput(f"cannot be {text!r}; {_suggest(text, _CHOICES[name])}")
    if name in (*_PATHS, "loads", "icon", "add-data"):
        if not text and name != "icon":
            raise BadInput("has an empty entry")
        if re.search(r"[\0-\x1f]", text):
            raise BadInput(f"has a control character in {text!r}; {_BACKSLASH}")
    if name == "loads" and not all(text.partition("=")):
        raise BadInput(f"takes IMPORTER=NAME, as in libmine.so=libcufft.so.11, not {text!r}")
    if name == "waive" and text not in CODES:
        nearest = difflib.get_close_matches(text, CODES, n=1, cutoff=0)[0]
        raise BadInput(f"has {text!r}, which is no finding's code; did you mean {nearest!r}?")
    if name in ("gpu", "min-driver") and text:
        try:
            parse_gpu(text) if name == "gpu" else parse_driver(text)
        except BadInput as error:
            raise BadInput(f"is wrong: {error}") from error
    return text


def _path(text: str, folder: Path, *, may_be_a_name: bool) -> str:
    text = text.replace("\\", "/")
    if may_be_a_name and "/" not in text:
        return text
    return os.path.abspath(folder / os.path.expanduser(text))


def _data(text: str, folder: Path) -> str:
    """Take PyInstaller's `SOURCE:DEST`, or a path alone, which keeps its place below `folder`."""
    # The colon of a drive parts nothing.
    given = re.fullmatch(r"(?!\w:[\\/][^:;]*$)(.+)[:;](.*)", text)
    source = Path(_path(given[1].strip() if given else text, folder, may_be_a_name=False))
    top = os.path.abspath(folder)
    kept = source.relative_to(top if source.is_relative_to(top) else source.parent)
    place = given[2].strip() if given else str(kept if os.path.isdir(source) else kept.parent)
    place = posixpath.normpath(place.replace("\\", "/"))
    if place != "." and not stays_inside(place):
        raise BadInput(f"has {text!r}, which leads outside the app; write it as in assets:assets")
    return f"{source}:{place}"


def _edges(table: Mapping[object, object]) -> Iterator[str]:
    """`loads` may also be a table: each importer with a name or a list of them."""
    queue = [(str(key), value) for key, value in table.items()]
    for importer, names in queue:
        # Without quotes, TOML takes `libmine.so` for a table `libmine` with a key `so`.
        if isinstance(names, Mapping) and len(importer) < _LONGEST_NAME:
            queue += [(f"{importer}.{key}", value) for key, value in names.items()]
        else:
            yield from (f"{importer}={name}" for name in _texts(names))


def flags_in(options: object) -> dict[str, object]:
    """Return the settings that a parsed command line has."""
    values = {field.name: getattr(options, field.name, None) for field in _FIELDS.values()}
    return {name: value for name, value in values.items() if value is not None}


def project_file(folder: Path) -> Path | None:
    """Return the nearest `pyproject.toml` in or above `folder`."""
    folder = Path(os.path.abspath(folder))
    paths = (parent / "pyproject.toml" for parent in (folder, *folder.parents))
    return next(filter(os.path.isfile, paths), None)


def from_project(folder: Path) -> Settings:
    path = project_file(folder)
    if path is None:
        return Settings()
    document = read_toml(path)
    table, where = _our_table(document, path), f"[tool.ortbundle] in {path}"
    stated = document.get("project")
    name, version = map((stated if isinstance(stated, dict) else {}).get, ("name", "version"))
    # A version that is `dynamic` is not known without a build of the project.
    app = f"{name} {version}" if isinstance(name, str) and isinstance(version, str) else ""
    return Settings(app=app[:_LONGEST_NAME], project=str(name or "")).updated(
        table, where, path.parent
    )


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
        problem = f"is not valid TOML: {error}{_line_of(error, text)}"
    # The hook runs for everyone who has ortbundle installed, so a file that does not concern us is
    # not ours to refuse. The zero bytes are UTF-16's.
    if required or re.search(rb"(?i)\bort[-_]?bundle", content.replace(b"\0", b"")):
        raise BadInput(f"{path} {problem}")
    return {}


def _our_table(document: dict[str, Any], path: Path) -> object:
    for parent in ("tool", "tools", "Tool", ""):
        table = document.get(parent) if parent else document
        for key in table if isinstance(table, dict) else ():
            heading = f"{parent}.{key}".lstrip(".")
            if re.fullmatch(_OUR_NAME, key) and heading != "tool.ortbundle":
                raise BadInput(f"{path}: [{heading}] is not read; did you mean [tool.ortbundle]?")
    tools = document.get("tool")
    return tools.get("ortbundle", {}) if isinstance(tools, dict) else {}


def _line_of(error: Exception, text: str) -> str:
    number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1].strip()[:_LONGEST_NAME] if number else ""
    return (f": {line}" if line else "") + (f"; {_BACKSLASH}" if "\\" in line else "")


def _suggest(word: str, choices: list[str]) -> str:
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
