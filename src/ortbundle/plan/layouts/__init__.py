"""The kinds of folder: where a file goes, where the loader looks, and how the probe starts."""

from ortbundle.plan.layouts.base import Folder, Layout
from ortbundle.plan.layouts.collected import CollectedLayout
from ortbundle.plan.layouts.pack import PackLayout
from ortbundle.plan.layouts.portable import PortableLayout
from ortbundle.plan.layouts.pyinstaller import PyInstallerLayout
from ortbundle.plan.layouts.run import RunLayout
from ortbundle.plan.layouts.vendored import ProgramLayout, PythonLayout

__all__ = [
    "CollectedLayout",
    "Folder",
    "Layout",
    "PackLayout",
    "PortableLayout",
    "ProgramLayout",
    "PyInstallerLayout",
    "PythonLayout",
    "RunLayout",
]
