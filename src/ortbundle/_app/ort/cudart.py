"""Keep the CUDA provider from opening the cudart of another CUDA major.

From 1.28, cuDNN's front end inside the provider opens cudart 12 and cudart 13 by name, in the first
run that needs one. If it finds both, it throws (1.28, 1.29) or takes the older. A variable or a
decoy file would also reach child programs and the app's other CUDA libraries, and 1.28 and 1.29
have no variable. So we overwrite one letter of the other name in this process's copy of the
provider.

The tests call the front end's look-up in the real Linux providers. No model has reached it.
"""

import contextlib
import ctypes
import functools
import mmap
import os
import re

from ortbundle._app.boot.output import debug
from ortbundle._app.common import host

_OTHER_MAJOR = {12: 13, 13: 12}
#: The most that a loader's padding between sections may move a constant from its place in the file.
_PADDING = 1 << 16
_PROT_READ_WRITE = 3


def hide_other_major(release: str, cuda: int | None) -> None:
    """Call this once ONNX Runtime may have loaded the provider, which only it can do."""
    # In an older provider, the search would read the whole file for nothing.
    if cuda not in _OTHER_MAJOR or [*map(int, re.findall(r"\d+", release))] < [1, 28]:
        return
    name = "cudart64_{}.dll\0" if host.OS == "windows" else "libcudart.so.{}\0"
    for path in host.list_loaded_files():
        if "onnxruntime_providers_cuda" in os.path.basename(path).lower():
            # The app is then no worse off than unfrozen.
            with contextlib.suppress(OSError):
                _hide_library_name(path, name.format(_OTHER_MAJOR[cuda]).encode())


@functools.cache
def _hide_library_name(path: str, name: bytes) -> None:
    """Threads may race here, as each writes the same byte and none protects the page again."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        offset, size = content.find(name), len(content)
    if offset < 0:
        return
    # This reference also keeps the library from being unloaded, and loaded anew as it was.
    handle = host.load_by_path(path)._handle
    # Windows' handle is the library's address. glibc's points to a record that begins with it.
    base = handle if host.OS == "windows" else ctypes.c_size_t.from_address(handle).value
    start = base + offset
    shift = ctypes.string_at(start, min(_PADDING, size - offset)).find(name)
    if shift >= 0 and _make_writable(start + shift):
        ctypes.memmove(start + shift, b"?", 1)
        debug(f"the provider will not open {name[:-1].decode()}")


def _make_writable(address: int) -> bool:
    """The page becomes a private copy. The file stays as it is, and so does its signature."""
    if host.OS == "windows":
        from ortbundle._app.common import win32

        return win32.make_writable(address, 1)
    page, size = ctypes.c_void_p(address - address % mmap.PAGESIZE), ctypes.c_size_t(mmap.PAGESIZE)
    return not host.load_by_name("libc.so.6").mprotect(page, size, _PROT_READ_WRITE)
