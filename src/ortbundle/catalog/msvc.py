"""The files of Microsoft's Visual C++ runtime, which has kept the same names since 2015."""

#: The C and C++ runtime, dependencies first. Microsoft builds and versions these as one library.
CORE = (
    "vcruntime140.dll",
    "vcruntime140_1.dll",
    "vcruntime140_threads.dll",
    "msvcp140.dll",
    "msvcp140_1.dll",
    "msvcp140_2.dll",
    "msvcp140_atomic_wait.dll",
    "msvcp140_codecvt_ids.dll",
)
#: OpenMP and C++ AMP. No other member links them, and Qt ships old ones beside a new runtime.
INDEPENDENT = ("vcamp140.dll", "vcomp140.dll")
#: Spelled out, because System32 also has debug builds and .NET's own, which may not be passed on.
MEMBERS = (*CORE, "concrt140.dll", "vccorlib140.dll", *INDEPENDENT)

#: Wine's replacements have this where a PE file has its MS-DOS program.
WINE_MARKS = (b"Wine builtin DLL", b"Wine placeholder DLL")

_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64"}


def architecture(machine: str) -> str:
    """Return Microsoft's word for a `Binary.machine`."""
    return _ARCHITECTURES.get(machine, machine)


def installer_url(machine: str) -> str:
    """Return Microsoft's permanent link to the newest redistributable."""
    return f"https://aka.ms/vc14/vc_redist.{architecture(machine)}.exe"
