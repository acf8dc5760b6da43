"""Turn a finished folder into archives or an installer, as the command `pack` does."""

from ortbundle.release.archives import DEFAULT_MAX_SIZE, make_release
from ortbundle.release.installers.flow import make_installer
from ortbundle.release.output import Release

__all__ = ["DEFAULT_MAX_SIZE", "Release", "make_installer", "make_release"]
