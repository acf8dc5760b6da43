"""The part of `verify`'s import check that runs inside the app. It only records what fails.

`APP --ortbundle-imports FOLDER` writes `answer.json` there, and again before each import, so that
after a crash it names the module. A newer `verify` reads it too: add fields, and change none.
"""

import importlib
import importlib.util
import json
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

from ortbundle._app.common.manifest import ScriptImports


def run(scripts: Sequence[ScriptImports], name: str) -> NoReturn:
    """Import what the script called `name` would, and exit without running it."""
    folder = sys.argv[2]
    # Some modules read the command line as they are imported.
    del sys.argv[1:]
    failures: list[dict[str, Any]] = []

    def save(step: str | None) -> None:
        with open(os.path.join(folder, "answer.json"), "w", encoding="utf-8") as file:
            json.dump({"step": step, "failures": failures}, file)

    for row in (row for row in scripts if row.script == name):
        for target in (*row.required, *row.deferred):
            save(target)
            required = target in row.required
            try:
                if required or importlib.util.find_spec(target.split(":")[0].split(".")[0]):
                    _import(target)
            except BaseException as error:
                facts = {"target": target, "required": required, "text": traceback.format_exc()}
                failures.append(facts | {"exited": isinstance(error, SystemExit)})
    save(None)
    # A module may have started a thread that never ends.
    os._exit(0)


def _import(target: str) -> None:
    name, _, attribute = target.partition(":")
    module = importlib.import_module(name)
    if attribute and not hasattr(module, attribute):
        if not hasattr(module, "__path__"):
            raise ImportError(f"cannot import name {attribute!r} from {name!r}")
        importlib.import_module(f"{name}.{attribute}")
