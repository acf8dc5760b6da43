"""`APP --ortbundle-gpu`: for installers, administrators and machines with no network."""

import argparse
import json
import os
import sys
from typing import Any, NoReturn

from ortbundle.gpu_pack import prompts, store
from ortbundle.gpu_pack.app import Packs
from ortbundle.gpu_pack.model import FLAG, PackError
from ortbundle.runtime import diagnosis, doctor, output, report
from ortbundle.runtime.fallback import CudaUnavailable
from ortbundle.runtime.text import megabytes

_USAGE = f"{FLAG} status [--json] | install [FILE|DIR]... | remove"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse's own needs streams, which a windowed app lacks."""
        _usage(message)


def run(packs: Packs, argv: list[str]) -> int:
    parser = _Parser(prog=f"{output.app_name()} {FLAG}")
    actions = parser.add_subparsers(required=True, metavar="status|install|remove")
    status = actions.add_parser("status", help="name this computer's GPU pack and its archives")
    status.add_argument("--json", action="store_true", help="write JSON instead of text")
    status.add_argument("--output", metavar="FILE", help="write to FILE")
    install = actions.add_parser("install", help="install or repair it, without a question")
    install.add_argument("files", nargs="*", metavar="FILE|DIR", help="archives brought by hand")
    remove = actions.add_parser("remove", help="delete this user's packs")
    for action, function in ((status, _status), (install, _install), (remove, _remove)):
        action.set_defaults(function=function)
    options = parser.parse_args(argv)
    try:
        return int(options.function(packs, options))
    except (CudaUnavailable, PackError) as error:
        output.warn(diagnosis.text_of(error.problem, "\n"))
    except (KeyboardInterrupt, prompts.Cancelled):
        output.warn("Cancelled. The next install goes on from here.")
    return 1


def _status(packs: Packs, options: argparse.Namespace) -> int:
    pack = packs.facts()
    problem = None if pack and pack["installed"] else packs.problem()
    facts: dict[str, Any] = {
        "schema": 1,
        **report.machine_facts(packs.machine),
        "pack": pack,
        "problem": problem and problem._asdict(),
    }
    lines = [*report.describe_pack(pack), *report.describe_machine(facts)]
    if pack:
        lines += [f"size: {megabytes(pack['disk_bytes'])} on disk", "archives:"]
        lines += [f"  {a['name']}: {' or '.join(a['urls'])}" for a in pack["archives"]]
    lines += report.describe_problem(facts["problem"])
    text = json.dumps(facts, indent=1) if options.json else "\n".join(lines)
    suffix = "-gpu.json" if options.json else "-gpu.txt"
    return 0 if doctor.deliver(text + "\n", suffix, options.output) else 1


def _install(packs: Packs, options: argparse.Namespace) -> int:
    if absent := [name for name in options.files if not os.path.exists(name)]:
        _usage(f"there is no file or folder {absent[0]}")
    if (pack := packs.wanted()) is None:
        problem = packs.problem()
        _say(f"Nothing was installed. {diagnosis.text_of(problem)}")
        # Whether a pack serves is not known.
        return int(problem.code == "driver-error")
    had_failed = packs.set_aside(pack) is not None
    with prompts.meter(desktop=False) as show:
        packs.install(show, options.files)
    folder = store.find(pack, packs.places)
    if had_failed and folder and not packs.passes_trial(pack, folder):
        return 1
    _say(f"{pack.title} is installed in {folder}")
    return 0


def _remove(packs: Packs, options: argparse.Namespace) -> int:
    from ortbundle.gpu_pack import installer

    beside, place = packs.places
    if in_use := installer.remove(place):
        output.warn(f"Still in use: {', '.join(in_use)}. Close the app, and run this again.")
        return 1
    packs.notes.forget(*packs.notes.names())
    _say(f"No GPU pack is left in {place}")
    if place != beside and any(store.find(pack, [beside]) for pack in packs.all):
        _say(f"One stays beside the program. To remove it too, set {store.VARIABLE} to {beside}")
    return 0


def _say(text: str) -> None:
    """A windowed app logs it, as an installer that waits for it could not close a message box."""
    if not (output.has_console() and sys.stdout):
        output.warn(text)
    else:
        doctor.deliver(text + "\n", "", None)


def _usage(message: str) -> NoReturn:
    output.warn(f"{message}\nusage: {output.app_name()} {_USAGE}")
    sys.exit(2)
