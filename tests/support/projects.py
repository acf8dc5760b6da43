"""Source trees for `ortbundle build`, and the specs that it generates for them."""

import ast
from pathlib import Path

from PyInstaller import __main__ as pyinstaller

from ortbundle.build.collect.pyinstaller.source import Source
from ortbundle.env.environment import Environment


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


def source_of(*arguments, path=".", **flags):
    arguments = ["--workpath=build", "--distpath=dist", *arguments]
    return Source(Path(path), arguments, flags, Environment.running())


def generate(*arguments, **flags):
    """Return the spec's calls by their names, each as its keywords."""
    return spec_calls(source_of(*arguments, **flags))


def spec_calls(source):
    options = vars(source.options) | {"specpath": source.options.workpath}
    spec = Path(source.make_spec(pyinstaller.run_makespec, options))
    calls = {}
    for node in ast.walk(ast.parse(spec.read_bytes())):
        if isinstance(node, ast.Call):
            plain = (k for k in node.keywords if not isinstance(k.value, ast.Name))
            keywords = {k.arg: ast.literal_eval(k.value) for k in plain}
            calls.setdefault(node.func.id, []).append(keywords)
    return calls


def data_of(calls):
    return {
        Path(to, Path(file).name).as_posix(): file for file, to in calls["Analysis"][0]["datas"]
    }


def collected(source=None):
    """Return the modules that the spec names, and the places of its data apart from metadata."""
    calls = spec_calls(source or source_of())
    data = {place for place in data_of(calls) if ".dist-info" not in place}
    return set(calls["Analysis"][0]["hiddenimports"]), data
