"""The names by which the CUDA provider looks for cudart.

From ONNX Runtime 1.28, cuDNN's front end inside the provider opens cudart 12 and cudart 13 by name,
in the first run that needs one. If it finds both, it throws (1.28, 1.29) or takes the older.
"""

#: For the major that a provider was built for, the one that it must not find.
OTHER_MAJOR = {12: 13, 13: 12}
#: From 1.30, the front end opens only the library that this variable names.
VARIABLE = "CUDNN_FRONTEND_CUDART_LIB_NAME"


def format_name(os: str, major: int) -> str:
    return f"cudart64_{major}.dll" if os == "windows" else f"libcudart.so.{major}"
