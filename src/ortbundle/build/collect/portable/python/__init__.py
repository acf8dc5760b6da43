"""The real Python of a portable build: from conda-forge, or from a folder that the author names.

Either is an `Installation`. `contents` chooses its files, `relocation` makes them work from any
path, and `cache` keeps the result, which is read as a `BasePython`.
"""

from ortbundle.build.collect.portable.python.base import BasePython
from ortbundle.build.collect.portable.python.installation import read_python_version
from ortbundle.build.collect.portable.python.sources import (
    find_host_interpreter,
    get_python,
    open_python_folder,
)

__all__ = [
    "BasePython",
    "find_host_interpreter",
    "get_python",
    "open_python_folder",
    "read_python_version",
]
