"""Turn a finished folder into archives for download, as the command `pack` does."""

from ortbundle.release.archives import DEFAULT_MAX_SIZE, Release, make_release

__all__ = ["DEFAULT_MAX_SIZE", "Release", "make_release"]
