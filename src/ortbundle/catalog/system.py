"""The libraries that a user's machine has already: the operating system's and the driver's."""

import re

_DRIVER = re.compile(
    r"lib(cuda|cudadebugger|nvidia-[\w-]+|nvcuvid|nvoptix|dxcore)\.so[.\d]*"
    r"|(nvcuda\w*|nvapi(64)?|nvml|nvcuvid|nvencodeapi(64)?|nvoptix)\.dll"
)
_LINUX_LOADER = re.compile(r"(ld-linux[\w-]*|ld64)\.so\.\d")
_LINUX = re.compile(r"lib(anl|c|dl|gcc_s|m|mvec|nsl|pthread|resolv|rt|stdc\+\+|util|z)\.so\.\d")
_API_SET = re.compile(r"(api|ext)-ms-[\w-]+\.dll")
_MSVC_RUNTIME = re.compile(r"(msvcp140|vcruntime140)(_\w+)?\.dll|(concrt|vcomp|vccorlib)140\.dll")
_PYTHON_DLL = re.compile(r"python3\d*t?(_d)?\.dll")


def _parse_dll_names(stems: str) -> frozenset[str]:
    return frozenset(stem if "." in stem else f"{stem}.dll" for stem in stems.split())


# The KnownDLLs of Windows 10 and 11, and what those depend on.
_KNOWN_DLLS = _parse_dll_names("""
    advapi32 bcrypt bcryptprimitives clbcatq combase comdlg32 coml2 difxapi gdi32 gdi32full gdiplus
    imagehlp imm32 kernel32 kernelbase msctf msvcp_win msvcrt normaliz nsi ntdll ole32 oleaut32
    psapi rpcrt4 sechost setupapi shcore shell32 shlwapi ucrtbase user32 win32u wldap32 ws2_32
""")
# The rest of what a desktop Windows 10 has in System32 and programs link. Left out on purpose are
# the files that other installers put there: the MSVC runtime, OpenCL, Vulkan and ONNX Runtime.
# So is DirectML, of which Windows has a release that is too old for ONNX Runtime.
_WINDOWS = _KNOWN_DLLS | _parse_dll_names("""
    aclui activeds amsi apphelp atl authz avicap32 avifil32 avrt bluetoothapis bthprops.cpl cabinet
    cfgmgr32 cldapi clusapi comctl32 comsvcs coremessaging credui crypt32 cryptbase cryptnet cryptsp
    cryptui cryptxml d2d1 d3d10 d3d10_1 d3d11 d3d12 d3d8 d3d9 d3dcompiler_47 dbgcore dbgeng dbghelp
    dciman32 dcomp ddraw devobj dhcpcsvc dhcpcsvc6 dinput dinput8 dnsapi dpapi drvstore
    dsound dsparse dsrole dwmapi dwrite dxcore dxgi dxva2 elscore esent evr faultrep fltlib fontsub
    fwpuclnt glu32 hid httpapi icm32 icu icuin icuuc iertutil iphlpapi ksuser ktmw32 logoncli lz32
    magnification mapi32 mf mfcore mfplat mfplay mfreadwrite mgmtapi mmdevapi mpr mprapi msacm32
    msasn1 mscms mscoree msdelta msdmo msi msimg32 msvfw32 mswsock ncrypt netapi32 netutils newdev
    ninput ntdsapi odbc32 odbccp32 oleacc oledlg opengl32 pdh powrprof prntvpt profapi propsys
    quartz qwave rasapi32 rstrtmgr rtutils samcli schannel secur32 sensapi sfc shfolder slc snmpapi
    srvcli sspicli sxs t2embed tapi32 tbs tdh traffic uiautomationcore urlmon userenv usp10 uxtheme
    version virtdisk vssapi webauthn webservices websocket wecapi wer wevtapi windowscodecs
    winhttp wininet winmm winscard winspool.drv winsqlite3 winsta wintrust winusb wkscli wlanapi
    wldp wmvcore wsdapi wsock32 wtsapi32 xaudio2_8 xaudio2_9 xinput1_4 xinput9_1_0 xmllite xolehlp
    loadperf query xpsprint
""")


def is_driver(name: str) -> bool:
    """The driver's libraries must match its kernel module, so they never ship with an app."""
    return _DRIVER.fullmatch(name.lower()) is not None


def is_system(name: str) -> bool:
    """Say whether every installation of the target operating system has this library."""
    return (
        name.lower() in _WINDOWS
        or is_known_dll_or_api_set(name)
        or is_linux_loader(name)
        or _LINUX.fullmatch(name) is not None
    )


def is_known_dll_or_api_set(name: str) -> bool:
    """Windows resolves API sets and KnownDLLs before any search, so it ignores other copies."""
    return name.lower() in _KNOWN_DLLS or _API_SET.fullmatch(name.lower()) is not None


def is_linux_loader(name: str) -> bool:
    return _LINUX_LOADER.fullmatch(name) is not None


def is_msvc_runtime(name: str) -> bool:
    """Windows does not provide these: they come from the redistributable, or with the app."""
    return _MSVC_RUNTIME.fullmatch(name.lower()) is not None


def is_python_dll(name: str) -> bool:
    return _PYTHON_DLL.fullmatch(name.lower()) is not None
