"""Apps whose dependencies the real uv resolves, offline, from a folder of tiny wheels."""

import json
import os
import sys
import tarfile
from io import BytesIO

import pytest
from uv import find_uv_bin

from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault
from ortbundle.env.resolving import resolve
from ortbundle.env.target import Target
from support import uv_projects
from support.process import run

LINUX = Target("linux", "x86_64", (3, 12), (2, 28))
WINDOWS = Target("windows", "x86_64", (3, 12))
ON_LINUX, ON_WINDOWS = "cp312-cp312-manylinux_2_17_x86_64", "cp312-cp312-win_amd64"

_BACKEND = """
import pathlib, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    (wheel,) = pathlib.Path().glob("*.whl")
    return pathlib.Path(shutil.copy(wheel, folder)).name
"""
BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


class App:
    def __init__(self, top, monkeypatch):
        self.root, self.index, self.work = top / "my app", top / "index", top / "work"
        self.root.mkdir()
        self.index.mkdir()
        self.source, self.progress = self.root / "pyproject.toml", []
        for name in [name for name in os.environ if name.startswith("UV_")]:
            monkeypatch.delenv(name)
        (top / "uv").mkdir()
        (top / "uv/uv.toml").write_text(f"no-index = true\nfind-links = ['{self.index}']\n")
        monkeypatch.setenv("XDG_CONFIG_HOME", str(top))
        monkeypatch.setenv("UV_OFFLINE", "1")
        monkeypatch.setenv("UV_CACHE_DIR", str(top.parent / "uv-cache"))

    def publish(self, name, version="1", requires=(), files=None, **options):
        files = files or {f"{name.replace('-', '_')}.py": f"{version} {options.get('tag')}"}
        uv_projects.wheel(self.index, name, version, requires, files, **options)

    def publish_source(self, name, version="1", **options):
        """An sdist, whose back end gives the wheel that `options` describe."""
        (folder := self.index.parent / f"{name}-{version}").mkdir()
        uv_projects.wheel(folder, name, version, **{"files": {f"{name}.py": ""}} | options)
        metadata = f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n"
        texts = {"backend.py": _BACKEND, "pyproject.toml": BUILD_SYSTEM, "PKG-INFO": metadata}
        with tarfile.open(self.index / f"{folder.name}.tar.gz", "w:gz") as archive:
            archive.add(folder, folder.name)
            for path, text in texts.items():
                (member := tarfile.TarInfo(f"{folder.name}/{path}")).size = len(text)
                archive.addfile(member, BytesIO(text.encode()))

    def write(self, name, content):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def project(self, dependencies, more="", folder="", name="app"):
        head = f'[project]\nname = "{name}"\nversion = "1"\nrequires-python = ">=3.10"\n'
        text = f"{head}dependencies = {json.dumps(dependencies)}\n{more}\n"
        return self.write(os.path.join(folder, "pyproject.toml"), text)

    def script(self, text=""):
        self.source = self.write("app.py", text)

    def uv(self, *arguments):
        run(find_uv_bin(), *arguments, "--python", sys.executable, cwd=self.root, env=os.environ)

    def resolve(self, target=LINUX, *, named=False, using=resolve, **settings):
        self.progress.clear()
        arguments = (self.source, target, Settings(**settings), self.work, self.progress.append)
        return using(*arguments, glibc_is_named=named)

    def installed(self, target=LINUX, **options):
        return list_versions(self.resolve(target, **options))

    def refusal(self, target=LINUX, **options):
        with pytest.raises(Fault) as caught:
            self.resolve(target, **options)
        return str(caught.value)

    @property
    def has_installed(self):
        return any(line.startswith("installing") for line in self.progress)


def list_versions(resolved):
    return {wheel.name: wheel.version for wheel in resolved.environment.sources.wheels}


def read_shipped(resolved):
    return {(file.scheme, file.place): file.path.read_bytes() for file in resolved.list_files()}


def read_notes(resolved):
    return "\n".join(map(str, resolved.findings))
