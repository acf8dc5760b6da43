"""Install, repair and remove GPU packs. It needs third-party packages, so no start imports it."""

from ortbundle._app.packs.installer.installing import install
from ortbundle._app.packs.installer.places import remove

__all__ = ["install", "remove"]
