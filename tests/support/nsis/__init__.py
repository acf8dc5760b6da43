"""Step through the instructions of a compiled NSIS setup, against a Windows made of dictionaries.

None of the setup's machine code runs. Each instruction does what NSIS's source says of it
(Source/exehead), and each Windows function what Microsoft documents. So this finds faults in the
logic and the quoting of our scripts, but not a wrong belief about Windows, or a page's bad layout.
"""

from support.nsis.computer import Computer
from support.nsis.process import Process

__all__ = ["Computer", "Process"]
