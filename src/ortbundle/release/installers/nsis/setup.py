"""Compile the setup of a Windows app: first its uninstaller, and then the setup around that."""

import re
import shutil
from importlib import resources
from pathlib import Path

from ortbundle._app.common import host
from ortbundle._app.common.text import format_megabytes
from ortbundle.build.project.icon import make_ico
from ortbundle.build.write import filesystem
from ortbundle.build.write.staging import require_space
from ortbundle.diagnostics.findings import BadInput, Fault, diagnose
from ortbundle.plan.checks import sizes
from ortbundle.release import tree, windows
from ortbundle.release.formats import Zip
from ortbundle.release.installers.base import Installer, Payload
from ortbundle.release.installers.nsis.makensis import find_makensis
from ortbundle.release.installers.nsis.script import Script
from ortbundle.release.progress import report_compressing, report_tenths

#: The plug-ins that the scripts call. Virus scanners block a setup that loads unsigned ones.
_PLUG_INS = ("System.dll", "nsDialogs.dll")
#: Windows allows a user's name 20 characters.
_LONGEST_DEFAULT_PARENT = rf"C:\Users\{'x' * 20}\AppData\Local\Programs"
_SHORTEST_PARENT = r"C:\Apps"
#: makensis writes this as it adds a file. The number is that file's place in our list.
_ADDED_FILE = re.compile(r'File: "(\d+)"')
#: makensis reads a file's whole folder to find it, so no folder should be large.
_FILES_PER_FOLDER = 100


class Setup(Installer):
    def __init__(self, payload: Payload) -> None:
        super().__init__(payload)
        if payload.level not in (None, *Zip.levels):
            raise BadInput(f"--level takes 1 to {Zip.levels[-1]} for a setup, not {payload.level}")
        self._check_size()
        self._script = script = Script(payload)
        own = [script.uninstaller, script.file_list]
        windows.check_names([payload.product.name])
        names = [entry.path_in_app for entry in payload.entries]
        if taken := {name.lower() for name in own}.intersection(map(str.lower, names)):
            raise BadInput(f"the app has a file {min(taken)}, as the setup does; rename it")
        self._check_path_lengths()
        self._icon = make_ico(payload.icon) if payload.icon else b""
        self._makensis = find_makensis(payload.progress)

    @property
    def file_name(self) -> str:
        return f"{self.payload.product.name}-{self.payload.version}-setup.exe"

    def write(self, path: Path, scratch: Path) -> None:
        signer, entries = self.payload.signer, self.payload.entries
        # There must be room for a copy of the app, and for a setup of the same size.
        require_space(scratch, 2 * sum(entry.size for entry in entries))
        if signer:
            bundle, programs = self.payload.bundle, self.payload.programs
            entries = signer.sign_programs(bundle, entries, programs, scratch / "programs")
            (scratch / "plugins").mkdir()
            for name in _PLUG_INS:
                source = self._makensis.home / "Plugins" / "x86-unicode" / name
                signer.sign(shutil.copyfile(source, scratch / "plugins" / name))
        files = [entry for entry in entries if entry.kind == "file"]
        self._write_sources(files, scratch)

        copy = "copy" if host.OS == "windows" else "cp"
        self._makensis.compile(scratch / "uninstall.nsi", {"COPY": copy}, lambda _: None)
        if signer:
            signer.sign(scratch / "uninstall.exe")
        self._compile_setup(files, scratch)
        filesystem.rename(scratch / "setup.exe", path)
        if signer:
            signer.sign(path)
        else:
            self.payload.progress("the setup is not signed; --sign would sign it")

    def _check_size(self) -> None:
        size = sum(entry.size for entry in self.payload.entries)
        if size >= sizes.NSIS:
            message = f"the app has {format_megabytes(size)}, and a setup holds less than 2 GB"
            fix = "build it with --gpu-pack, so that the GPU's libraries are a separate download"
            other = "pack it without --installer"
            raise Fault(
                diagnose("installer-size", message, fix, alternative=other, severity="error")
            )

    def _check_path_lengths(self) -> None:
        room, path = self._script.measure_room()
        name = self.payload.product.name
        message = f"{path} is too long a path for Windows"
        fix = "shorten it, or leave the file out"
        if room < len(f"{_SHORTEST_PARENT}\\{name}"):
            raise BadInput(f"{message}; {fix}")
        if room < len(f"{_LONGEST_DEFAULT_PARENT}\\{name}"):
            message += f" if the customer's folder for the app has over {room} characters"
            self.payload.findings.add(diagnose("installer-long-path", message, fix))

    def _write_sources(self, files: list[tree.Entry], scratch: Path) -> None:
        for template in resources.files(__package__).joinpath("scripts").iterdir():
            filesystem.write(scratch / template.name, template.read_bytes())
        # The copies have numbers for names, because makensis reads `$` and wildcards in a path.
        sources = {}
        for number, entry in enumerate(files):
            source = Path("files", str(number // _FILES_PER_FOLDER), str(number))
            (scratch / source).parent.mkdir(parents=True, exist_ok=True)
            tree.copy_entry(entry, scratch / source)
            sources[entry.path_in_app] = str(source)
        is_signed = self.payload.signer is not None
        app = self._script.format_app(has_icon=bool(self._icon), signs_plugins=is_signed)
        filesystem.write(scratch / "app.nsh", app.encode())
        filesystem.write(scratch / "files.nsh", self._script.format_files(sources).encode())
        filesystem.write(scratch / "files.dat", self._script.format_file_list())
        filesystem.write(scratch / "icon.ico", self._icon)

    def _compile_setup(self, files: list[tree.Entry], scratch: Path) -> None:
        script, progress = scratch / "setup.nsi", self.payload.progress
        # NSIS has no levels. Its LZMA is smaller than its Deflate, and several times slower.
        if self.payload.level == Zip.levels[-1]:
            # Here makensis first adds all the files, and then compresses them in silence.
            with report_compressing("LZMA", progress):
                self._makensis.compile(script, {"COMPRESSOR": "/SOLID lzma"}, lambda _: None)
            return
        on_read = report_tenths(sum(entry.size for entry in files), progress)

        def on_line(line: str) -> None:
            if added := _ADDED_FILE.match(line):
                on_read(files[int(added[1])].size)

        self._makensis.compile(script, {"COMPRESSOR": "zlib"}, on_line)
