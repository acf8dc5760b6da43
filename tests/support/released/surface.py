"""Observe the public surface from outside, as one line for each fact."""

import dataclasses
import inspect
import json
import os
import re
import subprocess
import sys
from importlib import metadata

import ortbundle.api
import ortbundle.runtime
from ortbundle.diagnostics.codes import CODES
from support import stand_ins
from support.process import run
from support.released import inputs
from support.released.commands import command

_ORTBUNDLE = (sys.executable, "-m", "ortbundle")


def observe(folder):
    """`folder` is empty, and has no `pyproject.toml` above it."""
    project = inputs.project(folder)
    python = inputs.python_folder(project / "python")
    run(*_ORTBUNDLE, "vendor", python, "--from", "wheels", "--no-verify", cwd=project)
    return {
        *_command_line(),
        *_settings(python),
        *_json(project, python),
        *_exit_statuses(project),
        *(f"code {code}" for code in CODES),
        *_python(ortbundle.api),
        *_python(ortbundle.runtime),
        *_metadata(),
    }


def _command_line():
    usage = command("--help").stdout
    yield from _flags("ortbundle", usage)
    for name in re.findall(r"(?m)^    ([\w-]+) ", usage):
        yield f"command {name}"
        yield from _flags(name, command(name, "--help").stdout)


def _flags(name, usage):
    for line in re.findall(r"(?m)^  (-\S+(?: \S+)*)", usage):
        # Python 3.13 writes `-o PATH, --output PATH` as `-o, --output PATH`.
        spellings = [spelling.split() for spelling in line.split(", ")]
        value = "".join(spellings[-1][1:2])
        choices = value.strip("{}").split(",") if "{" in value else ["VALUE" if value else ""]
        yield from (f"flag {name} {s[0]} {choice}".strip() for s in spellings for choice in choices)


def _settings(python):
    stated = json.loads((python / "ortbundle.json").read_text())["settings"]
    # The folder was vendored with this one.
    stated["from"].remove("wheels")
    yield from (f"setting {name} = {json.dumps(default)}" for name, default in stated.items())


def _json(project, python):
    # With a GPU that is too old, every part of a report is filled in, on any machine.
    driver = stand_ins.driver(project / "driver", gpus=(35,))
    env = {**os.environ, "LD_LIBRARY_PATH": str(driver)}
    ort_alone = inputs.site(project / "alone", only="onnxruntime")
    provider = "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    start = f"import site; site.addsitedir({str(python / inputs.SITE)!r})"
    status = "import json, ortbundle.runtime as runtime; print(json.dumps(runtime.status()))"
    program = inputs.write(project / "program", inputs.PROGRAMS["linux"])
    run(*_ORTBUNDLE, "vendor", program, "--from", "wheels", "--no-verify", cwd=project)
    for name, arguments, wheels in (
        ("deps", (*_ORTBUNDLE, "deps", "--json", f"wheels/{provider}", program / "bin/app"), ""),
        ("deps", (*_ORTBUNDLE, "deps", "--json", "--scan", ort_alone / provider), ""),
        ("doctor", (*_ORTBUNDLE, "doctor", "--json"), project / "wheels"),
        ("doctor", (*_ORTBUNDLE, "doctor", "--json"), ort_alone),
        ("verify", (*_ORTBUNDLE, "verify", "--json", program, "--require", "load"), ""),
        ("app-doctor", (sys.executable, "-Sc", start, "--ortbundle-doctor", "--json"), ""),
        ("status", (sys.executable, "-Sc", f"{start}; {status}"), ""),
    ):
        result = run(*arguments, status=None, cwd=project, env={**env, "PYTHONPATH": str(wheels)})
        assert result.stdout, result.stderr
        report = json.loads(result.stdout)
        yield f"json {name} schema = {report['schema']}"
        yield from (f"json {name} {field}" for field in _fields(report))


def _fields(value, path=""):
    if path:
        yield f"{path}: {'null' if value is None else type(value).__name__}"
    if isinstance(value, list):
        for item in value:
            yield from _fields(item, f"{path}[]")
    # The keys of these two are the names of wheels.
    elif isinstance(value, dict) and path not in ("onnxruntime", "nvidia_wheels"):
        for key, item in value.items():
            yield from _fields(item, f"{path}.{key}".lstrip("."))


def _exit_statuses(project):
    provider = project / "alone/onnxruntime/capi/libonnxruntime_providers_cuda.so"
    bare = inputs.write(project / "bare", inputs.PROGRAMS["linux"])
    program, absent = project / "program", project / "absent"
    for case, *arguments in (
        ("for the version", "--version"),
        ("for an unknown command", "frobnicate"),
        ("for an unknown flag", "verify", program, "--frobnicate"),
        ("from deps with all found", "deps", program / "bin/app"),
        ("from deps with a library missing", "deps", provider, "--loader-only"),
        ("from verify of a fit app", "verify", program),
        ("from verify of an unfit app", "verify", bare),
        ("from verify below the level required", "verify", program, "--require", "load"),
        ("from explain", "explain", "no-driver"),
        ("from explain of an unknown code", "explain", "frobnicate"),
        ("from pack", "pack", program),
        ("from pack with too small a size", "pack", program, "--max-size", "10kB"),
        ("from vendor with no ONNX Runtime", "vendor", project / "driver"),
        *((f"from {c} of an absent path", c, absent) for c in ("build", "deps", "pack", "vendor")),
        ("from verify of an absent path", "verify", absent),
    ):
        yield f"exit {command(*arguments, status=None).returncode} {case}"
    for state, wheels in (("a fit", "wheels"), ("an unfit", "alone")):
        env = {**os.environ, "PYTHONPATH": str(project / wheels)}
        status = run(*_ORTBUNDLE, "doctor", status=None, cwd=project, env=env).returncode
        yield f"exit {status} from doctor in {state} environment"
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        status = subprocess.call([*_ORTBUNDLE, "deps", provider], stdout=pipe, timeout=600)
    yield f"exit {status} when the reader has gone"


def _python(module):
    for name in module.__all__:
        value, full = getattr(module, name), f"python {module.__name__}.{name}"
        yield full
        if inspect.isfunction(value) or inspect.isfunction(value.__init__):
            yield from _parameters(full, value)
        if inspect.isclass(value):
            bases = (base.__name__ for base in value.__mro__ if base.__module__ == "builtins")
            yield f"{full} is a class below {next(bases)}"
        if dataclasses.is_dataclass(value):
            yield f"{full} is a dataclass, frozen={value.__dataclass_params__.frozen}"
            fields = {field.name for field in dataclasses.fields(value)}
            for member in (m for m in dir(value) if m[0] != "_" and m not in fields):
                yield f"{full}.{member}{'()' if callable(getattr(value, member)) else ''}"


def _parameters(name, function):
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else f"argument {index}"
        yield f"{name} {place}: {parameter.replace(annotation=parameter.empty)}"


def _metadata():
    distribution = metadata.distribution("ortbundle")
    yield from (f"entry-point {point.group} {point.name}" for point in distribution.entry_points)
    yield from (f"extra {name}" for name in distribution.metadata.get_all("Provides-Extra"))
