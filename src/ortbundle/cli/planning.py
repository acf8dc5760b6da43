"""What `build` and `vendor` share: the flags for the settings, the plan's table and the verdict."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ortbundle._app.common.pack import Pack
from ortbundle._app.common.text import format_megabytes, join_first_few, printable
from ortbundle.cli import console
from ortbundle.cli import verify as verify_command
from ortbundle.config.values import FALLBACK_POLICIES
from ortbundle.diagnostics.findings import has_errors
from ortbundle.plan import msvc
from ortbundle.plan.checks import cards, gpu_packs, providers
from ortbundle.plan.model import PackPlan, Plan
from ortbundle.verify import Verdict

if TYPE_CHECKING:
    from ortbundle.build.collect.pyinstaller.package_data import Added


def add_options(parser: console.Parser) -> None:
    repeated = parser.repeated
    text = "take libraries from this folder: a toolkit or site-packages"
    repeated("--from DIR", text, dest="from_")
    text = "also ship the library NAME, or the libraries that the binary at PATH needs"
    repeated("--root NAME|PATH", text, dest="roots")
    repeated("--loads IMPORTER=NAME", "say that one library opens another by name")
    text = "a model that the app runs; leave out the libraries that no named model uses"
    repeated("--model FILE", text, dest="models")
    repeated("--exclude NAME", "leave out a library, such as cufft; * is a wildcard")
    repeated("--skip-provider NAME", "leave out a plug-in, such as webgpu")
    text = "whether to ship CUDA; an app for the CPU alone needs --no-cuda (default: yes)"
    parser.negatable("--cuda", text)
    text = "whether to ship TensorRT if it is installed (default: yes)"
    parser.negatable("--tensorrt", text)
    text = "whether stubs replace libraries that are linked but never called (default: on Linux)"
    parser.negatable("--stand-ins", text)
    repeated("--keep NAME", "keep a library that seems unused, such as nvblas; * is a wildcard")
    text = "what the app does when it cannot use the GPU (default: warn)"
    parser.choice("--on-cpu-fallback", FALLBACK_POLICIES, text)
    text = "whether ONNX Runtime may send telemetry from the customer's machine (default: no)"
    parser.negatable("--telemetry", text)
    verify_command.add_target_options(parser)
    text = "do not verify the result"
    parser.add_argument("--no-verify", dest="verify", action="store_false", help=text)


def show(plan: Plan, *, with_left_out: bool) -> None:
    runtime = [file for file in plan.files if file.reason == msvc.REASON]
    shipped = [file for file in plan.files + plan.stand_ins if file.reason != msvc.REASON]
    rows = [
        (
            file.name,
            format_megabytes(file.size),
            f"{file.wheel} {file.version}".strip(),
            file.reason,
        )
        for file in sorted(shipped, key=lambda file: -file.size)
    ]
    if rows:
        total = ("total", format_megabytes(sum(file.size for file in shipped)), "", "")
        _print_table([("library", "size", "wheel", "reason"), *rows, total])
    for version in dict.fromkeys(file.version for file in runtime):
        size = format_megabytes(sum(file.size for file in runtime if file.version == version))
        console.say(f"{msvc.REASON} {version}: {size}")
    origins: dict[Path, dict[str, None]] = defaultdict(dict)
    for file in plan.files:
        origin = file.origin.root if file.origin else file.source.parent
        origins[origin][file.wheel or file.reason] = None
    for origin, wheels in origins.items():
        console.say(
            f"from {origin}: {', '.join(wheels)}" if len(origins) > 1 else f"all from {origin}"
        )
    for entry in plan.left_out:
        if with_left_out or entry.trimmed:
            console.say(f"left out: {entry.name} ({entry.reason})")
    if plan.trimming.size:
        print(f"saved by --model and --exclude: {format_megabytes(plan.trimming.size)}")
    if plan.trimming.savings:
        options = ((s.option, format_megabytes(s.size), s.condition) for s in plan.trimming.savings)
        _print_table([("option", "would save", ""), *options])


def show_package_data(added: Sequence["Added"]) -> None:
    if not added:
        return
    rows = [("added for", "size", "")]
    for row in sorted(added, key=lambda row: -row.data - row.modules):
        sizes = {"data": row.data, "modules": row.modules}
        if kinds := [kind for kind, size in sizes.items() if size]:
            left = f"; not followed: {join_first_few(row.not_followed)}" if row.not_followed else ""
            rows.append(
                (row.name, format_megabytes(row.data + row.modules), ", ".join(kinds) + left)
            )
    size = format_megabytes(sum(row.metadata for row in added))
    _print_table([*rows, (f"all {len(added)} imported", size, "metadata")])
    print("to do without: --skip-package-data NAME for one distribution, --no-package-data for all")


def show_conclusion(plan: Plan | None, verdict: Verdict | None, packs: Sequence[Pack] = ()) -> str:
    """Show what the result needs of a machine. Return words for the last line if it is unfit."""
    # After a smoke test alone, there is no level and no reason for that.
    if verdict and (verdict.level != "none" or verdict.stopped):
        verify_command.print_verdict(verdict)
    elif plan:
        console.say(*providers.describe(plan.providers))
        if needs := plan.requirements:
            # A dry run has not collected the rest of the app.
            unfinished = plan.launch.layout in ("pyinstaller", "pack") and not plan.kept
            console.say(*(needs.with_target_glibc(plan.target) if unfinished else needs).describe())
        console.say(*gpu_packs.describe(packs, plan.providers))
        # A dry run shows one GPU pack, which says nothing of the cards that the others serve.
        whole = None if isinstance(plan, PackPlan) else plan.requirements
        console.say(*cards.describe(plan.target, whole, packs, has_consumers=bool(plan.consumers)))
    return ", but it is not fit to ship" if verdict and has_errors(verdict.findings) else ""


def _print_table(rows: Sequence[tuple[str, ...]]) -> None:
    """Print aligned columns. The second holds sizes, and is aligned to the right."""
    rows = [tuple(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        cells[1] = row[1].rjust(widths[1])
        print("  ".join(cells).rstrip())
