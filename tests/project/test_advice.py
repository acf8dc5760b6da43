"""A flag in a message is one that the printing command has, or the message names its command."""

import ast
import re

from support.environments import PROJECT

SOURCE = PROJECT / "src/ortbundle"
SURFACE = (PROJECT / "tests/compatibility/surface.txt").read_text()
#: Who prints a module's messages; the longest prefix counts. `doctor` says that it quotes `build`.
PRINTED_BY = {
    "build": "build vendor",
    "build/collect/folder": "vendor",
    "build/collect/portable": "build",
    "build/collect/pyinstaller": "build",
    "build/packs": "build",
    "build/project": "build",
    "build/write/foreign": "build",
    "build/write/gpu_packs": "build",
    "bundle": "build vendor verify pack",
    "plan/checks": "build vendor verify",
    "plan/checks/conflicts": "build vendor",
    "plan/checks/consumers": "build vendor",
    "plan/checks/dependencies": "build vendor verify deps",
    "plan/checks/environment": "build vendor",
    "plan/checks/gpu_packs": "build",
    "plan/checks/operators": "build vendor",
    "plan/checks/sizes": "build",
    "release": "pack",
    "plan": "build vendor",
    "verify": "build vendor verify",
}


def texts(node):
    """Yield the strings, each f-string as one."""
    if isinstance(node, ast.JoinedStr):
        yield "{}".join(part.value for part in node.values if isinstance(part, ast.Constant))
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts(child)


def advice(tree):
    """Yield the phrases, but for errors of usage, which quote a flag that was given."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Raise) and "BadInput" in ast.dump(node):
            node.exc = None
    yield from (text for text in texts(tree) if " " in text.strip())


def test_each_flag_is_valid_where_it_is_printed():
    owners = {}
    for command, flag in re.findall(r"(?m)^flag (\S+) (--\S+)", SURFACE):
        owners.setdefault(flag, set()).add(command)
    wrong, seen = [], 0
    for path in SOURCE.rglob("*.py"):
        name = path.relative_to(SOURCE).as_posix()
        prefix = max(filter(name.startswith, PRINTED_BY), key=len, default=None)
        for text in advice(ast.parse(path.read_bytes())) if prefix else ():
            for flag in owners.keys() & re.findall(r"(?<![\w-])--[a-z-]+", text):
                seen += 1
                named = owners[flag].intersection(re.findall(r"(?<![\w-])\w+", text))
                if not (named or owners[flag].issuperset(PRINTED_BY[prefix].split())):
                    wrong.append(f"{name}: {flag} in {text!r}")
    assert seen > 30
    assert not wrong, "\n".join(wrong)
