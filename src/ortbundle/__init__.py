"""Ship ONNX Runtime apps whose users need only their graphics driver."""

# This module is frozen into the user's app with `ortbundle.runtime`, so it imports nothing.
__version__ = "0.1.0"
