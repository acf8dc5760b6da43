"""`APP --ortbundle-doctor [--json] [--output FILE]`: a report to paste into a bug report."""

import argparse
import importlib
import json
import os
import sys

from ortbundle._app.boot import libraries, output
from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common import hashes
from ortbundle._app.common.manifest import Provider
from ortbundle._app.common.text import printable_lines
from ortbundle._app.doctor import report
from ortbundle._app.ort import trials


def run(bundle: Libraries, argv: list[str]) -> int:
    """Return 1 if the bundle is damaged. A missing or unsuitable GPU does not count as damage."""
    parser = argparse.ArgumentParser(prog=f"{output.get_app_name()} --ortbundle-doctor")
    parser.add_argument("--json", action="store_true", help="write JSON instead of text")
    parser.add_argument("--output", metavar="FILE", help="write to FILE")
    try:
        options = parser.parse_args(argv)
    finally:
        _discard_unwritten_output()

    _hash_and_load(bundle)
    bundle.bad_files |= hashes.find_unwaived_bad_files(bundle.root, bundle.manifest.waived)
    packs = libraries.packs
    if packs and not bundle.bad_files and (pack := packs.choose(may_install=False)):
        bundle = pack
        _hash_and_load(bundle)
    for provider in () if bundle.bad_files else bundle.manifest.other_providers:
        _try_provider(bundle, provider)
    facts = report.make_report()
    text = json.dumps(facts, indent=1) + "\n" if options.json else report.format_report(facts)
    suffix = "-doctor.json" if options.json else "-doctor.txt"
    damaged = bundle.bad_files or (facts.get("pack") or {}).get("set_aside") is not None
    return int(bool(damaged)) if write_report(text, suffix, options.output) else 2


def _hash_and_load(bundle: Libraries) -> None:
    # This takes seconds, so an ordinary start leaves it out.
    bundle.bad_files |= bundle.check(bundle.manifest.files, "hash")
    bundle.load()


def _try_provider(bundle: Libraries, provider: Provider) -> None:
    try:
        ort = importlib.import_module("onnxruntime")
    except Exception as error:
        bundle.tried_providers[provider] = trials.explain_failure(provider, repr(error))
    else:
        trials.try_provider(ort, bundle, provider)


def _discard_unwritten_output() -> None:
    """As it exits, Python would try to write it again, and report that failure too."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def write_report(text: str, suffix: str, chosen: str | None) -> bool:
    """Print a report, or write it to the `chosen` file. A windowed app's goes beside its log."""
    try:
        if chosen is not None or not output.has_console():
            _save(printable_lines(text), chosen, suffix)
        elif sys.stdout is None:
            raise OSError("standard output is closed")
        else:
            output.write(sys.stdout, printable_lines(text))
    except OSError as error:
        output.warn(f"cannot write the report: {error}; name another place with --output")
        return False
    finally:
        _discard_unwritten_output()
    return True


def _save(text: str, chosen: str | None, suffix: str) -> None:
    path = chosen or output.make_user_path(suffix)
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)
    if chosen is None:
        output.show_dialog(f"The report is in\n{path}")
