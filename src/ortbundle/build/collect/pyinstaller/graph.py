"""The module graph of one `Analysis`, after its hooks have run and before its lists are made."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_FILE_NODES = ("SourceModule", "Package", "Extension", "ExtensionPackage")


class Graph:
    def __init__(self, analysis: Any, run_hooks: Callable[[], None] = lambda: None) -> None:
        """`run_hooks` runs the hooks of newly added modules. That is not possible inside a hook."""
        self._analysis, self._run_hooks = analysis, run_hooks
        #: A folder for the files that we write for this analysis to collect.
        self.work = Path(analysis.tocfilename).with_suffix(".ortbundle")

    def list_modules(self) -> dict[str, str]:
        """Return the file of each module that is imported so far."""
        graph = self._analysis.graph
        nodes = graph.iter_graph(start=graph._top_script_node)
        return {n.identifier: n.filename for n in nodes if type(n).__name__ in _FILE_NODES}

    def has_hook(self, module: str) -> bool:
        graph = self._analysis.graph
        return module in graph._hooks or module in graph._additional_files_cache

    def is_excluded(self, module: str) -> bool:
        return any(f"{module}.".startswith(f"{name}.") for name in self._analysis.excludes)

    def add_imports(self, modules: Iterable[str]) -> None:
        graph = self._analysis.graph
        for module in modules:
            with suppress(ImportError):
                graph.import_hook(module, graph._top_script_node)
        self._run_hooks()

    def add_files(self, files: Mapping[str, Path]) -> None:
        """Add files as data. PyInstaller reclassifies binaries, and follows their dependencies."""
        for place, file in files.items():
            if file.is_file():
                self._analysis.datas.append((os.path.normpath(place), str(file), "DATA"))
