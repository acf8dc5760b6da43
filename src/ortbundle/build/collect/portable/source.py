"""What a portable build is given: a project or a script, with its settings and its `Target`."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from ortbundle._app.common import host
from ortbundle._app.common.stored import stays_inside
from ortbundle.build.collect.portable.python import read_python_version
from ortbundle.build.project.inputs import check_named_files, expand_folder
from ortbundle.build.project.project import FILE, Project
from ortbundle.catalog import ort
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.index import Sources
from ortbundle.env.resolving import choose_python_version
from ortbundle.env.target import DEFAULT_GLIBC, Target
from ortbundle.native.loader.files import absolute_path
from ortbundle.plan.checks.ignored_settings import refuse_ignored_flags

_ONLY_FROZEN = "is only for frozen builds"


class PortableSource:
    def __init__(
        self, path: Path, arguments: Sequence[str], flags: Mapping[str, object], settings: Settings
    ) -> None:
        """`arguments` are those after `--`. This writes nothing and runs none of the app's code."""
        self.path, self.settings = absolute_path(path), settings
        self.folder = self.path.parent
        self.options = _parse_arguments(arguments)
        is_project = path.name.lower() == FILE
        if not (is_project or path.suffix.lower() in (".py", ".pyw")):
            raise BadInput(
                f"a portable app is built from a project or a Python script, and {path} is "
                "neither; to build a spec, add --no-portable"
            )
        self.project = Project.read(self.path, Sources(())) if is_project else None
        self.name: str = self.options.name or (self.project.name if self.project else path.stem)
        if not stays_inside(self.name) or "/" in self.name or self.name == "_internal":
            raise BadInput(f"{self.name!r} cannot name an app; give another with: -- --name NAME")
        #: The folder that the setting `python` names, if it names one.
        self.python_folder = Path(settings.python) if Path(settings.python).is_absolute() else None
        self.target = self._make_target()

        workpath, self.dist = map(expand_folder, (self.options.workpath, self.options.distpath))
        self.outputs = workpath, self.dist
        self.work = workpath / f"{self.name}-portable-{self.target.os}"
        self.output = self.dist / "-".join(filter(None, (self.name, settings.target)))
        self._refuse_ignored(flags)
        check_named_files(settings, self.dist)

    @property
    def runs_here(self) -> bool:
        return (self.target.os, self.target.machine) == (host.OS, host.get_machine())

    def _make_target(self) -> Target:
        settings = self.settings
        system = settings.target or host.OS
        machine = host.get_machine() if system == host.OS else "x86_64"
        named = None
        if self.python_folder:
            named = read_python_version(self.python_folder)
        elif settings.python:
            named = 3, ort.parse_release(settings.python)[1]
        python = choose_python_version(self.path, named, system)
        glibc = (ort.parse_release(settings.glibc) or DEFAULT_GLIBC) if system == "linux" else ()
        return Target(system, machine, python, glibc)

    def _refuse_ignored(self, flags: Mapping[str, object]) -> None:
        settings = self.settings
        if settings.package_data is False or settings.skip_package_data:
            name = "skip-package-data" if settings.skip_package_data else "package-data"
            raise BadInput(
                f"the setting {name} {_ONLY_FROZEN}, as a portable app has whole wheels; remove it"
            )
        refuse_ignored_flags(flags, settings)
        if "extras" in flags and settings.extras and not self.project:
            raise BadInput("--extra is for a project, and a script has no extras; remove it")
        if "glibc" in flags and self.target.is_windows:
            raise BadInput("--glibc is for a Linux app; remove it")
        if flags.get("smoke", False) is not False and not self.runs_here:
            system = self.target.os.title()
            raise BadInput(f"--smoke cannot start an app for {system} here; run 'verify' there")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(message)


def _parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    """Take those of PyInstaller's options that mean the same for a portable app."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--distpath", default="dist")
    parser.add_argument("--workpath", default="build")
    parser.add_argument("-n", "--name")
    parser.add_argument("-y", "--noconfirm", action="store_true")
    parser.add_argument("-w", "--windowed", "--noconsole", action="store_true")
    parser.add_argument("--hidden-import", "--hiddenimport", action="append", default=[])
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        known = "--distpath, --workpath, --name, --noconfirm, --windowed and --hidden-import"
        raise BadInput(f"{unknown[0]} {_ONLY_FROZEN}; a portable build takes only {known}")
    return options
