"""Check that a bundle has its models, their weights, and the libraries that they need."""

import ast
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PureWindowsPath

from ortbundle._app.common import manifest
from ortbundle._app.common.left_out import check_model
from ortbundle._app.common.text import first_few
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.python_code import walk_source
from ortbundle.native.binary.onnx import list_external_files

MAX_SOURCE_SIZE = 4 << 20
#: The project may be a home folder, or hold a data set. Shallow files are looked at first.
MAX_PROJECT_ENTRIES = 100_000
_SUFFIXES = (".onnx", ".ort")
_NOT_THE_PROJECT = {"__pycache__", "build", "dist", "node_modules", "site-packages"}
_MARKS_OF_OTHER_FOLDERS = ("pyvenv.cfg", "conda-meta", "ortbundle.json", "CACHEDIR.TAG")
#: `_DOWNLOADS` matches calls that fetch a file. `_REQUESTS` matches calls that may do so, but that
#: an app may also make only to check for updates.
_DOWNLOADS = re.compile(
    r"\b(urlretrieve|(hf_hub|snapshot|model_file)_download|download_(file|url|model)\w*"
    r"|iter_content|a?iter_bytes|pooch\.\w+|(gdown|wget)\.download)\("
)
_REQUESTS = re.compile(r"\b(urlopen|(requests|httpx)\.(get|stream))\(")


def check_models(
    contents: Path, code_strings: Iterable[str], project: Path | None, source: str = "spec"
) -> list[Finding]:
    """`code_strings` come from the app's own code, and `project` is the folder that was built.

    `source` is `spec`, `project` or `script`, or empty where that is not known.
    """
    bundled = sorted(find_models(contents))
    findings = [
        finding for model in bundled for finding in _check_external_weights(contents, model, source)
    ]
    findings += _check_trimmed_libraries(contents, bundled)
    if project is not None:
        findings += _check_named_models(contents, bundled, code_strings, project, source)
    return findings


def find_named_models(sources: Iterable[Path]) -> Iterator[str]:
    """Yield the string constants that name a model, unless the app seems to download its models.

    Such an app often has a copy in its project, from a run during development.
    """
    found: list[str] = []
    for source in sources:
        try:
            if not source.is_file() or source.stat().st_size > MAX_SOURCE_SIZE:
                continue
            data = source.read_bytes()
        except OSError:
            continue
        text = data.decode("latin-1")
        # Parsing is slow, and few files mention a model.
        mentions_a_model = any(suffix in text.lower() for suffix in _SUFFIXES)
        named = _find_model_names(data) if mentions_a_model else []
        if _DOWNLOADS.search(text) or (named and _REQUESTS.search(text)):
            return
        found += named
    yield from found


def _find_model_names(source: bytes) -> list[str]:
    values = (node.value for node in walk_source(source) if isinstance(node, ast.Constant))
    without_query = (value.partition("?")[0] for value in values if isinstance(value, str))
    return [text for text in without_query if text.lower().endswith(_SUFFIXES)]


def find_models(
    top: Path, enter: Callable[[str], bool] = lambda folder: True, limit: int = sys.maxsize
) -> Iterator[Path]:
    """Yield the models among the first `limit` entries below `top`, the shallowest first."""
    folders = deque([os.fspath(top)])
    while folders and limit > 0:
        with suppress(OSError), os.scandir(folders.popleft()) as scan:
            for entry in sorted(islice(scan, limit), key=lambda entry: entry.name):
                limit -= 1
                if entry.is_dir(follow_symlinks=False) and enter(entry.path):
                    folders.append(entry.path)
                elif entry.name.lower().endswith(_SUFFIXES) and os.path.isfile(entry):
                    yield Path(entry.path)


def _is_in_bundle(path: Path, contents: Path) -> bool:
    """Say whether a file is inside the bundle, also after links are resolved."""
    # Check the path as text first, so that a model cannot make us open a network share.
    return (
        Path(os.path.abspath(path)).is_relative_to(os.path.abspath(contents))
        and os.path.isfile(path)
        and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(contents))
    )


def _check_external_weights(contents: Path, model: Path, source: str) -> Iterator[Finding]:
    # The .ort format is not protobuf.
    locations = list_external_files(model) if model.name.lower().endswith(".onnx") else []
    absent = [name for name in locations if not _is_in_bundle(model.parent / name, contents)]
    if absent:
        shown = model.relative_to(contents)
        target = (shown.parent / absent[0]).parent.as_posix()
        yield diagnose(
            "model-weights-missing",
            f"{shown.as_posix()} keeps its weights in other files, which the bundle lacks",
            fix=f"for each, {_suggest_entry(source, f'path/to/{absent[0]}', target)}",
            details=first_few(absent),
        )


def _suggest_entry(source: str, path: str, folder: str) -> str:
    in_a_spec = f"add {(path, folder)!r} to the spec's datas"
    setting = f'add "{path}:{folder}" to add-data'
    return {"spec": in_a_spec, "": f"{setting}, or {in_a_spec}"}.get(source, setting)


def _check_trimmed_libraries(contents: Path, bundled: list[Path]) -> Iterator[Finding]:
    try:
        left_out = manifest.read(contents).left_out
    except manifest.ManifestError:
        return
    for model in bundled:
        # ONNX Runtime's wheel has sample models, which some specs collect.
        is_sample = model.parent.parts[-2:] == ("onnxruntime", "datasets")
        if not is_sample and (problem := check_model(str(model), left_out)):
            yield diagnose(
                "model-needs-left-out",
                f"the app will refuse to run {model.relative_to(contents).as_posix()} on the GPU",
                "name it with --model too, and exclude nothing that it needs; or run it on the CPU",
                (problem.message,),
                severity="warning",
            )


def _check_named_models(
    contents: Path, bundled: list[Path], code_strings: Iterable[str], project: Path, source: str
) -> Iterator[Finding]:
    # A Windows path takes either separator.
    named = [(text, PureWindowsPath(text).name) for text in code_strings]
    downloaded = {name for text, name in named if "://" in text}
    wanted = {name for _, name in named if name.lower().endswith(_SUFFIXES)} - downloaded
    wanted -= {model.name for model in bundled}
    found: dict[str, Path] = {}
    models = find_models(
        project, lambda path: _is_project_folder(path, contents), MAX_PROJECT_ENTRIES
    )
    while wanted - found.keys() and (model := next(models, None)):
        found.setdefault(model.name, model)
    for name in sorted(wanted & found.keys()):
        relative = found[name].relative_to(project)
        folder = relative.parent
        if source == "project" and folder.is_relative_to("src"):
            folder = folder.relative_to("src")
        entry = _suggest_entry(source, relative.as_posix(), folder.as_posix())
        in_package = _suggest_entry(source, relative.as_posix(), ("PACKAGE" / folder).as_posix())
        # The code most often looks beside its own modules.
        other = f"if the code looks for it inside your package, {in_package}"
        top = project / relative.parts[0]
        in_no_package = top.name != "src" and not (top / "__init__.py").exists()
        yield diagnose(
            "model-not-bundled",
            f"the code names {name}, which is in the project but not in the bundle",
            fix=f"{entry}, unless the app gets the model in another way",
            alternative=other if source == "project" and in_no_package else "",
        )


def _is_project_folder(folder: str, contents: Path) -> bool:
    """Say whether a folder is the author's own, and not an environment, a cache or a build."""
    name = os.path.basename(folder)
    return (
        not name.startswith(".")
        and name not in _NOT_THE_PROJECT
        and not any(os.path.lexists(os.path.join(folder, m)) for m in _MARKS_OF_OTHER_FOLDERS)
        and os.path.realpath(folder) != os.path.realpath(contents)
    )
