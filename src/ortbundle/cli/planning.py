"""What `build` and `vendor` share: the flags for the settings, the plan's table and the verdict."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ortbundle.checks import cards, gpu_packs, providers
from ortbundle.cli import console
from ortbundle.cli import verify as verify_command
from ortbundle.findings import has_errors
from ortbundle.plan import Plan
from ortbundle.runtime.text import listed, megabytes, printable
from ortbundle.settings import FALLBACK_POLICIES
from ortbundle.verify import Verdict

if TYPE_CHECKING:
    from ortbundle.backends.pyinstaller.package_data import Added


def add_options(parser: console.Parser) -> None:
    repeated = parser.repeated
    text = "take libraries from this folder: a toolkit or site-packages"
    repeated("--from DIR", text, dest="from_")
    text = "also vendor this library, or what this binary needs"
    repeated("--root NAME|PATH", text, dest="roots")
    repeated("--loads IMPORTER=NAME", "say that one library opens another by name")
    repeated("--model FILE", "leave out what no model that is named so can reach", dest="models")
    repeated("--exclude NAME", "leave out a library, such as cufft; may have *")
    repeated("--skip-provider NAME", "leave out a plug-in, such as webgpu")
    text = "whether to vendor CUDA, and to require it where there is no other provider for a GPU"
    parser.negatable("--cuda", f"{text} (default: yes)")
    text = "whether to vendor TensorRT where it is installed (default: yes)"
    parser.negatable("--tensorrt", text)
    text = "whether tiny libraries replace those that cannot be called (default: on Linux)"
    parser.negatable("--stand-ins", text)
    repeated("--keep NAME", "keep a library that seems unused, such as nvblas; may have *")
    text = "what the app does when it cannot use the GPU (default: warn)"
    parser.choice("--on-cpu-fallback", FALLBACK_POLICIES, text)
    verify_command.add_target_options(parser)
    text = "do not verify the result"
    parser.add_argument("--no-verify", dest="verify", action="store_false", help=text)


def show(plan: Plan, *, with_left_out: bool) -> None:
    shipped = plan.files + plan.stand_ins
    rows = [
        (file.name, megabytes(file.size), f"{file.wheel} {file.version}".strip(), file.reason)
        for file in sorted(shipped, key=lambda file: -file.size)
    ]
    if rows:
        total = ("total", megabytes(sum(file.size for file in shipped)), "", "")
        _table([("library", "size", "wheel", "reason"), *rows, total])
    origins: dict[Path, dict[str, None]] = defaultdict(dict)
    for file in plan.files:
        origin = file.origin.root if file.origin else file.source.parent
        origins[origin][file.wheel or file.reason] = None
    for origin, wheels in origins.items():
        console.say(f"from {origin}: {', '.join(wheels) if len(origins) > 1 else 'all'}")
    for entry in plan.left_out:
        if with_left_out or entry.trimmed:
            console.say(f"left out: {entry.name} ({entry.reason})")
    if plan.trimmed_size:
        print(f"saved by --model and --exclude: {megabytes(plan.trimmed_size)}")
    if plan.savings:
        options = ((s.option, megabytes(s.size), s.condition) for s in plan.savings)
        _table([("option", "would save", ""), *options])


def show_package_data(added: Sequence["Added"]) -> None:
    if not added:
        return
    rows = [("added for", "size", "")]
    for row in sorted(added, key=lambda row: -row.data - row.modules):
        if kinds := ["data"] * bool(row.data) + ["modules"] * bool(row.modules):
            left = f"; not followed: {listed(row.not_followed)}" if row.not_followed else ""
            rows.append((row.name, megabytes(row.data + row.modules), ", ".join(kinds) + left))
    size = megabytes(sum(row.metadata for row in added))
    _table([*rows, (f"all {len(added)} imported", size, "metadata")])
    print("to do without: --skip-package-data NAME for one distribution, --no-package-data for all")


def conclude(plan: Plan | None, verdict: Verdict | None) -> str:
    """Show what the result needs of a machine. Return words for the last line if it is unfit."""
    # After a smoke test alone, there is no level and no reason for that.
    if verdict and (verdict.level != "none" or verdict.stopped):
        verify_command.show(verdict)
    elif plan:
        console.say(*providers.describe(plan.providers))
        console.say(*(plan.requirements.describe() if plan.requirements else ()))
        console.say(*gpu_packs.describe(plan.packs, plan.providers))
        # A dry run shows one GPU pack, which says nothing of the cards that the others serve.
        console.say(*cards.describe(None if plan.package else plan.requirements, plan.packs))
    return ", but it is not fit to ship" if verdict and has_errors(verdict.findings) else ""


def _table(rows: Sequence[tuple[str, ...]]) -> None:
    """The second column holds sizes."""
    rows = [tuple(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        cells[1] = row[1].rjust(widths[1])
        print("  ".join(cells).rstrip())
