"""The smoke test: run the app's own code, from a copy that is thrown away."""

import contextlib
import itertools
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ortbundle._app.common import manifest, probing, store
from ortbundle._app.common.providers import VARIABLE as GPU
from ortbundle.bundle import carchive, gpu_packs
from ortbundle.bundle.files import get_launcher_path
from ortbundle.bundle.model import Bundle
from ortbundle.diagnostics.findings import BadInput, Finding, diagnose
from ortbundle.native.binary import try_read
from ortbundle.plan.layouts import PyInstallerLayout
from ortbundle.verify import child, copies, tracebacks

_MAX_SAMPLE_BYTES, _MAX_SAMPLE_FILES = 256 << 20, 1000


@dataclass(frozen=True)
class Smoke:
    arguments: tuple[str, ...]
    #: More variables, each as `NAME=VALUE`, or as `NAME` for this process's value.
    variables: tuple[str, ...] = ()


class Outcome(NamedTuple):
    program: str
    #: None where it did not start, or was stopped.
    status: int | None
    seconds: float
    #: The folder's other programs.
    not_run: tuple[str, ...]


def run(
    smoke: Smoke,
    path: Path,
    folders: Sequence[Path],
    timeout: float,
    progress: Callable[[str], None],
    built_from: tracebacks.BuiltFrom = tracebacks.UNKNOWN_SOURCE,
) -> tuple[Outcome, list[Finding]]:
    """Run a copy of the app. `folders` are on the end user's library search path."""
    path = path.resolve()
    onefile = carchive.is_onefile(path)
    # A one-file program is copied alone, without the other files of its folder.
    with copies.make_scratch_folder(
        path if onefile else Bundle.open(path, "verify").top
    ) as scratch:
        if onefile:
            carchive.unpack_onefile(path, scratch / "unpacked", only=manifest.NAME)
            bundle = Bundle(path.parent, scratch / "unpacked", program=path)
        else:
            bundle = Bundle.open(path, "verify", scratch / "unpacked")
        program, arguments, others = _choose_program(bundle, smoke.arguments)
        progress(f"running a copy of {program.name}")
        (home := scratch / "home").mkdir()
        moved = copies.copy_app(bundle.top, program if onefile else None, scratch)
        # An interpreter is given the app's script, which lies in its folder.
        cwd = moved if bundle.manifest.interpreter else scratch / "work"
        cwd.mkdir(exist_ok=True)
        words = [_copy_sample_file(word, built_from.folders, cwd) for word in arguments]
        sessions = scratch / "sessions"
        sessions.touch()
        env = child.get_desktop_variables() | child.make_clean_env(home, folders)
        env |= _prepare_gpu_packs(bundle, scratch / "packs") | {manifest.SESSION_LOG: str(sessions)}
        for name, has_value, value in (v.partition("=") for v in (GPU, *smoke.variables)):
            if has_value or name in os.environ:
                env[name] = value if has_value else os.environ[name]
        start = program.relative_to(bundle.top)
        started = time.monotonic()
        ending = child.run([str(moved / start), *words], cwd, home, env, timeout)
        outcome = Outcome(start.as_posix(), ending.status, time.monotonic() - started, others)
        logged = set(sessions.read_text("ascii", "replace").split())
    if ending.status == 0:
        return outcome, list(_check_gpu_requested(program.name, bundle.manifest, logged))
    kind = built_from.kind if onefile or bundle.is_built else "vendored"
    built_from = built_from._replace(kind=kind, portable=bundle.is_portable)
    inside = moved / os.path.relpath(bundle.own_folder, bundle.top)
    return outcome, [tracebacks.explain_smoke_failure(program.name, ending, inside, built_from)]


def _check_gpu_requested(
    program: str, built: manifest.Manifest, logged: set[str]
) -> Iterator[Finding]:
    # The packs of an app with other users of CUDA may be for those alone.
    has_packs = built.packs and not built.consumers
    for_gpu = built.target.cuda is not None or built.other_providers or has_packs
    if for_gpu and logged == {probing.SESSION}:
        yield diagnose(
            "gpu-not-requested",
            f"{program} is built for the GPU, but no session of its smoke test asked for one",
            "pass providers=ortbundle.runtime.execution_providers() to InferenceSession",
            ["without providers, ONNX Runtime uses the CPU even where there is a GPU"],
        )


def _choose_program(
    bundle: Bundle, words: Sequence[str]
) -> tuple[Path, Sequence[str], tuple[str, ...]]:
    """Return the program to start, its arguments, and the names of the other programs."""
    if bundle.program:
        programs = [bundle.program]
    elif bundle.manifest.interpreter:
        programs = [bundle.contents / bundle.manifest.interpreter]
    elif bundle.is_portable:
        programs = bundle.list_launchers()
    elif bundle.layout is PyInstallerLayout:
        programs = list(filter(carchive.is_program, sorted(bundle.top.iterdir())))
    else:
        programs = [binary.path for binary in bundle.programs]
    if not programs:
        raise BadInput(f"--smoke finds no program in {bundle.top}; unpack or build the app again")
    names = {path.name.removesuffix(".exe"): path for path in programs}
    program = names.get(bundle.top.name, programs[0])
    if len(programs) > 1 and words and (first := words[0].removesuffix(".exe")) in names:
        program, words = names[first], words[1:]
    elif bundle.manifest.interpreter and not words:
        raise BadInput("--smoke starts this folder's Python; give its script, as in --smoke=app.py")
    if (binary := try_read(program)) and not binary.runs_here:
        needs = f"{binary.os.title()} on {binary.machine}"
        raise BadInput(f"--smoke cannot start {program.name} here, as it needs {needs}")
    others = tuple(other.name for other in programs if other != program)
    needs_launcher = bundle.manifest.launcher_path and binary
    return get_launcher_path(program) if needs_launcher else program, words, others


def _prepare_gpu_packs(app: Bundle, place: Path) -> dict[str, str]:
    """Return the variables that keep the app from asking for a GPU pack or downloading one.

    The packs are copied too, because the app writes beside them.
    """
    folders = {pack: gpu_packs.find_folder(pack, app) for pack in app.packs}
    for pack, folder in folders.items():
        if folder is None or store.list_missing_members(pack, str(folder)):
            return {GPU: "off"}
        copies.copy_folder(folder, place / pack.id)
    return {store.VARIABLE: str(place)} if folders else {}


def _copy_sample_file(word: str, folders: Sequence[Path], cwd: Path) -> str:
    """If an argument names one of the author's files, copy that file into `cwd`.

    Return the argument to pass to the app. It is rewritten as an absolute path only if the file
    cannot be copied, since it may equally be a subcommand or the name of an output.
    """
    option, name = re.findall(r"(?s)^(-[^=]*=)?(.*)", word)[0]
    if not name or Path(name).anchor or (Path(name).parts and os.path.lexists(cwd / name)):
        return word
    sample = next((top / name for top in folders if os.path.exists(top / name)), None)
    if sample is None:
        parent = Path(name).parent
        if ".." not in parent.parts and any(os.path.isdir(top / parent) for top in folders):
            (cwd / parent).mkdir(parents=True, exist_ok=True)
        return word
    if ".." in Path(name).parts or not Path(name).parts or not _is_small(sample):
        return word if name.isalpha() and sample.is_dir() else option + os.path.abspath(sample)
    (cwd / name).parent.mkdir(parents=True, exist_ok=True)
    if sample.is_dir():
        with contextlib.suppress(shutil.Error):
            shutil.copytree(sample, cwd / name)
    else:
        shutil.copy(sample, cwd / name)
    return word


def _is_small(sample: Path) -> bool:
    paths = [sample, *itertools.islice(sample.rglob("*"), _MAX_SAMPLE_FILES)]
    size = sum(path.stat().st_size for path in paths if path.is_file())
    plain = all(path.is_file() or (path.is_dir() and not path.is_symlink()) for path in paths)
    return plain and len(paths) <= _MAX_SAMPLE_FILES and size <= _MAX_SAMPLE_BYTES
