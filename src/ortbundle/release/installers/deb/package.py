"""Lay out an app as it is installed under `/opt`, and have dpkg-deb pack that."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

from ortbundle._app.common import host
from ortbundle._app.common.text import format_megabytes
from ortbundle.build.write import filesystem
from ortbundle.build.write.licences import LICENCES
from ortbundle.build.write.staging import require_space
from ortbundle.catalog import debian
from ortbundle.diagnostics.findings import BadInput, diagnose
from ortbundle.plan.checks import sizes
from ortbundle.plan.layouts import ProgramLayout, PythonLayout
from ortbundle.release.formats import DATE
from ortbundle.release.installers.base import Installer, Payload
from ortbundle.release.installers.deb import control
from ortbundle.release.installers.deb.depends import find_relations
from ortbundle.release.installers.deb.desktop import make_desktop_files
from ortbundle.release.installers.product import find_start_file
from ortbundle.release.progress import report_compressing, report_tenths
from ortbundle.release.tree import copy_entry

#: These are xz's levels. Debian reads Zstandard only from its release 12.
_LEVELS, _DEFAULT_LEVEL = range(1, 10), 1
_TIMESTAMP = int(DATE.timestamp())


class DebPackage(Installer):
    def __init__(self, payload: Payload) -> None:
        super().__init__(payload)
        self._dpkg_deb = _find_dpkg_deb()
        self._level = _DEFAULT_LEVEL if payload.level is None else payload.level
        if self._level not in _LEVELS:
            raise BadInput(f"--level takes 1 to {_LEVELS[-1]} for a .deb, not {self._level}")
        machine = payload.bundle.manifest.target.machine
        if machine not in debian.ARCHITECTURES:
            raise BadInput(f"there is no .deb for {machine!r}; pack it without --installer")
        self._architecture = debian.ARCHITECTURES[machine]
        for entry in payload.entries:
            if "\n" in entry.path_in_app:
                raise BadInput(f"{entry.name} has a line break, which dpkg refuses; rename it")
        for program in payload.programs:
            if not program.name.isprintable():
                raise BadInput(f"{program.name!r} cannot name a command; rename that program")

        self._package = control.name_package(payload.product.name)
        self._home = f"opt/{self._package}"
        #: By each program's name, the file that starts it, as a path from the root.
        self._commands = {
            program.name: f"{self._home}/{find_start_file(payload.bundle, program).name}"
            for program in payload.programs
        }
        self._shared_files = self._make_shared_files()

    @property
    def file_name(self) -> str:
        # Debian's spelling of the version may have a `~`, which GitHub changes in a file's name.
        version = self.payload.product.version.rpartition("!")[2]
        return f"{self._package}_{version}_{self._architecture}.deb"

    def write(self, path: Path, scratch: Path) -> None:
        root = scratch / "root"
        self._copy_app(root / self._home, scratch)
        for name, command in self._commands.items():
            filesystem.link(root / "usr/bin" / name, f"../../{command}")
        for place, content in self._shared_files.items():
            filesystem.write(root / "usr/share" / place, content)
        self._write_control_files(root / "DEBIAN")
        self._set_modes(root)
        self._run_dpkg_deb(root, path, scratch)
        if (size := path.stat().st_size) >= sizes.RELEASE_FILE:
            message = f"{path.name} has {format_megabytes(size)}, too much for a GitHub release"
            fix = "build with --gpu-pack, or try a higher --level"
            self.payload.findings.add(diagnose("release-size", message, fix))

    def _make_shared_files(self) -> dict[str, bytes]:
        """Return the files below `/usr/share`."""
        payload, product, bundle = self.payload, self.payload.product, self.payload.bundle
        windowed = {p.name: f"/{self._commands[p.name]}" for p in payload.programs if p.windowed}
        files = make_desktop_files(product, product.app_id or self._package, windowed, payload.icon)
        licences = bundle.contents / LICENCES
        installed = f"/{self._home}/{licences.relative_to(bundle.top).as_posix()}"
        text = control.format_copyright(product, installed if licences.is_dir() else "")
        return files | {f"doc/{self._package}/copyright": os.fsencode(text)}

    def _copy_app(self, home: Path, scratch: Path) -> None:
        """Hard links would be faster, but setting their modes would change the app's own files."""
        total = sum(entry.size for entry in self.payload.entries)
        require_space(scratch, total)
        on_read = report_tenths(total, self.payload.progress)
        for entry in self.payload.entries:
            path = home / entry.path_in_app
            if entry.kind == "folder":
                path.mkdir(parents=True, exist_ok=True)
            elif entry.kind == "link":
                filesystem.link(path, entry.target)
            else:
                copy_entry(entry, path, on_read)

    def _write_control_files(self, folder: Path) -> None:
        payload, bundle = self.payload, self.payload.bundle
        payload.progress("finding the system libraries that the app needs")
        shipped = {entry.source for entry in payload.entries}
        platform = "linux", bundle.manifest.target.machine
        binaries = [
            b for b in bundle.binaries if (b.os, b.machine) == platform and str(b.path) in shipped
        ]
        relations, findings = find_relations(bundle, binaries)
        payload.findings.add(*findings)
        # dpkg counts each file in whole KiB, and a folder or a link as one.
        kib = sum(max(1, -(-entry.size // 1024)) for entry in payload.entries)
        text = control.format_control(payload.product, self._architecture, kib, relations)
        filesystem.write(folder / "control", text.encode())
        # Frozen and portable apps write no bytecode, but the Python in a vendored folder does.
        has_sources = any(entry.name.endswith(".py") for entry in payload.entries)
        if has_sources and bundle.layout in (ProgramLayout, PythonLayout):
            script = control.format_prerm(self._package, _TIMESTAMP)
            filesystem.write(folder / "prerm", script.encode())

    def _set_modes(self, root: Path) -> None:
        """Let every user read and start the app and only root change it, whatever the umask was."""
        entries = (entry for entry in self.payload.entries if entry.mode & stat.S_IXUSR)
        executable = {root / self._home / entry.path_in_app for entry in entries}
        executable |= {root / place for place in (*self._commands.values(), "DEBIAN/prerm")}
        for folder, _, names in os.walk(root):
            os.chmod(folder, 0o755)
            for path in (Path(folder, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o755 if path in executable else 0o644)

    def _run_dpkg_deb(self, root: Path, path: Path, scratch: Path) -> None:
        options = ("--root-owner-group", "-Zxz", f"-z{self._level}", "--build")
        # dpkg-deb compresses into a temporary file, which may be too large for /tmp.
        variables = {"SOURCE_DATE_EPOCH": str(_TIMESTAMP), "TMPDIR": str(scratch.absolute())}
        if self.payload.cores:
            variables["DPKG_DEB_THREADS_MAX"] = str(self.payload.cores)
        with report_compressing("dpkg-deb", self.payload.progress):
            process = subprocess.run(
                [self._dpkg_deb, *options, root.absolute(), path.absolute()],
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
            )
        if process.returncode:
            cause = " ".join(process.stderr.decode(errors="replace").split())
            raise BadInput(
                f"dpkg-deb failed with status {process.returncode}: {cause}; it needs free space, "
                "and a drive that keeps the modes of files, so choose another place with -o"
            )


def _find_dpkg_deb() -> str:
    if found := shutil.which("dpkg-deb"):
        return found
    fix = "install it with: apt install dpkg (on Fedora: dnf install dpkg; on Arch: pacman -S dpkg)"
    if host.OS == "windows":
        fix = "run this command on Linux, or in WSL, which comes with: wsl --install"
    raise BadInput(f"a .deb is made by dpkg-deb, which is not on PATH; {fix}")
