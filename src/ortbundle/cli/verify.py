"""`ortbundle verify`."""

import argparse
import json
from pathlib import Path
from typing import Any

from ortbundle._app.common.text import join_first_few
from ortbundle.cli import console
from ortbundle.config.settings import Settings, read_flags
from ortbundle.diagnostics.findings import BadInput, Findings, diagnose, has_errors
from ortbundle.env.target import Target
from ortbundle.plan.checks import cards, gpu_packs, providers
from ortbundle.verify import LEVELS, Request, Smoke, Verdict, models, verify

_EXAMPLES = """levels:
  closure   every required library is in the bundle, the system or the driver; works anywhere
  load      all of them load from the bundle, and ONNX Runtime gets as far as the driver
  compute   a Conv and a MatMul run on the GPU and agree with the CPU

smoke test:
  ARGS is split at spaces outside quotes, and a backslash is an ordinary character. A file or folder
  named in ARGS is copied, up to 256 MiB or 1,000 files; a larger one is passed by its absolute
  path. The app inherits only the variables for the display, the language and the choice of GPU.
  It is stopped after 256 MiB of output. On Windows, the crash of a windowed app is reported only
  when the time limit is reached.

inputs:
  An .npz file holds arrays of numbers or text, named after the model's inputs. An input that it
  lacks is generated: floats from 0 to 1, and ones for other types. Where a dimension is not fixed,
  the first one is 1, an image has 3 channels, and the others are 64, 224 or 1, whichever is the
  first to run on the CPU.

examples:
  ortbundle verify dist/app --require load
  ortbundle verify dist/app --smoke="sample.png out.png"
  ortbundle verify dist/app --require compute --model model.onnx --inputs sample.npz
"""


def run(argv: list[str]) -> int:
    options = _make_parser().parse_args(argv)
    request = _make_request(options)
    verdict = verify(request, console.Progress())
    if options.require and LEVELS.index(verdict.level) < LEVELS.index(options.require):
        message = f"the level {options.require} is required, and was not reached"
        fix = "correct that, or verify on a machine that can go further"
        short = diagnose("level-not-reached", message, fix, [verdict.stopped])
        verdict.findings += Findings(request.waive, short)
    if options.json:
        report = {
            "schema": 1,
            "level": verdict.level,
            "stopped": verdict.stopped or None,
            "demands": verdict.requirements and verdict.requirements.to_json(),
            "providers": [provider.title for provider in verdict.providers],
            "packs": [{"id": p.id, "title": p.title, "level": n} for p, n in verdict.packs.items()],
            "smoke": verdict.smoke and verdict.smoke._asdict(),
            "findings": [finding.to_json() for finding in verdict.findings],
        }
        print(json.dumps(report, indent=1))
    else:
        for finding in verdict.findings:
            print(finding)
        print_verdict(verdict)
        console.say(describe_smoke_result(verdict))
    return int(has_errors(verdict.findings))


def print_verdict(verdict: Verdict) -> None:
    console.say(*providers.describe(verdict.providers))
    console.say(*(verdict.requirements.describe() if verdict.requirements else ()))
    console.say(*gpu_packs.describe(list(verdict.packs), verdict.providers))
    for pack, level in verdict.packs.items():
        console.say(f"level with {pack.id}: {level or 'not tried'}")
    packs, has_consumers = list(verdict.packs), bool(verdict.consumers)
    console.say(
        *cards.describe(verdict.target, verdict.requirements, packs, has_consumers=has_consumers)
    )
    print(f"level reached: {verdict.level}")
    if verdict.stopped:
        console.say(f"  no further: {verdict.stopped}")


def describe_smoke_result(verdict: Verdict | None) -> str:
    """Say whether the app's own code was run, since none of the levels covers that."""
    if not (outcome := verdict and verdict.smoke):
        elsewhere = verdict and verdict.target.os != Target.of_host().os and verdict.target.os
        where = f"on {elsewhere.title()}, verify " if elsewhere else ""
        return f"the app's own code was not run; {where}--smoke=ARGS runs it"
    result = "passed" if outcome.status == 0 else "failed"
    rest = f"; not run: {join_first_few(outcome.not_run)}" if outcome.not_run else ""
    return f"{outcome.program} {result} its smoke test{rest}"


def add_smoke_options(parser: console.Parser) -> None:
    text = "run a copy of the app with these arguments; write --smoke= for none"
    parser.option("--smoke ARGS", text)
    text = "set a variable for the smoke test, which inherits very few"
    parser.repeated("--smoke-env NAME[=VALUE]", text)


def add_target_options(parser: console.Parser) -> None:
    parser.repeated("--gpu GPU", 'fail unless the app serves this GPU, as "GTX 1080" or sm_61')
    parser.option("--min-driver VERSION", "fail unless the app runs on this driver, as in 535")
    parser.repeated("--waive CODE", "accept the findings with this code")


def _make_request(options: argparse.Namespace) -> Request:
    for folder in options.path:
        if not folder.is_dir():
            raise BadInput(f"--path {folder} is not a folder")
    for model in options.model:
        if not model.is_file():
            raise BadInput(f"--model {model} is not a file")
    if (options.inputs or options.shape) and not options.model:
        raise BadInput("--inputs and --shape are for a model; name it with --model")
    given = tuple(
        models.parse_inputs(
            model, [*map(Path, options.inputs.get(n, ()))], options.shape.get(n, ())
        )
        for n, model in enumerate(options.model)
    )
    chosen = Settings().updated(read_flags(options), "the command line")
    if chosen.smoke_env and chosen.smoke is None:
        raise BadInput("--smoke-env is for the smoke test; ask for that with --smoke=ARGS")
    if not 0 < options.timeout <= 86400:
        raise BadInput("--timeout takes seconds, more than 0 and at most 86400")
    return Request(
        options.bundle,
        folders=tuple(folder.resolve() for folder in options.path),
        models=tuple(model.absolute() for model in options.model),
        given=given,
        gpus=chosen.gpu,
        min_driver=chosen.min_driver,
        waive=chosen.waive,
        timeout=options.timeout,
        smoke=None if chosen.smoke is None else Smoke(chosen.smoke, chosen.smoke_env),
    )


class _ForModel(argparse.Action):
    """Store each value under the index of the preceding `--model`, or else of the first one."""

    def __call__(self, _: Any, options: argparse.Namespace, value: Any, __: Any = None) -> None:
        getattr(options, self.dest).setdefault(max(len(options.model) - 1, 0), []).append(value)


def _make_parser() -> console.Parser:
    about = "Say whether a built app is fit to ship, and which level of proof it reaches here."
    parser = console.Parser("ortbundle verify", about, _EXAMPLES)
    parser.add_argument("bundle", type=Path, metavar="DIR|EXE")
    parser.flag("--json", "write the result as JSON")
    parser.choice("--require", LEVELS[1:], "fail below this level")
    text = "a folder that is on the end user's library search path"
    parser.repeated("--path DIR", text, type=Path, default=[])
    text = "also run this model, where there is a GPU"
    parser.repeated("--model FILE", text, type=Path, default=[])
    text = "an .npz file with inputs for the --model before it"
    parser.option("--inputs FILE", text, action=_ForModel, default={})
    text = "the shape of an input (x=1x3x64x64) or a free dimension (n=4)"
    parser.option("--shape NAME=SIZES", text, action=_ForModel, default={})
    add_target_options(parser)
    add_smoke_options(parser)
    text = f"time limit for each start of the app (default: {Request.timeout:g})"
    parser.option("--timeout SECONDS", text, type=float, default=Request.timeout)
    return parser
