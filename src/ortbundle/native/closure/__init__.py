"""Build the dependency graph of some binaries, with a reason on every edge. Start at `walk`."""

from ortbundle.native.binary import How
from ortbundle.native.closure.model import Closure, Edge, Library, Scope, Status
from ortbundle.native.closure.walk import source_closure, walk

__all__ = ["Closure", "Edge", "How", "Library", "Scope", "Status", "source_closure", "walk"]
