"""An app with GPU packs, made without PyInstaller. Its `onnxruntime` only says where it is from."""

import contextlib
import hashlib
import json
import os
import pty
import random
import select
import subprocess
import sys
import time

from ortbundle._app.common import manifest
from ortbundle._app.common.manifest import GpuSupport
from ortbundle._app.common.pack import OWN_ARCHIVES
from support import gpu_packs
from support.process import run

WHERE = "import onnxruntime; print(onnxruntime.WHERE)"
PROBLEM = "import ortbundle.runtime as r; print((r.status()['problem'] or {}).get('code'))"
LIBRARY = "nvidia/lib/libcudart.so.12"
#: Pascal and Ampere on CUDA 12, Ampere and Blackwell on CUDA 13.
GPUS = {
    13: [(61, "none"), (86, "native", "580", 13000), (120, "native", "580", 13000), (0, "none")],
    12: [(61, "native", "525", 12000), (86, "native", "525", 12000), (120, "none"), (0, "none")],
}
# It does what PyInstaller's bootloader and the runtime hooks do. A child gets the same variables.
_PROGRAM = """#!{python}
import os, sys
sys.executable, sys.dont_write_bytecode = __file__, True
sys._MEIPASS = os.path.join(os.path.dirname(__file__), "_internal")
sys.path.insert(0, sys._MEIPASS)
exec(os.environ["BEFORE"])
from ortbundle._app.packs.startup import start
start(sys._MEIPASS)
exec(os.environ["CODE"])
"""
# In the packs, this runs what a test has put in the variable.
_PACKAGE = """import os
WHERE = {!r}
exec(os.environ.get({!r}, ""))
from .capi.part import PART
class InferenceSession:
    _create_inference_session = print
"""


def package(where, variable):
    return {
        "onnxruntime/__init__.py": _PACKAGE.format(where, variable).encode(),
        "onnxruntime/capi/__init__.py": b"",
        "onnxruntime/capi/part.py": f"PART = {where!r}\n".encode(),
    }


class App:
    """Its packs' archives lie in `server`'s folder. `machine` is a stand-in driver's folder."""

    def __init__(self, top, server, library, machine, folder="my app"):
        self.top, self.server, self.machine = top, server, machine
        self.program, self.contents = top / folder / "app", top / folder / "_internal"
        self.home = top / "home"
        self.place = self.home / ".local/share/ortbundle/demo/ortbundle-gpu"
        for name, content in package("app", "IN_APP").items():
            (self.contents / name).parent.mkdir(parents=True, exist_ok=True)
            (self.contents / name).write_bytes(content)
        self.program.write_text(_PROGRAM.format(python=sys.executable))
        self.program.chmod(0o755)
        self.library, self.settings = library, {}
        #: The name and version under `[project]`, and the name of the user's folder for packs.
        self.project, self.data_folder = "demo 1", "demo"
        self.packs = {cuda: self.pack(cuda) for cuda in GPUS}
        self.set()

    def pack(self, cuda, **fields):
        sha256 = hashlib.sha256(self.library).hexdigest()
        files = (manifest.File(LIBRARY, len(self.library), sha256, "nvidia-runtime", "1", ""),)
        target = manifest.BuiltFor("linux", "x86_64", cuda, 9)
        gpus = tuple(GpuSupport(*row) for row in GPUS[cuda])
        own = manifest.Manifest(target, {}, files, (LIBRARY,), (), (), (), gpus=gpus, layout="pack")
        content = {manifest.NAME: own._replace(**fields).dumps().encode()}
        large = {LIBRARY: self.library, "nvidia/data": random.Random(cuda).randbytes(300_000)}
        served = package(f"cuda{cuda}", "IN_PACK") | large
        return gpu_packs.pack(
            gpu_packs.archive(self.contents / OWN_ARCHIVES / f"own{cuda}.zip", content),
            gpu_packs.archive(self.server.folder / f"cuda{cuda}.whl", served, self.server.url),
            gpus=gpus,
            cuda=cuda,
        )

    def set(self, **settings):
        self.settings |= {name.replace("_", "-"): value for name, value in settings.items()}
        target, packs = manifest.BuiltFor("linux", "x86_64"), tuple(self.packs.values())
        found = manifest.Manifest(target, self.settings, *[()] * 5, packs=packs)
        found = found._replace(app=self.project, data_folder=self.data_folder)
        (self.contents / manifest.NAME).write_text(found.dumps())
        return self

    def folder(self, cuda=13):
        return self.place / self.packs[cuda].id

    def variables(self, code=WHERE, before="", **more):
        known = {"HOME": self.home, "LD_LIBRARY_PATH": self.machine or "", "PATH": self.top / "bin"}
        return {k: str(v) for k, v in (known | {"CODE": code, "BEFORE": before} | more).items()}

    def run(self, code=WHERE, *, arguments=(), status=0, **variables):
        env = self.variables(code, **variables)
        result = run(self.program, *arguments, env=env, cwd="/", status=status, timeout=60)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def command(self, *arguments, **options):
        return self.run("print('app ran')", arguments=("--ortbundle-gpu", *arguments), **options)

    def installed(self, **options):
        """Install the pack, and have its first start behind it."""
        self.command("install", **options)
        self.run(**options)
        self.server.forget()
        return self

    def status(self, **options):
        return json.loads(self.command("status", "--json", **options).stdout)

    def spawn(self, code=WHERE, **variables):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([self.program], env=self.variables(code, **variables), **pipes)

    def desktop_program(self, name, script):
        """Put a shell script where the desktop's program would be. It logs its arguments."""
        path = self.top / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f'#!/bin/sh\necho "$@" >> "{path}.log"\n{script}\n')
        path.chmod(0o755)
        return path.with_suffix(".log")

    @contextlib.contextmanager
    def in_terminal(self, code=WHERE, stdin=None, **variables):
        terminal = Terminal(self.program, self.variables(code, **variables), stdin)
        with terminal.process:
            try:
                yield terminal
            finally:
                terminal.process.kill()
                os.close(terminal.near)


class Terminal:
    """A program whose controlling terminal is ours. Its standard output is a pipe."""

    def __init__(self, program, env, stdin):
        self.near, far = pty.openpty()
        self.shown = ""
        env["BEFORE"] += "\nos.getsid(0) == os.getpid() and os.close(os.open(os.ttyname(2), 2))"
        # A shell's background job, which these tests may be, passes on that SIGINT is ignored.
        env["BEFORE"] += "\nimport signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
        streams = {"stdin": stdin or far, "stdout": subprocess.PIPE, "stderr": far}
        self.process = subprocess.Popen([program], env=env, start_new_session=True, **streams)
        os.close(far)

    def _read(self):
        assert select.select([self.near], [], [], 30)[0], self.shown
        try:
            self.shown += os.read(self.near, 4096).decode()
        except OSError:
            return False
        return True

    def wait_for(self, text, then_type=""):
        while text not in self.shown:
            assert self._read(), self.shown
        os.write(self.near, then_type.encode())

    def finish(self):
        """Return the standard output."""
        while self._read():
            pass
        assert self.process.wait(30) == 0, self.shown
        return self.process.stdout.read().decode()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
