"""Read what a spec's source shows without running it."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

from ortbundle.catalog import nvidia, system
from ortbundle.diagnostics.findings import BadInput, Finding, diagnose
from ortbundle.plan.model import Plan

_MAX_BYTES = 16 << 20
_FOLDERS = {"nvidia", "capi"}


@dataclass(frozen=True)
class Spec:
    path: Path
    tree: ast.Module

    @classmethod
    def read(cls, path: Path) -> "Spec":
        try:
            with path.open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
            if len(content) > _MAX_BYTES:
                raise BadInput(
                    f"{path} is too large for a spec or script (over {_MAX_BYTES >> 20} MiB)"
                )
            if b"\0" in content:
                raise BadInput(f"{path} is not a spec or script; if it is text, save it as UTF-8")
            return cls(path, ast.parse(content, str(path)))
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}") from error
        except SyntaxError as error:
            line = f": {error.text.strip()}" if error.text else ""
            raise BadInput(f"{path}:{error.lineno or 1}: {error.msg}{line}") from error
        except (ValueError, RecursionError, MemoryError) as error:
            raise BadInput(f"{path} is not a Python file that can be read: {error}") from error

    def read_literal_configs(self) -> list[dict[str, Any]] | None:
        """Return each analysis's `hooksconfig`, or None if only running the spec can tell."""
        configs = []
        for node in ast.walk(self.tree):
            if _is_call_of(node, "Analysis"):
                given = next((k.value for k in node.keywords if k.arg == "hooksconfig"), None)
                try:
                    configs.append(dict(ast.literal_eval(given) or {}) if given else {})
                except (ValueError, TypeError):
                    return None
        mentions = sum(_get_string(node) == "ortbundle" for node in ast.walk(self.tree))
        return configs if mentions == sum("ortbundle" in config for config in configs) else None

    @property
    def makes_a_folder(self) -> bool:
        return any(_is_call_of(node, "COLLECT") for node in ast.walk(self.tree))

    @property
    def makes_only_one_file(self) -> bool:
        has_program = any(_is_call_of(node, "EXE") for node in ast.walk(self.tree))
        return has_program and "exclude_binaries" not in ast.dump(self.tree)

    def list_scripts(self) -> list[str]:
        """Return the Python files that it names in so many words."""
        return [text for text in map(_get_string, ast.walk(self.tree)) if text.endswith(".py")]

    def list_names(self, keyword: str) -> list[str]:
        """Return the strings that are written in an argument such as `excludes`."""
        given = (n for n in ast.walk(self.tree) if isinstance(n, ast.keyword) and n.arg == keyword)
        return [text for node in given for text in map(_get_string, ast.walk(node)) if text]

    def find_hidden_paths(self) -> list[str]:
        """Return the strings that may be the path of a hidden file or folder."""
        texts = map(_get_string, ast.walk(self.tree))
        return [text for text in texts if text.isprintable() and re.search(r"(^|[\\/])\.\w", text)]

    def find_settings_line(self, settings: object) -> str:
        """Return `:N` for the line of the `hooksconfig` that has these settings, or nothing."""
        keywords = (node for node in ast.walk(self.tree) if isinstance(node, ast.keyword))
        given = [keyword for keyword in keywords if keyword.arg == "hooksconfig"]
        if len(given) > 1:
            given = [keyword for keyword in given if repr(settings) in ast.unparse(keyword)]
        return f":{given[0].lineno}" if given else ""

    def report_hand_collected(self, plan: Plan) -> Finding:
        """Name the lines that seem to collect what `plan` brings."""
        planned = {file.path.replace("/", ".") for file in plan.files}
        nodes = sorted(_find_collecting_nodes(self.tree, planned), key=lambda node: node.lineno)
        parts = "these parts" if nodes else "that part"
        return diagnose(
            "spec-collects-by-hand",
            "the spec collects ONNX Runtime's or NVIDIA's libraries, which ortbundle does already",
            f"remove {parts}, unless another package needs the files",
            (f"{self.path.name}:{node.lineno}: {ast.unparse(node)}" for node in nodes),
        )


def _is_call_of(node: ast.AST, *names: str) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and ast.unparse(node.func).endswith(names)


def _find_collecting_nodes(node: ast.AST, planned: set[str]) -> Iterator[ast.expr]:
    if _is_call_of(node, "collect_all", "collect_dynamic_libs", "collect_data_files"):
        package = _get_string(node.args[0]) if node.args else ""
        # collect_all("onnxruntime") also brings Python modules, which the app may need.
        whole_ort = package == "onnxruntime" and _is_call_of(node, "collect_all")
        if not whole_ort and any(path.startswith(f"{package}.") for path in planned):
            yield node
    elif isinstance(node, ast.Tuple) and len(node.elts) in (2, 3):
        # One entry of `binaries`, `datas` or a table.
        if any(map(_names_cuda_files, ast.walk(node))):
            yield node
    elif isinstance(node, ast.Constant) and _names_cuda_files(node):
        yield node
    elif not _is_unrelated(node):
        for child in ast.iter_child_nodes(node):
            yield from _find_collecting_nodes(child, planned)


def _names_cuda_files(node: ast.AST) -> bool:
    *folders, name = re.split(r"[\\/]", _get_string(node))
    return (
        bool(_FOLDERS & {*folders, name})
        or "onnxruntime_providers" in name
        or nvidia.is_toolkit_library(name.replace("*", "0"))
        or system.is_driver(name)
    )


def _is_unrelated(node: ast.AST) -> bool:
    if isinstance(node, ast.keyword):
        return node.arg not in (None, "binaries", "datas")
    is_print = isinstance(node, ast.Call) and ast.unparse(node.func) == "print"
    return is_print or isinstance(node, ast.Compare)


def _get_string(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
