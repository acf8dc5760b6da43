"""Read one ELF or PE file into a frozen `Binary`, without executing it.

`reader.read` is the entry point, and `elf` and `pe` are the parsers. `stand_in` writes the tiny
libraries that take the place of real ones.
"""

from ortbundle.native.binary.model import Binary, How, Need, Symbol, UnreadableBinary
from ortbundle.native.binary.reader import read, try_read

__all__ = ["Binary", "How", "Need", "Symbol", "UnreadableBinary", "read", "try_read"]
