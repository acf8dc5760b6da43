"""The environment to build from, and a Python folder for `vendor` to fill."""

import hashlib
import importlib.metadata
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

from proof.processes import run

_WINDOWS = os.name == "nt"
_SHIPPED = r"onnxruntime-gpu|numpy|nvidia-.*"
#: What the app imports. The nvidia wheels are left for `vendor` to bring.
_APP_PACKAGES = ("onnxruntime*", "numpy*")
#: Of a Python from python.org, what its embedded form has.
_WINDOWS_PYTHON = ("python.exe", "python3*.dll", "vcruntime*.dll", "zlib*.dll", "DLLs", "Lib")
_NOT_COPIED = shutil.ignore_patterns("__pycache__", "site-packages", "test", "tests")
#: From the top of a Python folder.
INTERPRETER = "python.exe" if _WINDOWS else "bin/python"


class Environment:
    clone = Path(__file__).resolve().parents[2]

    def __init__(self, work: Path, cuda: int) -> None:
        self.cuda = cuda
        self.root = work / f"cuda{cuda}-python{sysconfig.get_python_version()}"
        self.python = self.root / ("Scripts/python.exe" if _WINDOWS else "bin/python")

    def make(self, cwd: Path) -> str:
        """Install the clone as a user would. Nothing is fetched while it stays as it was."""
        stamp, digest = self.root / "installed-from", self._digest()
        if stamp.is_file() and stamp.read_text() == digest:
            return "reused"
        stamp.unlink(missing_ok=True)
        run(sys.executable, "-m", "venv", self.root, cwd=cwd)
        # uv unpacks the wheels several times as fast as pip, and links them from its cache.
        run(self.python, "-m", "pip", "install", "uv", cwd=cwd)
        install = ("pip", "install", "--python", self.python, "--reinstall-package", "ortbundle")
        wanted = f"ortbundle[cu{self.cuda},portable] @ {self.clone.as_uri()}"
        run(self.python, "-m", "uv", *install, wanted, cwd=cwd)
        stamp.write_text(digest)
        return "installed"

    def packages(self) -> str:
        return ", ".join(self.pin(f"ortbundle|pyinstaller|{_SHIPPED}")).replace("==", " ")

    def pin(self, names: str = _SHIPPED) -> list[str]:
        """Return requirements for the installed versions of the packages that `names` matches."""
        found = importlib.metadata.distributions(path=[str(_site(self.root))])
        return sorted(f"{d.name}=={d.version}" for d in found if re.fullmatch(names, d.name))

    def python_folder(self, folder: Path, cwd: Path) -> None:
        """Make a Python that has ONNX Runtime, and neither ortbundle nor NVIDIA's libraries."""
        if _WINDOWS:
            # A virtual environment's python.exe only starts the real one, in another folder, and
            # that folder is the first in which Windows looks for a DLL.
            copy_matching(Path(sys.base_prefix), _WINDOWS_PYTHON, folder)
        else:
            # A distribution's Python cannot be copied, and no library is looked for beside it.
            run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=cwd)
        copy_matching(_site(self.root), _APP_PACKAGES, _site(folder))

    def _digest(self) -> str:
        digest = hashlib.sha256(f"{sys.base_prefix!a} {self.root!a}".encode())
        sources = (path for top in ("src", "hooks") for path in (self.clone / top).rglob("*"))
        for path in sorted((*sources, self.clone / "pyproject.toml")):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(bytes(path.relative_to(self.clone)) + path.read_bytes())
        return digest.hexdigest()


def copy_matching(source: Path, patterns: tuple[str, ...], target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for path in (path for pattern in patterns for path in source.glob(pattern)):
        if path.is_dir():
            shutil.copytree(path, target / path.name, ignore=_NOT_COPIED)
        else:
            shutil.copy(path, target)


def _site(prefix: Path) -> Path:
    library = "Lib" if _WINDOWS else f"lib/python{sysconfig.get_python_version()}"
    return prefix / library / "site-packages"
