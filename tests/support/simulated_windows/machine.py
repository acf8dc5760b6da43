"""The simulated machine, and the product's processes on it."""

import errno
import gc
import importlib
import io
import json
import os
import platform
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import filelock

# Importing PyInstaller runs a program of the host, which the simulated machine would refuse.
from PyInstaller.loader import pyimod03_ctypes

from support.simulated_windows import bindings, errors, files, nvidia
from support.simulated_windows.drive import Drive
from support.simulated_windows.errors import failure
from support.simulated_windows.internals import module
from support.simulated_windows.loader import (
    ALTERED_SEARCH_PATH,
    DEFAULT_DIRS,
    DLL_LOAD_DIR,
    KNOWN_DLLS,
    OTHER_SYSTEM_DLLS,
    Loader,
)
from support.simulated_windows.win32 import Functions

_PYTHON, _Popen = sys.executable, subprocess.Popen


class Windows:
    """A new machine in the folder `top`, with no redistributable and no driver."""

    def __init__(self, top, any_dll):
        self.top, self.drive = top, Drive(top)
        self.folder, self.system32 = top / "Windows", top / "Windows" / "System32"
        self.current, self.on_path, self.local_app_data = top / "cwd", top / "bin", top / "Local"
        for folder in (self.system32, self.current, self.on_path, self.local_app_data):
            folder.mkdir(parents=True)
        for name in (*KNOWN_DLLS, *OTHER_SYSTEM_DLLS):
            (self.system32 / f"{name}.dll").write_bytes(any_dll)
        #: What other programs do while the product sleeps.
        self.meanwhile = lambda: None
        #: Each attempt to start a Windows program, as its command and its variables.
        self.started = []
        #: Whether such a program hangs. Otherwise it cannot be started.
        self.programs_hang = False

    def boot(self):
        """Turn this process's Python into one on this machine, for good."""
        # pefile collects garbage at each file, which would go through all of pytest's objects.
        gc.freeze()
        self._builder = _take_out_product()
        os.chdir(self.current)
        os.environ.clear()
        os.environ.update(SYSTEMROOT=str(self.folder), LOCALAPPDATA=str(self.local_app_data))
        os.environ["PATH"], os.pathsep = f"{self.system32};{self.on_path}", ";"
        platform.machine, platform.platform = (lambda: "AMD64"), (lambda: "simulated Windows")
        files.install(self.drive)
        time.sleep = self._sleep
        subprocess.Popen = self._popen
        filelock.FileLock = _FileLock
        _keep_filelock_from_resolving_links()

    def start(self, program, *arguments):
        """Start a process afresh. Those before it can do no more, but keep their files mapped."""
        _take_out_product()
        return Process(self, program, arguments)

    def ortbundle(self, *arguments, status=0, python=None, terminal=False):
        """Run the command line, from a Python that is not on the drive unless one is named."""
        # Importing the builder anew for each command would take most of a test's time.
        _take_out_product()
        sys.modules.update(self._builder)
        process = Process(self, python, ())
        stdout, stderr = io.StringIO(), io.StringIO()
        stdout.isatty = lambda: terminal
        with redirect_stdout(stdout), redirect_stderr(stderr):
            code = module("cli").main(list(map(str, arguments)))
        process.end()
        self._builder = _take_out_product()
        assert code == status, f"{stdout.getvalue()}\n{stderr.getvalue()}"
        return subprocess.CompletedProcess(arguments, code, stdout.getvalue(), stderr.getvalue())

    def verify(self, folder, *options, status=0):
        """No program can be started here, so the probe's failure is waived."""
        options = ("--json", "--waive", "probe-failed", *options)
        return json.loads(self.ortbundle("verify", folder, *options, status=status).stdout)

    def _sleep(self, seconds):
        self.drive.now += seconds
        self.meanwhile()

    def _popen(self, command, **options):
        if command[0] == _PYTHON:
            return _Popen(command, **options)
        # The host must never be handed a Windows program: it may have Wine registered for them.
        self.started.append((command, options.get("env")))
        if not self.programs_hang:
            raise OSError(errno.ENOEXEC, "the simulated Windows runs no program")
        code = "" if command[0] == "taskkill" else "import time; time.sleep(600)"
        return _Popen([_PYTHON, "-ISc", code], **options)


def _take_out_product():
    names = [name for name in sys.modules if name.partition(".")[0] == "ortbundle"]
    return {name: sys.modules.pop(name) for name in names}


def _keep_filelock_from_resolving_links():
    """On Windows it uses `abspath`. The host's `realpath` takes a prefixed path as relative."""
    for name, part in list(sys.modules.items()):
        if name.startswith("filelock") and hasattr(part, "_RESOLVE_DIR"):
            part._RESOLVE_DIR = os.path.abspath


class _FileLock(filelock.FileLock):
    """On Windows, filelock deletes its file once it has closed it."""

    def release(self, force=False):
        was_locked = self.is_locked
        super().release(force)
        if was_locked:
            with suppress(OSError):
                os.unlink(self.lock_file)


class Process:
    """The product in a process, with the DLLs that it has loaded."""

    def __init__(self, windows, program, arguments):
        self.windows = windows
        self.loader = Loader(windows.drive, windows.folder, program or _PYTHON)
        if program:
            self.loader.modules[0].mapping = windows.drive.map_image(str(program))
        self.functions, self.requests = Functions(self.loader), []
        bindings.install(self.loader, self.functions, self.requests)
        sys.executable = str(program or _PYTHON)
        sys.argv = [sys.executable, *map(str, arguments)]
        self.runtime = module("runtime")
        self.host = importlib.reload(module("_app.common.host"))
        self.host.OS = "windows"

    def as_python_folder(self, root):
        module("runtime.folder").start(str(root))
        return self

    def as_frozen(self, root, hook="_app.startup"):
        """Do what PyInstaller's bootloader does, then run its ctypes hook and our runtime hook."""
        self.loader.dll_directory = sys._MEIPASS = str(root)
        pyimod03_ctypes.install()
        module(hook).start(str(root))
        return self

    def import_extension(self, path):
        return self.loader.load(str(path), DEFAULT_DIRS | DLL_LOAD_DIR)

    def use_provider(self, folder, wheels_names):
        """Make each request of the loader that the provider in `folder` can lead to."""
        self.loader.load(f"{folder}/onnxruntime_providers_shared.dll", ALTERED_SEARCH_PATH)
        self.loader.load(f"{folder}/onnxruntime_providers_cuda.dll", ALTERED_SEARCH_PATH)
        self.open_by_name(wheels_names)

    def open_by_name(self, wheels_names):
        # The list grows meanwhile.
        for dll in self.loader.modules:
            self.loader.bind(dll.delayed)
            for name in nvidia.opened_by(dll.name, wheels_names):
                try:
                    self.loader.load(name)
                except OSError:
                    raise failure(errors.MOD_NOT_FOUND, f"{name}, for {dll.name}") from None

    @property
    def loaded(self):
        """The paths of the DLLs in the process that are not Windows' own."""
        return [Path(m.path) for m in self.loader.modules[1:] if m.exports is not None]

    def end(self):
        assert not self.functions.files, "a handle was left open"
        self.loader.unload()
