"""The system libraries and optional plug-ins of an app's other packages, such as Qt."""

import re

#: These belong with the machine's drivers or display server, so every desktop has them.
_FROM_THE_DESKTOP = re.compile(
    r"lib(E?GL|GLX|GLESv2|GLESv1_CM|GLdispatch|OpenGL|OpenCL|vulkan|drm|crypt"
    r"|X11|xcb|xcb-dri\d|wayland-(client|cursor|egl|server))\.so[.\d]*"
    r"|(opencl|vulkan-1)\.dll",
    re.IGNORECASE,
)
#: Without this plug-in, Qt opens no window.
_QT_PLATFORM = re.compile(r"(.*/)?Py(Side|Qt)\d/.*platforms/(libqxcb\.so|qwindows\.dll)")
_OPENCV_QT_PLATFORM = re.compile(r"(.*/)?cv2/qt/plugins/platforms/libqxcb\.so")
#: Binaries that their package tries to load, and can work without.
_OPTIONAL = re.compile(
    r"(.*/)?("
    r"Py(Side|Qt)\d/(.*/)?(plugins|qml)/"
    r"|numba/np/ufunc/(tbb|omp)pool"
    r"|(torio|torchaudio)/lib/\w*(ffmpeg|sox)"
    r"|torchcodec/"
    r"|bitsandbytes/"
    r"|cupy_backends/cuda/libs/"
    r"|mpi4py/MPI\.\w+\.(cp|abi3)"
    r"|(lib)?mkl_"
    r").*"
)
#: Modules that import Tk, and that only an app which imports Tk itself would use.
_TK_ADAPTERS = re.compile(r"PIL/(ImageTk|_tkinter_finder)\.py|tqdm/tk\.py")
#: The parts of wheels that are for developers.
_SELDOM_RUN = re.compile(
    r"(IPython|ipykernel|debugpy|pip|setuptools)/.*|(.*/)?(tests?|examples?|demos?)/.*"
)
_EXTENSION_MODULE = re.compile(r".*\.(pyd|(cpython-[\w-]+|abi3)\.so)", re.IGNORECASE)

_DEBIAN_PACKAGES = {
    "libGLESv1_CM.so.1": "libgles1",
    "libGLESv2.so.2": "libgles2",
    "libGLdispatch.so.0": "libglvnd0",
    "libOpenCL.so.1": "ocl-icd-libopencl1",
    "libatk-1.0.so.0": "libatk1.0-0",
    "libatk-bridge-2.0.so.0": "libatk-bridge2.0-0",
    "libatspi.so.0": "libatspi2.0-0",
    "libbrotlicommon.so.1": "libbrotli1",
    "libbrotlidec.so.1": "libbrotli1",
    "libgcc_s.so.1": "libgcc-s1",
    "libgdk-3.so.0": "libgtk-3-0",
    "libgio-2.0.so.0": "libglib2.0-0",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libgmodule-2.0.so.0": "libglib2.0-0",
    "libgobject-2.0.so.0": "libglib2.0-0",
    "libgssapi_krb5.so.2": "libgssapi-krb5-2",
    "libgthread-2.0.so.0": "libglib2.0-0",
    "libnspr4.so": "libnspr4",
    "libnss3.so": "libnss3",
    "libnssutil3.so": "libnss3",
    "libplc4.so": "libnspr4",
    "libplds4.so": "libnspr4",
    "libpulse-mainloop-glib.so.0": "libpulse-mainloop-glib0",
    "libsmime3.so": "libnss3",
    "libz.so.1": "zlib1g",
}
#: The libraries whose package is named by Debian's usual rule.
_NAMED_BY_RULE = re.compile(
    r"lib(xcb[\w-]*|xkbcommon[\w-]*|wayland-\w+|X11(-xcb)?|SM|ICE|xkbfile|xshmfence"
    r"|X(au|composite|cursor|damage|dmcp|ext|fixes|ft|i|inerama|randr|render|ss|tst)"
    r"|cups|expat|gtk-3|pcsclite|png16|udev|zstd"
    r"|E?GL|GLX|OpenGL|vulkan|drm|gbm|crypt|stdc\+\+|gomp|gfortran|atomic|tbb|numa|fontconfig"
    r"|freetype|dbus-1|pulse|asound|portaudio|sndfile|zbar|magic|usb-1\.0|pq)\.so\.(?P<major>\d+)"
)


def comes_with_the_desktop(name: str) -> bool:
    return _FROM_THE_DESKTOP.fullmatch(name) is not None


def is_qt_platform(path: str) -> bool:
    return _QT_PLATFORM.fullmatch(path) is not None


def is_opencv_qt_platform(path: str) -> bool:
    return _OPENCV_QT_PLATFORM.fullmatch(path) is not None


def is_optional(path: str) -> bool:
    return _OPTIONAL.fullmatch(path) is not None and not is_qt_platform(path)


def is_tk_adapter(path: str) -> bool:
    return _TK_ADAPTERS.fullmatch(path) is not None or is_seldom_run(path)


def is_seldom_run(path: str) -> bool:
    return _SELDOM_RUN.fullmatch(path) is not None


def is_extension_module(path: str) -> bool:
    return _EXTENSION_MODULE.fullmatch(path) is not None


def debian_package(name: str) -> str | None:
    """Return the package of Debian and Ubuntu that has the library `name`, where it is known."""
    if match := _NAMED_BY_RULE.fullmatch(name):
        stem = name.partition(".so.")[0].lower()
        return f"{stem}{'-' if stem[-1].isdigit() else ''}{match['major']}"
    return _DEBIAN_PACKAGES.get(name)
