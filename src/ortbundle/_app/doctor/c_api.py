"""Try a copy of ONNX Runtime's C library, for the probe."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

from ortbundle._app.common import driver, host
from ortbundle._app.common.providers import FIRST_WITHOUT_CRASH
from ortbundle._app.ort.c_api import get_function, read_release

_LOG_ERRORS = 3


def try_library(path: str, model: str, *, with_cuda: bool) -> None:
    """Make a session on the CPU, then load the CUDA provider beside the library. Raise if not.

    Adding the provider to a session's options loads it. Only old releases need a GPU for that.
    """
    library, environment, options = host.load_by_path(path), c_void_p(), c_void_p()

    def check(status: int | None) -> None:
        if status:
            message = get_function(library, "GetErrorMessage", c_void_p)(status)
            raise RuntimeError(f"{path}: {ctypes.string_at(message).decode(errors='replace')}")

    create_environment = get_function(library, "CreateEnv", c_int, c_char_p, c_void_p)
    check(create_environment(_LOG_ERRORS, b"ortbundle", byref(environment)))
    check(get_function(library, "CreateSessionOptions", c_void_p)(byref(options)))
    with open(model, "rb") as file:
        content = file.read()
    parameters = c_void_p, c_char_p, c_size_t, c_void_p, c_void_p
    create_session = get_function(library, "CreateSessionFromArray", *parameters)
    check(create_session(environment, content, len(content), options, byref(c_void_p())))
    if with_cuda and (read_release(library) >= FIRST_WITHOUT_CRASH or driver.query()):
        name = "OrtSessionOptionsAppendExecutionProvider_CUDA"
        check(ctypes.CFUNCTYPE(c_void_p, c_void_p, c_int)((name, library))(options, 0))
