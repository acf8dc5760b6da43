"""`ortbundle doctor`."""

import json
import sys
from pathlib import Path
from typing import Any

from ortbundle._app.common import driver
from ortbundle.cli import console
from ortbundle.config import settings
from ortbundle.diagnostics.findings import Fault, has_errors
from ortbundle.env.environment import Environment
from ortbundle.plan.checks import cards, providers
from ortbundle.plan.checks.environment import check_environment
from ortbundle.plan.checks.wanted_gpus import WantedGpus
from ortbundle.plan.model import Role
from ortbundle.plan.planner import make_plan
from ortbundle.plan.preview import plan_for_likely_app


def run(argv: list[str]) -> int:
    about = "Say whether this environment is fit to build from. Nothing is built or changed."
    examples = (
        "A portable build installs its own dependencies, so check one with\n"
        "'ortbundle build --portable --dry-run' instead.\n\n"
        "examples:\n  ortbundle doctor\n  ortbundle doctor --json\n"
    )
    parser = console.Parser("ortbundle doctor", about, examples)
    parser.flag("--json", "write the result as JSON")
    parser.negatable("--cuda", "whether to check for a build with CUDA (default: the setting cuda)")
    options = parser.parse_args(argv)

    environment, merged = Environment.running(), settings.read_project_settings(Path.cwd())
    merged = merged.updated(settings.read_flags(options), "the command line")
    # In a project with GPU packs, this environment is that of one pack.
    role = Role.PACK if merged.makes_packs else Role.WHOLE_APP
    try:
        plan = plan_for_likely_app(
            environment, lambda binaries: make_plan(environment, merged, None, role, binaries)
        )
        findings, found, users = plan.findings, plan.providers, plan.consumers
        requirements = plan.requirements and plan.requirements.with_target_glibc(plan.target)
    except Fault as fault:
        findings, requirements, found, users = fault.findings, None, (), ()
    facts = _gather_facts(environment.with_sources([Path(folder) for folder in merged.from_]))
    if options.json:
        facts["demands"] = requirements and requirements.to_json()
        facts["providers"] = [provider.title for provider in found]
        print(json.dumps({**facts, "findings": [f.to_json() for f in findings]}, indent=1))
    else:
        console.say(*_describe(facts), *(requirements.describe() if requirements else ()))
        console.say(*providers.describe(found))
        if role is Role.WHOLE_APP:
            flag, target = "ortbundle build --gpu", environment.target
            console.say(*cards.describe(target, requirements, (), flag, has_consumers=bool(users)))
        if findings:
            print("ortbundle build would report:")
        for finding in findings:
            print(finding)
        print("not fit to build from" if has_errors(findings) else "fit to build from")
    return int(has_errors(findings))


def _gather_facts(environment: Environment) -> dict[str, Any]:
    closure = check_environment(environment, WantedGpus(environment.target)).closure
    sources = environment.sources
    return {
        "schema": 1,
        "python": sys.executable,
        "installer": "uv" if environment.installer.uv else "pip",
        "onnxruntime": {wheel.name: wheel.version for wheel in environment.onnxruntime_wheels},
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
        **driver.to_json(driver.query()),
    }


def _describe(facts: dict[str, Any]) -> list[str]:
    def format_wheels(wheels: dict[str, str]) -> str:
        return ", ".join(f"{name} {version}" for name, version in wheels.items()) or "none"

    lines = [
        f"Python: {facts['python']}, managed with {facts['installer']}",
        f"ONNX Runtime: {format_wheels(facts['onnxruntime'])}",
    ]
    if facts["cuda"]:
        lines.append(f"its CUDA provider needs CUDA {facts['cuda']} and cuDNN {facts['cudnn']}:")
    width = max((len(need["name"]) for need in facts["needs"]), default=0)
    lines += [f"  {need['name']:{width}}  {need['wheel'] or 'MISSING'}" for need in facts["needs"]]
    used = {need["wheel"] for need in facts["needs"]}
    others = {n: v for n, v in facts["nvidia_wheels"].items() if f"{n} {v}" not in used}
    if others:
        lines.append(f"other nvidia wheels: {format_wheels(others)}")
    return [*lines, *(f"this machine's {line}" for line in driver.describe_machine(facts))]
