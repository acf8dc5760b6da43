"""`APP --ortbundle-gpu`: for installers, administrators and machines with no network."""

import argparse
import json
import os
import sys
from typing import Any, NoReturn

from ortbundle._app.boot import output
from ortbundle._app.common import driver, store
from ortbundle._app.common.pack import FLAG, PackError
from ortbundle._app.common.problem import format_problem
from ortbundle._app.common.text import format_megabytes
from ortbundle._app.doctor import doctor, report
from ortbundle._app.ort.fallback import CudaUnavailable
from ortbundle._app.packs import notes, prompts
from ortbundle._app.packs.manager import Packs

_USAGE = f"{FLAG} status [--json] | install [FILE|DIR]... | remove"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse's own needs streams, which a windowed app lacks."""
        _exit_with_usage(message)


def run(packs: Packs, argv: list[str]) -> int:
    parser = _Parser(prog=f"{output.get_app_name()} {FLAG}")
    actions = parser.add_subparsers(required=True, metavar="status|install|remove")
    status = actions.add_parser("status", help="show which GPU pack this computer needs")
    status.add_argument("--json", action="store_true", help="write JSON instead of text")
    status.add_argument("--output", metavar="FILE", help="write to FILE")
    install = actions.add_parser("install", help="install or repair it, without asking")
    install.add_argument("files", nargs="*", metavar="FILE|DIR", help="files already downloaded")
    remove = actions.add_parser("remove", help="delete this app's packs")
    for action, function in ((status, _show_status), (install, _install), (remove, _remove)):
        action.set_defaults(function=function)
    options = parser.parse_args(argv)
    try:
        return int(options.function(packs, options))
    except (CudaUnavailable, PackError) as error:
        output.warn(format_problem(error.problem, "\n"))
    except (KeyboardInterrupt, prompts.Cancelled):
        output.warn("Cancelled. If you install again, the download continues where it stopped.")
    return 1


def _show_status(packs: Packs, options: argparse.Namespace) -> int:
    pack = packs.to_json()
    problem = None if pack and pack["installed"] else packs.explain_no_pack()
    facts: dict[str, Any] = {
        "schema": 1,
        **driver.to_json(packs.machine),
        "pack": pack,
        "problem": problem and problem._asdict(),
    }
    lines = [*report.describe_pack(pack), *driver.describe_machine(facts)]
    if pack:
        lines += [f"size: {format_megabytes(pack['disk_bytes'])} on disk", "archives:"]
        lines += [f"  {a['name']}: {' or '.join(a['urls'])}" for a in pack["archives"]]
    lines += report.describe_problem(facts["problem"])
    text = json.dumps(facts, indent=1) if options.json else "\n".join(lines)
    suffix = "-gpu.json" if options.json else "-gpu.txt"
    return 0 if doctor.write_report(text + "\n", suffix, options.output) else 1


def _install(packs: Packs, options: argparse.Namespace) -> int:
    if absent := [name for name in options.files if not os.path.exists(name)]:
        _exit_with_usage(f"there is no file or folder {absent[0]}")
    if (pack := packs.find_wanted()) is None:
        problem = packs.explain_no_pack()
        _print(f"Nothing was installed. {format_problem(problem)}")
        # If the driver failed, we cannot tell whether a pack is needed, which is an error.
        return int(problem.code == "driver-error")
    had_failed = packs.get_set_aside_cause(pack) is not None
    with prompts.show_progress(desktop=False) as show:
        packs.install(show, options.files, rehash=True)
    folder = store.find_installed(pack, packs.places)
    # The trial is otherwise left to the next start, which may be unable to delete the old packs.
    needs_trial = had_failed or packs.has_old_packs()
    if needs_trial and folder and not packs.passes_trial(pack, folder):
        return 1
    _print(f"{pack.title} is installed in {folder}")
    return 0


def _remove(packs: Packs, options: argparse.Namespace) -> int:
    from ortbundle._app.packs import installer

    listed, in_use, others = {pack.id for pack in packs.all}, [], []
    for place in packs.user_places:
        removable = packs.claims.find_removable(place, listed)
        in_use += installer.remove(place, among=removable)
        packs.claims.release(place)
        notes.Notes(place).forget_packs(removable.difference(in_use))
        others += [
            store.join_path(place, name) for name in sorted(store.list_ids(place) - removable)
        ]
    if in_use:
        output.warn(f"Still in use: {', '.join(in_use)}. Close the app, and run this again.")
        return 1
    packs.notes.forget(notes.DECLINED, notes.FAILED)
    beside, place = packs.places[0], packs.places[-1]
    if others:
        _print("\n  ".join(["These GPU packs stay, since another app may use them:", *others]))
    else:
        _print(f"No GPU pack is left in {place}")
    if place != beside and any(store.find_installed(pack, [beside]) for pack in packs.all):
        _print(
            "A GPU pack stays beside the program. To remove it too, run this again "
            f"with {store.VARIABLE} set to {beside}"
        )
    return 0


def _print(text: str) -> None:
    """A windowed app logs it, as an installer that waits for it could not close a message box."""
    if not (output.has_console() and sys.stdout):
        output.warn(text)
    else:
        doctor.write_report(text + "\n", "", None)


def _exit_with_usage(message: str) -> NoReturn:
    output.warn(f"{message}\nusage: {output.get_app_name()} {_USAGE}")
    sys.exit(2)
