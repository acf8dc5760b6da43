"""The entry points of a vendored Python folder. Released folders call them by these names."""

from ortbundle._app.startup import probe_python_folder as probe
from ortbundle._app.startup import start_in_python_folder as start

__all__ = ["probe", "start"]
