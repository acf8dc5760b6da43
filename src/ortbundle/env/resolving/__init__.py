"""Turn a project or a script into an installed `Environment` for a `Target`, from any machine."""

from ortbundle.env.resolving.python_version import choose_python_version
from ortbundle.env.resolving.resolver import Resolved, resolve
from ortbundle.env.resolving.site import InstalledFile

__all__ = ["InstalledFile", "Resolved", "choose_python_version", "resolve"]
