"""The kinds of folder: where a file goes, where the loader looks, and how the probe starts."""

from ortbundle.plan.layouts.base import Folder, Layout
from ortbundle.plan.layouts.pack import PackLayout
from ortbundle.plan.layouts.pyinstaller import PyInstallerLayout
from ortbundle.plan.layouts.run import RunLayout
from ortbundle.plan.layouts.vendored import ProgramLayout, PythonLayout

__all__ = [
    "Folder",
    "Layout",
    "PackLayout",
    "ProgramLayout",
    "PyInstallerLayout",
    "PythonLayout",
    "RunLayout",
]
