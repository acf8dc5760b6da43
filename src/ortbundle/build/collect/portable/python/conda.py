"""Have py-rattler install a package of conda-forge for a target, and explain why it could not."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from ortbundle._app.common.text import format_version
from ortbundle.build.collect.portable.python.contents import Contents
from ortbundle.build.collect.portable.python.installation import Installation
from ortbundle.build.collect.portable.python.relocation import NOWHERE
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.target import Target
from ortbundle.native.binary.fingerprint import sha256_of

_SUBDIRS = {
    ("linux", "x86_64"): "linux-64",
    ("linux", "aarch64"): "linux-aarch64",
    ("windows", "x86_64"): "win-64",
    ("windows", "aarch64"): "win-arm64",
}
_OR_A_FOLDER = "or name a Python's folder with --python"
_MAX_CAUSE_LENGTH = 400


class Package(NamedTuple):
    #: As conda takes it.
    spec: str
    title: str
    #: How to do without the download. It ends a message, and begins with "or".
    otherwise: str


def get_channel() -> str:
    """Return conda-forge, on the server that conda's own variable names, if that is set."""
    server = os.environ.get("CONDA_CHANNEL_ALIAS", "").strip().rstrip("/")
    return f"{server}/conda-forge" if server else "conda-forge"


def is_offline() -> bool:
    return os.environ.get("CONDA_OFFLINE", "").strip().lower() in ("1", "true", "yes", "on")


def install_python(target: Target, work: Path, timeout: int) -> Installation:
    """Install it under `work`, with `NOWHERE` written into its files as their place."""
    version = format_version(target.python)
    # The name of a build tells it from the free-threaded one, and from PyPy.
    build = "*_cpython" if target.python < (3, 13) else "*_cp{}{}".format(*target.python)
    package = Package(f"python {version}.* {build}", f"Python {version}", _OR_A_FOLDER)
    return Installation(install_package(package, target, work, timeout))


def install_package(package: Package, target: Target, work: Path, timeout: int) -> Path:
    """Return its folder under `work`. `timeout` is the limit in seconds for each request."""
    title, otherwise = package.title, package.otherwise
    if importlib.util.find_spec("rattler") is None:
        raise BadInput(
            f'downloading {title} needs py-rattler; install "ortbundle[portable]", {otherwise}'
        )
    if (target.os, target.machine) not in _SUBDIRS:
        raise BadInput(f"no {title} can be downloaded for {target.os} on {target.machine}")
    linux = {"__unix": "0", "__linux": "3.10", "__glibc": format_version(target.glibc)}
    folder, answer = work / "conda", work / "answer.json"
    request = {
        "channel": get_channel(),
        "timeout": timeout,
        "offline": is_offline(),
        "spec": package.spec,
        "subdir": _SUBDIRS[target.os, target.machine],
        "system": {"__win": "10"} if target.is_windows else linux,
        "folder": str(folder),
        "prefix": NOWHERE,
        "answer": str(answer),
    }
    command = [sys.executable, str(Path(__file__).with_name("download.py"))]
    child = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True)
    if not answer.exists():
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise BadInput(
            f"py-rattler ended with status {child.returncode}: {_shorten(last_line)}; "
            f'install "ortbundle[portable]" again, {otherwise}'
        )
    if failure := json.loads(answer.read_bytes()):
        raise BadInput(_explain(failure["error"], _shorten(failure["message"]), package, target))
    return folder.resolve()


def _explain(error: str, cause: str, package: Package, target: Target) -> str:
    wanted, otherwise = f"{package.title} for {target.os}", package.otherwise
    if error == "SolverError":
        wanted += f" with glibc {format_version(target.glibc)}" if target.glibc else ""
        return f"conda-forge has no {wanted} ({cause}); choose another version, {otherwise}"
    if error == "ConfigError":
        return (
            f"the settings of rattler or pixi cannot be read: {cause}; "
            "correct their config.toml, which is in ~/.config/rattler or ~/.pixi, for instance"
        )
    fix = "check the network and HTTPS_PROXY, set CONDA_CHANNEL_ALIAS to a mirror"
    fix = "unset CONDA_OFFLINE" if is_offline() else fix
    return f"cannot download {wanted} from conda-forge: {cause}; {fix}, {otherwise}"


def _shorten(message: str) -> str:
    """Return one line, without the credentials that the address of a mirror may have."""
    message = re.sub(r"(?<=://)[^/\s]*@|(?<=/t/)[^/\s]+", "***", message)
    return " ".join(message.split())[:_MAX_CAUSE_LENGTH]


def check_hashes(python: Installation, contents: Contents) -> None:
    """rattler checks what it downloads, but not its cache, which other environments link to."""
    entries = {
        python.folder / entry["_path"]: (entry, record)
        for record in python.records
        for entry in record["paths_data"]["paths"]
    }
    for file in contents.files.values():
        entry, record = entries[file.source.resolve()]
        expected = entry.get("sha256_in_prefix") or entry.get("sha256")
        if expected and sha256_of(file.source) != expected:
            cached = record["extracted_package_dir"]
            raise BadInput(f"{entry['_path']} has been changed in {cached}; delete that folder")
