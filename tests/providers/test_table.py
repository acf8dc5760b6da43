"""Code asks a provider's row what it is like, and does not ask which provider it has."""

import ast
import re

from ortbundle._app.common.providers import KNOWN_GPU_PROVIDERS
from ortbundle.catalog import providers
from support.environments import PROJECT

SOURCE = PROJECT / "src/ortbundle"
#: The table, the runtime's part of it, and the modules that are about the CUDA provider alone.
ALLOWED = ("catalog/", "_app/common/providers.py")
ALLOWED += ("plan/checks/environment.py", "_app/ort/cudart.py", "_app/ort/trimmed.py")
#: Here "cuda" is a value of another package's parameter `device`.
ALLOWED += ("_app/ort/consumers.py",)
WORDS = [word for row in providers.PROVIDERS for word in (row.key, row.title, row.name)]
NAMES = {"CPU", "CUDA", "TENSORRT"}


def conditions(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            yield node.test
        elif isinstance(node, ast.comprehension):
            yield from node.ifs
        elif isinstance(node, ast.Compare | ast.MatchValue):
            yield node
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "filter":
            yield node.args[0]


def names_a_provider(condition):
    # As a key, "cuda" is the toolkit's major or the released setting.
    keys = {node.slice for node in ast.walk(condition) if isinstance(node, ast.Subscript)}
    calls = (node for node in ast.walk(condition) if isinstance(node, ast.Call))
    keys |= {call.args[0] for call in calls if getattr(call.func, "attr", "") == "get"}
    for node in set(ast.walk(condition)) - keys:
        if getattr(node, "id", getattr(node, "attr", "")) in NAMES:
            return True
        text = getattr(node, "value", None)
        if isinstance(text, str) and (text in WORDS or re.search(r"providers_(?!shared)\w", text)):
            return True
    return False


def test_condition_that_names_a_provider_is_noticed():
    named = ["x if CUDA.is_file(n) else y", "row.key == 'webgpu'", "'providers_cuda' in path"]
    for text in (*named, "row.kind == 'linked'"):
        assert any(map(names_a_provider, conditions(ast.parse(text)))) == (text in named)


def test_no_condition_names_a_provider_outside_the_table_and_its_own_modules():
    files = {path.relative_to(SOURCE).as_posix(): path for path in SOURCE.rglob("*.py")}
    found = {
        f"{name}:{condition.lineno}"
        for name, path in files.items()
        if not name.startswith(ALLOWED)
        for condition in conditions(ast.parse(path.read_bytes()))
        if names_a_provider(condition)
    }
    assert sorted(found) == []


def test_app_knows_every_provider_for_a_gpu_that_the_table_can_ship():
    shipped = {row.name for row in providers.PROVIDERS if row.runs_on and row.name}
    assert len(shipped) > 2 and shipped <= set(KNOWN_GPU_PROVIDERS)
