"""Tiny stand-ins for the kinds of installed Python, and a way to lay out a prepared one."""

import shutil

from support import elf, pe


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")


def for_linux(folder, version="3.12", prefix=None, needs=(), **program):
    """A Python whose `_ssl` links a library of its own. `program` describes the interpreter."""
    stdlib = f"lib/python{version}"
    variables = {"prefix": prefix or str(folder), "LIBDIR": f"{prefix or folder}/lib", "SIZE": 8}
    write(
        folder,
        {
            f"{stdlib}/os.py": "",
            f"{stdlib}/LICENSE.txt": "Python's licence",
            f"{stdlib}/_sysconfigdata__linux.py": f"build_time_vars = {variables!r}",
        },
    )
    elf.program(folder / f"bin/python{version}", needs, **program)
    elf.library(folder / "lib/libssl.so.3")
    module = folder / stdlib / "lib-dynload/_ssl.so"
    elf.library(module, ["libssl.so.3"], rpath=f"{folder}/lib")
    return folder


def for_windows(folder, embeddable=False):
    """What python.org's installer leaves, or its embeddable archive."""
    modules = folder if embeddable else folder / "DLLs"
    for name in ("python.exe", "pythonw.exe"):
        pe.dll(folder / name, {"python312.dll": ["f"]})
    pe.dll(folder / "python312.dll", version=(3, 12, 7150, 1013))
    pe.dll(folder / "vcruntime140.dll")
    pe.dll(modules / "_ssl.pyd", {"LIBSSL-3.dll": ["f"], "python312.dll": ["f"]})
    pe.dll(modules / "libssl-3.dll")
    stdlib = {"python312.zip": "", "python312._pth": "."} if embeddable else {"Lib/os.py": ""}
    write(folder, {"LICENSE.txt": "Python's licence", **stdlib})
    return folder


def lay_out(python, internal, with_tk=True):
    """Write `_internal` as a portable build does, and return the interpreter."""
    for path, source in python.list_files(with_tk=with_tk).items():
        (internal / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, internal / path)
    for path, data in python.make_isolation_files(["app"]).items():
        (internal / path).write_bytes(data)
    return internal / python.interpreter


def find_text(python, *texts):
    """Return the shipped files that have any of `texts`, in UTF-8 or in UTF-16."""
    needles = [str(text).encode(encoding) for text in texts for encoding in ("utf-8", "utf-16-le")]
    files = python.list_files(with_tk=True).items()
    return [path for path, file in files if any(map(file.read_bytes().__contains__, needles))]
