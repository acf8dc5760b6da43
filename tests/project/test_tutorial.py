"""The commands for one's own project, as the tutorial, the README and the manual have them."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import real
from support.bundles import EXAMPLE, out_of_reach, regular_files, run_bare
from support.dpkg import Root, extract
from support.environments import PROJECT
from support.prerequisites import tool
from support.process import run

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="follows the commands for Linux"),
]
#: It installs a .deb into a scratch root. A package of Debian must be on the machine already.
SUDO = """#!/bin/sh
case "$*" in
  "apt install ./"*) exec {dpkg} --install "$3" ;;
  "apt remove "*) exec {dpkg} --remove "$3" ;;
  "apt install "*) exec dpkg --status "$3" ;;
esac
exit 1
"""


class Reader:
    """Types into bash, which keeps its folder and its variables from one block to the next."""

    def __init__(self, scratch):
        for name in ("git", "makensis", "objdump"):
            tool(name)
        run("git", "clone", PROJECT, scratch / "clone")
        self.url, self.data = (scratch / "clone").as_uri(), scratch / "data"
        self.folder, self._state = scratch / "empty", scratch / "variables"
        self.folder.mkdir()
        self.root, programs = Root(scratch / "root"), scratch / "bin"
        programs.mkdir()
        (programs / "uv").symlink_to(find_uv_bin())
        (programs / "sudo").write_text(SUDO.format(dpkg=shlex.join(self.root.command)))
        (programs / "sudo").chmod(0o755)
        path = os.pathsep.join([str(programs), f"{self.root.path}/usr/bin", os.environ["PATH"]])
        self.env = {**os.environ, "PATH": path, "XDG_DATA_HOME": str(self.data)}
        self.env |= {"UV_TOOL_DIR": str(scratch / "tools"), "UV_TOOL_BIN_DIR": str(programs)}
        self.env.pop("VIRTUAL_ENV", None)

    def type(self, commands):
        script = f"exec 2>&1\n{commands}\nenv -0 > {shlex.quote(str(self._state))}"
        output = run("bash", "-aec", script, cwd=self.folder, env=self.env, timeout=1800).stdout
        self.env = dict(pair.split("=", 1) for pair in self._state.read_text().split("\0")[:-1])
        self.folder = Path(self.env["PWD"])
        return output

    def pack_files(self):
        stats = {path: path.stat() for path in regular_files(self.data, "*.so*")}
        return {path: (stat.st_ino, stat.st_mtime_ns) for path, stat in stats.items()}


@pytest.fixture(scope="module")
def followed(module_scratch):
    """The reader at the page's end, and the pack's files after each block of commands."""
    if real.has_gpu():
        pytest.skip("the tutorial shows the output of a machine without a GPU")
    reader, packs, output = Reader(module_scratch), [], ""
    page = (PROJECT / "docs/tutorial.md").read_text("utf-8")
    page = page.replace("file:///path/to/ortbundle", shlex.quote(reader.url))
    blocks = re.findall(r"(?s)(?:`([^`\n]+)`:\n\n)?```(\w+)\n(.*?)```", page)
    assert 2 * len(blocks) == page.count("```")
    for name, kind, text in blocks:
        if kind == "sh":
            output = reader.type(text)
            packs.append(reader.pack_files())
        elif kind == "text":
            for line in text.splitlines():
                pattern = ".+".join(map(re.escape, line.split("...")))
                assert re.search(f"(?m)^{pattern}$", output), f"no {line!r} in:\n{output}"
        elif kind != "powershell":
            with (reader.folder / name).open({"python": "w", "toml": "a"}[kind]) as file:
                file.write(text)
    return reader, packs


def test_tutorial_ends_in_small_installers_whose_app_runs_by_itself(followed):
    reader, _ = followed
    setup = reader.folder / "release/brightness-0.1.0-setup.exe"
    deb = reader.folder / "release/brightness_0.2.0_amd64.deb"
    assert all(25e6 < path.stat().st_size < 70e6 for path in (setup, deb))
    program = extract(deb, reader.folder / "unpacked") / "usr/bin/brightness"
    with out_of_reach(*(reader.folder / name for name in (".venv", "src", "dist", "build"))):
        output = run_bare(program, "0", "0", "100").stdout
    assert output == "version 0.2.0: 11 on CPUExecutionProvider\n"


def test_tutorial_removes_the_app(followed):
    assert followed[0].root.files() == set()


def test_tutorial_fetches_the_pack_once_and_removes_it(followed):
    *before, installed, updated, removed = followed[1]
    assert not any(before)
    names = {real.stem(path) for path in installed}
    assert "cublasLt" in names
    assert "cudnn_ops" not in names
    assert updated == installed
    assert not removed


def start_project(scratch):
    reader = Reader(scratch)
    reader.type(f"uv init --package --python {shlex.quote(sys.executable)} app; cd app")
    source = (EXAMPLE / "app.py").read_text() + "\ndef main():\n    pass\n"
    (reader.folder / "src/app/__init__.py").write_text(source)
    (reader.folder / "src/app/model.onnx").write_bytes((EXAMPLE / "model.onnx").read_bytes())
    return reader


def read_console_block(page, url):
    """Return the commands of the page's first such block, and its last line."""
    block = re.search(r"(?s)```console\n(.*?)```", (PROJECT / page).read_text("utf-8"))[1]
    return re.findall(r"(?m)^\$ (.*)", block.replace("URL", url)), block.splitlines()[-1]


def test_commands_of_the_readme_in_ones_own_project(scratch):
    reader = start_project(scratch)
    commands, last_line = read_console_block("README.md", reader.url)
    output = reader.type("\n".join(["uv add --no-sync onnxruntime-gpu", *commands]))
    assert last_line in output.splitlines()
    assert (reader.folder / last_line).stat().st_size < 70e6


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_commands_for_a_frozen_app_in_ones_own_project(scratch, installer):
    reader = start_project(scratch)
    # The pip that comes with Python 3.11 refuses a URL without a host.
    url = reader.url.replace("file://", "file://localhost") if installer == "pip" else reader.url
    (install, build), last_line = read_console_block("docs/frozen.md", url)
    if installer == "pip":
        reader.type(f"{shlex.quote(sys.executable)} -m venv .venv; . .venv/bin/activate")
        install, build = install.partition("# or: ")[2], build.removeprefix("uv run ")
    output = reader.type(f"{install}\n{build}")
    assert last_line == "level reached: load"
    assert f"level reached: {real.top_level()}" in output
    assert not list(reader.folder.glob("dist/app/**/libcublas*"))
    with out_of_reach(reader.folder / ".venv"):
        assert "207.0, 306.0" in run_bare(reader.folder / "dist/app/app").stdout
