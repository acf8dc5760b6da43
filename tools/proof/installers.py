"""Install and remove an app silently, with the installer that `pack` writes for this system."""

import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from proof import processes

APP_ID = "org.ortbundle.proof"
_SECONDS_TO_UNINSTALL = 300


class Setup:
    """It is installed for this user, who has an entry in the list of apps until `remove`."""

    pattern = "app-{version}-setup.exe"
    removes_the_pack = True

    def __init__(self, place: Path, variables: Mapping[str, str]) -> None:
        self.app, self._variables = place, variables

    @staticmethod
    def find_missing_tool() -> str:
        usual = os.path.join(os.environ.get("PROGRAMFILES(X86)", ""), "NSIS", "makensis.exe")
        return "" if shutil.which("makensis") or shutil.which(usual) else "NSIS"

    def install(self, file: Path) -> None:
        # NSIS takes no quotes here, and an argument with a space would get them.
        self._run(file, "/S", "/CurrentUser", "/GpuPack", *f"/D={self.app}".split(" "))

    def upgrade(self, file: Path) -> None:
        """With no /D=, the setup has to find the earlier version."""
        self._run(file, "/S")

    def remove(self) -> None:
        uninstaller = self.app / f"uninstall-{APP_ID}.exe"
        self._run(uninstaller, "/S", "/RemoveGpuPack")
        # It goes on in a copy of itself, which deletes the original last.
        deadline = time.monotonic() + _SECONDS_TO_UNINSTALL
        while uninstaller.exists() and time.monotonic() < deadline:
            time.sleep(0.5)

    def _run(self, *command: str | Path) -> None:
        processes.run(*command, cwd=self.app.parent, variables=self._variables)


class Deb:
    """It is installed into a root of its own, so the system's packages stay as they are."""

    pattern = "app_{version}_*.deb"
    removes_the_pack = False

    def __init__(self, place: Path, variables: Mapping[str, str]) -> None:
        self.app, self._root, self._variables = place / "opt" / "app", place, variables

    @staticmethod
    def find_missing_tool() -> str:
        return "" if shutil.which("dpkg") and shutil.which("dpkg-deb") else "dpkg"

    def install(self, file: Path) -> None:
        for name in ("info", "updates"):
            (self._root / "var/lib/dpkg" / name).mkdir(parents=True)
        (self._root / "var/lib/dpkg/status").touch()
        self._dpkg("--install", file)
        # A package fetches nothing, so its user does.
        self._run(self._root / "usr/bin/app", "--ortbundle-gpu", "install")

    def upgrade(self, file: Path) -> None:
        self._dpkg("--refuse-downgrade", "--install", file)

    def remove(self) -> None:
        self._dpkg("--purge", "app")

    def _dpkg(self, *arguments: str | Path) -> None:
        # This root has none of the packages that the app depends on, but the system has them.
        force = "--force-not-root,bad-path,depends,script-chrootless,unsafe-io"
        self._run("dpkg", f"--root={self._root}", f"--log={self._root}/dpkg.log", force, *arguments)

    def _run(self, *command: str | Path) -> None:
        processes.run(*command, cwd=self._root, variables=self._variables)


Installer = Setup if os.name == "nt" else Deb
