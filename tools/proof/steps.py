"""The steps. Each raises where it fails, and may return a line on what it has seen."""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from proof import checks, files, models, processes
from proof.environment import INTERPRETER, Environment
from proof.installers import APP_ID, Installer
from proof.machine import Driver
from proof.processes import Process
from proof.report import Failure

#: The finding that refuses to replace a running program, or a folder with an open file in it.
#: Linux lets both go on with the files that they have, so there the command must succeed.
REFUSAL_WHILE_IN_USE = {"win32": "output-locked", "linux": None}
#: No ANSI code page of Windows has all of these letters.
_AWKWARD = "Müller 测试 ไทย (x86)"
_PROGRAM = "app.exe" if os.name == "nt" else "app"
_HERE = Path(__file__).parent
_SPEC = """import os
import sys

if "PROVE_PAUSE" in os.environ:
    print("the spec is running", flush=True)
    sys.stdin.read()
a = Analysis(["app.py"])
exe = EXE(PYZ(a.pure), a.scripts, exclude_binaries=True, name="app")
COLLECT(exe, a.binaries, a.datas, name="app")
"""
_VERSION, _NEXT_VERSION = "1.2rc1+proof", "1.2"
_PROJECT = '[project]\nname = "app"\nversion = "{}"\nscripts.app = "app:start"\ndependencies = {}\n'
# On Linux, a portable app needs Python 3.11.
_PORTABLE = ("--portable", "--hardlink", f"--python=3.{max(sys.version_info.minor, 11)}")
#: A file that only the first version has, and one that the user saves in the app's folder.
_DROPPED, _SAVED = "dropped.txt", "_internal/saved.txt"
_BUILD = ("ortbundle", "build", "app.spec", "--no-verify")
_VENDOR = ("ortbundle", "vendor", "dist/app", "--no-verify")


class Steps:
    """All of them work in `folder`. Each way makes its `dist/app`, which is then moved."""

    def __init__(self, env: Environment, folder: Path, driver: Driver | None) -> None:
        self.env = env
        self._folder = folder
        self._driver = driver
        self._output = folder / "dist" / "app"
        self._models = folder / "models"
        self.release = folder / "release"
        self._data = folder / f"{_AWKWARD} data"
        #: With no GPU, only `force` has an app install and use its pack.
        self._as_user = dict.fromkeys(("LOCALAPPDATA", "XDG_DATA_HOME"), str(self._data))
        self._as_user |= {"NO_PROXY": "127.0.0.1", "ORTBUNDLE_GPU": "" if driver else "force"}
        self.installer = Installer(self.moved("installer"), self._as_user)

    def moved(self, way: str) -> Path:
        return self._folder / f"{_AWKWARD} {way}"

    def discard(self, app: Path) -> None:
        # What cannot be deleted now is tried again, and reported, by the last step.
        for folder in (app, self._output.parent, self._data):
            with contextlib.suppress(OSError):
                files.remove(folder)

    def prepare(self) -> str:
        shutil.copy(_HERE / "app.py", self._folder)
        (self._folder / "app.spec").write_text(_SPEC)
        models.write(self._models)
        made = self.env.make(self._folder)
        self._write_project(_VERSION)
        return made

    def build(self) -> str:
        self._tool(*_BUILD)
        return _size(self._output)

    def pyinstaller(self) -> str:
        self._tool("PyInstaller", "app.spec", "--workpath", "plain", "--log-level", "WARN")
        return _size(self._output)

    def vendor(self) -> str:
        self.env.python_folder(self._output, self._folder)
        shutil.copy(_HERE / "app.py", self._output)
        self._tool(*_VENDOR)
        return _size(self._output)

    def portable(self) -> str:
        self._build_project(*_PORTABLE)
        return _size(self._output)

    def trim(self, app: Path, model: str) -> str:
        self._build_project("--stand-ins", "--model", self._models / f"{model}.onnx")
        self.move(app)
        left_out = [row["name"] for row in _manifest(app)[1]["left_out"] if row.get("trimmed")]
        if not left_out:
            raise Failure("--model has left nothing out")
        return f"{_size(app)}; libraries left out: {len(left_out)}"

    def build_with_pack(self, url: str) -> str:
        self._build_project(*_list_pack_options(url))
        self._tool("ortbundle", "pack", self._output, "-o", self.release)
        files.remove(self._output.with_name("app.gpu-packs"))
        return f"the app is {_size(self._output)}, and all its archives {_size(self.release)}"

    def install(self, app: Path) -> str:
        files.move(self._output, app)
        command = (*_command(app), "--ortbundle-gpu", "install")
        processes.run(*command, cwd=self._folder, variables=self._as_user)
        self._verify(app, "load")
        return _size(self._data)

    def make_installers(self, url: str) -> str:
        """Their pack is that of the frozen app, so its zips are in the release's folder already."""
        (self._folder / _DROPPED).touch()
        options = (*_PORTABLE, *_list_pack_options(url), f"--app-id={APP_ID}")
        for version, more in ((_NEXT_VERSION, ()), (_VERSION, (f"--add-data={_DROPPED}",))):
            self._write_project(version)
            self._build_project(*options, *more, version=version)
            self._tool("ortbundle", "pack", self._output, "--installer", "-o", self.release)
        files.remove(self._output.parent)
        file = self._find_installer(_VERSION)
        return f"{file.name} has {file.stat().st_size / 1e6:,.0f} MB"

    def run_installer(self) -> None:
        self.installer.install(self._find_installer(_VERSION))
        (self.installer.app / _SAVED).touch()

    def upgrade(self) -> str:
        app = self.installer.app
        (dropped,) = app.rglob(_DROPPED)
        self.installer.upgrade(self._find_installer(_NEXT_VERSION))
        if dropped.exists() or _manifest(app)[1]["product"]["version"] != _NEXT_VERSION:
            raise Failure("the first version, or a file of it, is still there")
        # The app installs no pack by itself, so this passes only if the upgrade has kept it.
        self._verify(app, "load")
        return self.run(app, "CPU")

    def uninstall(self) -> None:
        self.installer.remove()
        checks.has_only(self.installer.app, [self.installer.app / _SAVED])
        if self.installer.removes_the_pack and any(self._data.rglob("cuda*/ortbundle.json")):
            raise Failure("the uninstaller has left the GPU pack")

    def build_twice(self) -> None:
        """The first run stops in its spec, so the two meet however fast the machine is."""
        with self._start(*_BUILD, PROVE_PAUSE="1") as first:
            first.wait_for("the spec is running")
            with self._start(*_BUILD) as second:
                second.wait_for("waiting for another run")
                first.finish()
                second.finish()

    def build_while_running(self) -> str:
        return self._while_in_use(self._running(), _BUILD)

    def build_while_held(self) -> str:
        # Python opens a file without FILE_SHARE_DELETE, as most programs on Windows do.
        held = (self._output / "_internal" / "base_library.zip").open("rb")
        return self._while_in_use(held, _BUILD)

    def vendor_while_running(self) -> str:
        return self._while_in_use(self._running(), _VENDOR)

    def move(self, app: Path) -> None:
        files.move(self._output, app)
        self._verify(app, "load")

    def compute(self, app: Path, names: Sequence[str]) -> None:
        self._verify(app, "compute", *(f"--model={self._models / n}.onnx" for n in names))

    def run(self, app: Path, device: str) -> str:
        scratch = Path(tempfile.mkdtemp(dir=self._folder))
        answer = scratch / "answer.json"
        trace = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(scratch / "trace")}
        command = (*_command(app), device, self._models, answer)
        output = processes.run(*command, cwd=scratch, variables=trace | self._as_user)
        seen = json.loads(answer.read_bytes())
        for file in scratch.glob("trace.*"):
            seen["loaded"] += checks.traced(os.fsdecode(file.read_bytes()))
        contents, manifest = _manifest(app)
        plan = [contents / file["path"] for file in manifest["files"]]
        for path in self._data.glob("ortbundle/*/*/cuda*/ortbundle.json"):
            plan += (path.parent / file["path"] for file in json.loads(path.read_bytes())["files"])
        try:
            computed = checks.results(seen["models"], device)
            return f"{computed}; {checks.libraries(seen['loaded'], app, plan)}"
        except Failure as failure:
            # Only the end of a long text is shown, and the check's own lines matter most.
            cause, _, details = str(failure).partition("\n")
            raise Failure(f"{cause}\n{output}\n{details}") from None

    def doctor(self, app: Path) -> str:
        return checks.doctor(self._doctor(app), self._driver)

    def doctor_on_gpu(self, app: Path) -> str:
        all_visible = "CUDA_VISIBLE_DEVICES" not in os.environ
        return checks.doctor_on_gpu(self._doctor(app), self._driver, all_visible=all_visible)

    def pack(self, app: Path) -> str:
        # The size is one that takes several archives.
        self._tool("ortbundle", "pack", app, "-o", self.release, "--level=1", "--max-size=1GB")
        return f"{len(checks.archives(self.release))} archives, {_size(self.release)}"

    def unpack(self, app: Path) -> None:
        if app.exists():
            raise Failure(f"{app} could not be deleted, so the archives would prove nothing")
        archives = sorted(path for path in self.release.iterdir() if path.suffix != ".sha256")
        command = (self.env.python, "-I", _HERE / "unpack.py", app.parent, *archives)
        try:
            processes.run(*command, cwd=self._folder)
        finally:
            self.discard(self.release)
        self._verify(app, "load")

    def _find_installer(self, version: str) -> Path:
        (file,) = self.release.glob(self.installer.pattern.format(version=version))
        return file

    def _write_project(self, version: str) -> None:
        text = _PROJECT.format(version, json.dumps(self.env.pin()))
        (self._folder / "pyproject.toml").write_text(text)

    def _build_project(self, *options: str | Path, version: str = _VERSION) -> None:
        # On Windows this folder has uv's cache too, so another would download every wheel again.
        usual = {"LOCALAPPDATA": os.environ.get("LOCALAPPDATA", "")}
        self._tool("ortbundle", "build", ".", "--smoke=wait", "--no-verify", *options, **usual)
        resource = f"{version}\0".encode("utf-16-le")
        if os.name == "nt" and resource not in (self._output / _PROGRAM).read_bytes():
            raise Failure(f"{_PROGRAM} has no version resource")

    def _while_in_use(
        self, holder: contextlib.AbstractContextManager[object], command: Sequence[str]
    ) -> str:
        code = REFUSAL_WHILE_IN_USE[sys.platform]
        with holder, self._start(*command) as process:
            output = process.finish(1 if code else 0)
            if code and f"[{code}]" not in output:
                raise process.failure(f"it failed, but not with {code}")
        if not code:
            return "went through, as it must on this system"
        self._verify(self._output, "closure")
        self._tool(*command)
        return f"refused with {code}, did no harm, and went through afterwards"

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        with processes.start(*_command(self._output), "wait", cwd=self._folder) as app:
            app.wait_for("the app is running")
            yield
            app.finish()

    def _verify(self, app: Path, level: str, *options: str) -> None:
        """With a GPU, `verify` goes on to compute, and a failure there is another step's."""
        with self._start("ortbundle", "verify", app, "--require", level, *options) as process:
            try:
                process.finish()
            except Failure:
                errors = set(re.findall(r"^error\[(.+?)\]", process.output, re.MULTILINE))
                if level == "compute" or errors != {"compute-failed"}:
                    raise

    def _doctor(self, app: Path) -> Any:
        answer = self._folder / "doctor.json"
        answer.unlink(missing_ok=True)
        options = ("--ortbundle-doctor", "--json", "--output", answer)
        processes.run(*_command(app), *options, cwd=self._folder)
        return json.loads(answer.read_bytes())

    def _tool(self, *command: str | Path, **variables: str) -> None:
        with self._start(*command, **variables) as process:
            process.finish()

    def _start(
        self, *command: str | Path, **variables: str
    ) -> contextlib.AbstractContextManager[Process]:
        variables = self._as_user | variables
        variables["PYINSTALLER_CONFIG_DIR"] = str(self._folder / "cache")
        python = (self.env.python, "-m")
        return processes.start(*python, *command, cwd=self._folder, variables=variables)


def _list_pack_options(url: str) -> tuple[str, ...]:
    return "--gpu-pack", f"--gpu-pack-url={url}", "--gpu-pack-install=manual"


def _command(app: Path) -> tuple[str | Path, ...]:
    if (app / "app.py").exists():
        return app / INTERPRETER, "-I", "-B", app / "app.py"
    return (app / _PROGRAM,)


def _manifest(app: Path) -> tuple[Path, Any]:
    contents = app if (app / "app.py").exists() else app / "_internal"
    return contents, json.loads((contents / "ortbundle.json").read_bytes())


def _size(folder: Path) -> str:
    real = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return f"{sum(path.stat().st_size for path in real) / 1e6:,.0f} MB"
