"""The public Python interface: what `ortbundle deps` does, as a function."""

from ortbundle.api._dependencies import dependencies
from ortbundle.api._report import Dependency, Importer, Input, Report
from ortbundle.diagnostics.findings import BadInput, Finding
from ortbundle.native.loader import Attempt

__all__ = [
    "Attempt",
    "BadInput",
    "Dependency",
    "Finding",
    "Importer",
    "Input",
    "Report",
    "dependencies",
]
