"""The smoke test: run the app's own code, from a copy that is thrown away."""

import contextlib
import itertools
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ortbundle.backends.folder.startup_files import launcher_of
from ortbundle.binary import try_read
from ortbundle.bundle import archive, gpu_packs
from ortbundle.bundle.model import Bundle
from ortbundle.findings import BadInput, Finding
from ortbundle.gpu_pack import store
from ortbundle.install.copying import link_or_copy
from ortbundle.plan.layouts import PyInstallerLayout
from ortbundle.runtime import manifest
from ortbundle.runtime.providers import VARIABLE as GPU
from ortbundle.runtime.text import listed
from ortbundle.sources.source import NATIVE
from ortbundle.verify import child, tracebacks

# What a window needs, and the user's own choices of language and GPU.
_INHERITED = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR", "LANG", "LC_ALL", GPU)
_LARGE = 8 << 20
_MAX_SAMPLE_BYTES, _MAX_SAMPLE_FILES = 256 << 20, 1000


@dataclass(frozen=True)
class Smoke:
    arguments: tuple[str, ...]
    #: More variables, each as `NAME=VALUE`, or as `NAME` for this process's value.
    variables: tuple[str, ...] = ()
    #: Where the arguments' relative paths may start from.
    homes: tuple[Path, ...] = (Path(),)
    #: What the build was given: a `project`, a `script` or a `spec`. Empty where that is not known.
    source: str = ""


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
) -> tuple[Outcome, list[Finding]]:
    """`folders` are on the end user's library search path."""
    path = path.resolve()
    onefile = archive.is_onefile(path)
    # A one-file program's neighbours are no part of it.
    with _scratch(path if onefile else Bundle.open(path, "verify").top) as scratch:
        if onefile:
            archive.unpack_onefile(path, scratch / "unpacked", only=manifest.NAME)
            bundle = Bundle(path.parent, scratch / "unpacked", program=path)
        else:
            bundle = Bundle.open(path, "verify", scratch / "unpacked")
        program, arguments, others = _choose(bundle, smoke.arguments)
        progress(f"running a moved copy of {program.name}")
        (home := scratch / "home").mkdir()
        moved = scratch / "moved" / bundle.top.name
        if onefile:
            moved.mkdir(parents=True)
            shutil.copy(program, moved)
        else:
            _mirror(bundle.top, moved)
        # An interpreter is given the app's script, which lies in its folder.
        cwd = moved if bundle.manifest.interpreter else scratch / "work"
        cwd.mkdir(exist_ok=True)
        words = [_with_sample(word, smoke.homes, cwd) for word in arguments]
        env = child.scrubbed(home, folders) | _packs(bundle, scratch / "packs")
        env.setdefault("PATH", os.defpath)
        for name, stated, value in (v.partition("=") for v in (*_INHERITED, *smoke.variables)):
            if stated or name in os.environ:
                env[name] = value if stated else os.environ[name]
        start = program.relative_to(bundle.top)
        started = time.monotonic()
        ending = child.run([str(moved / start), *words], cwd, home, env, timeout)
        outcome = Outcome(start.as_posix(), ending.status, time.monotonic() - started, others)
    if ending.status == 0:
        return outcome, []
    source = smoke.source if onefile or bundle.layout is PyInstallerLayout else "vendored"
    inside = moved / os.path.relpath(bundle.contents, bundle.top)
    return outcome, [tracebacks.explain(program.name, ending, inside, source, smoke.homes)]


def _choose(bundle: Bundle, words: Sequence[str]) -> tuple[Path, Sequence[str], tuple[str, ...]]:
    """Return the program to start, its arguments, and the names of the other programs."""
    if bundle.program:
        programs = [bundle.program]
    elif bundle.manifest.interpreter:
        programs = [bundle.contents / bundle.manifest.interpreter]
    elif bundle.layout is PyInstallerLayout:
        programs = list(filter(archive.is_program, sorted(bundle.top.iterdir())))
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
        raise BadInput(f"--smoke cannot start {program.name} here, as that takes {needs}")
    others = tuple(other.name for other in programs if other != program)
    needs_launcher = bundle.manifest.launcher_path and binary
    return launcher_of(program) if needs_launcher else program, words, others


@contextlib.contextmanager
def _scratch(top: Path) -> Iterator[Path]:
    """Hard links do not cross drives, so this may have to be beside the bundle."""
    apart = os.stat(tempfile.gettempdir()).st_dev != top.stat().st_dev
    place = top.parent if apart and os.access(top.parent, os.W_OK) else None
    with tempfile.TemporaryDirectory("", ".ortbundle-", place, ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


def _mirror(top: Path, target: Path) -> None:
    """Large libraries are most of the bytes, and are linked. An app may write to other files."""

    def place(source: str, copy: str) -> None:
        if NATIVE.fullmatch(source) and os.path.getsize(source) > _LARGE:
            link_or_copy(Path(source), Path(copy))
        elif os.path.isfile(source):
            shutil.copy2(source, copy)

    def leading_back(folder: str, names: list[str]) -> list[str]:
        links = (path for name in names if (path := Path(folder, name)).is_symlink())
        absolute = (link for link in links if link.readlink().is_absolute())
        return [link.name for link in absolute if Path(os.path.realpath(link)).is_relative_to(top)]

    try:
        shutil.copytree(top, target, symlinks=True, ignore=leading_back, copy_function=place)
    except shutil.Error as error:
        causes = listed([cause for _, _, cause in error.args[0]], 1)
        raise BadInput(f"--smoke cannot copy {top} to {target}: {causes}") from error


def _packs(app: Bundle, place: Path) -> dict[str, str]:
    """The app must not ask for a pack or fetch one. It writes beside them, so they move too."""
    folders = {pack: gpu_packs.folder_of(pack, app) for pack in app.packs}
    for pack, folder in folders.items():
        if folder is None or store.lacking(pack, str(folder)):
            return {GPU: "off"}
        _mirror(folder, place / pack.id)
    return {store.VARIABLE: str(place)} if folders else {}


def _with_sample(word: str, homes: Sequence[Path], cwd: Path) -> str:
    """Let a word that names the author's file find it, and return the word to pass on.

    A copy is better than another spelling: the word may as well be a subcommand, or an output.
    """
    option, name = re.findall(r"(?s)^(-[^=]*=)?(.*)", word)[0]
    if not name or Path(name).anchor or (Path(name).parts and os.path.lexists(cwd / name)):
        return word
    sample = next((home / name for home in homes if os.path.exists(home / name)), None)
    if sample is None:
        parent = Path(name).parent
        if ".." not in parent.parts and any(os.path.isdir(home / parent) for home in homes):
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
