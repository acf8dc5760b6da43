"""`ortbundle doctor`."""

import json
import sys
from pathlib import Path
from typing import Any

from ortbundle import settings
from ortbundle.checks import cards, providers
from ortbundle.checks.environment import examine
from ortbundle.cli import console
from ortbundle.findings import Fault, has_errors
from ortbundle.plan import make_plan
from ortbundle.runtime import report, status
from ortbundle.sources.environment import Environment


def run(argv: list[str]) -> int:
    about = "Is this environment fit to build from? Nothing is built or changed."
    examples = "examples:\n  ortbundle doctor\n  ortbundle doctor --json\n"
    parser = console.Parser("ortbundle doctor", about, examples)
    parser.flag("--json", "write the result as JSON")
    parser.negatable("--cuda", "whether the build is to have CUDA (default: as the settings say)")
    options = parser.parse_args(argv)

    environment, chosen = Environment.running(), settings.from_project(Path.cwd())
    chosen = chosen.updated(settings.flags_in(options), "the command line")
    chosen = chosen.for_one_pack() if chosen.gpu_pack else chosen
    try:
        plan = make_plan(environment, chosen)
        findings, requirements, found = plan.findings, plan.requirements, plan.providers
    except Fault as fault:
        findings, requirements, found = fault.findings, None, ()
    facts = _facts(environment.with_sources([Path(folder) for folder in chosen.from_]))
    if options.json:
        facts["demands"] = requirements and requirements.to_json()
        facts["providers"] = [provider.title for provider in found]
        print(json.dumps({**facts, "findings": [f.to_json() for f in findings]}, indent=1))
    else:
        console.say(*_describe(facts), *(requirements.describe() if requirements else ()))
        console.say(*providers.describe(found))
        if not chosen.gpu_pack:
            console.say(*cards.describe(requirements, flag="ortbundle build --gpu"))
        if findings:
            print("ortbundle build would report:")
        for finding in findings:
            print(finding)
        print("not fit to build from" if has_errors(findings) else "fit to build from")
    return int(has_errors(findings))


def _facts(environment: Environment) -> dict[str, Any]:
    closure = examine(environment, settings.Settings()).closure
    sources = environment.sources
    machine = status()
    return {
        "schema": 1,
        "python": sys.executable,
        "installer": "uv" if environment.installer.uv else "pip",
        "onnxruntime": {wheel.name: wheel.version for wheel in environment.flavours},
        "cuda": closure and closure.stack.cuda,
        "cudnn": closure and closure.stack.cudnn,
        "needs": [
            {"name": library.name, "wheel": library.source_file and str(library.source_file.source)}
            for library in (closure.libraries if closure else ())
            if library.requirement and (library.required or library.source_file)
        ],
        "nvidia_wheels": {
            w.name: w.version for w in sources.wheels if w.name.startswith("nvidia-")
        },
        "driver": machine["driver"],
        "gpus": machine["gpus"],
    }


def _describe(facts: dict[str, Any]) -> list[str]:
    def spell(wheels: dict[str, str]) -> str:
        return ", ".join(f"{name} {version}" for name, version in wheels.items()) or "none"

    lines = [
        f"Python: {facts['python']}, managed with {facts['installer']}",
        f"ONNX Runtime: {spell(facts['onnxruntime'])}",
    ]
    if facts["cuda"]:
        lines.append(f"its CUDA provider needs CUDA {facts['cuda']} and cuDNN {facts['cudnn']}:")
    width = max((len(need["name"]) for need in facts["needs"]), default=0)
    lines += [f"  {need['name']:{width}}  {need['wheel'] or 'MISSING'}" for need in facts["needs"]]
    used = {need["wheel"] for need in facts["needs"]}
    others = {n: v for n, v in facts["nvidia_wheels"].items() if f"{n} {v}" not in used}
    if others:
        lines.append(f"other nvidia wheels: {spell(others)}")
    return [*lines, *(f"this machine's {line}" for line in report.describe_machine(facts))]
