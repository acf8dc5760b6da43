"""Where plain `pyinstaller` enters ortbundle. The files in `hooks/` only import from here."""

import logging
import sys
from pathlib import Path
from typing import Any

from ortbundle._app.common.text import printable
from ortbundle.build import pipeline
from ortbundle.build.collect.pyinstaller.discovery import DISABLE
from ortbundle.build.collect.pyinstaller.hook import MANAGED, HookCollector, add_imports_for_build
from ortbundle.build.reporter import Reporter
from ortbundle.diagnostics.findings import BadInput, Fault
from ortbundle.env.environment import Environment

_logger = logging.getLogger("PyInstaller.ortbundle")


def hook(hook_api: Any) -> None:
    site_folder = Path(hook_api.__file__).parents[2]
    environment = Environment.of([site_folder, *(Path(entry).absolute() for entry in sys.path)])
    if MANAGED in hook_api.analysis.hooksconfig:
        add_imports_for_build(hook_api, environment)
        return
    if not environment.has_gpu_provider:
        return

    reporter = Reporter(
        progress=lambda step: _logger.info("ortbundle: %s", step),
        show=lambda finding: _logger.warning("ortbundle: %s", finding),
    )
    try:
        pipeline.build(HookCollector(hook_api, environment, reporter), reporter)
    except (Fault, BadInput) as error:
        cause = error if isinstance(error, Fault) else f"error: {printable(str(error))}"
        raise SystemExit(
            f"ortbundle's hook stopped the build.\n{cause}\n"
            f"To build without the hook, set the environment variable {DISABLE}=1."
        ) from None


def import_onnxruntime(hook_api: Any) -> None:
    """The hook of a package that looks for ONNX Runtime's files without importing it."""
    if Environment.running().package:
        hook_api.add_imports("onnxruntime")
