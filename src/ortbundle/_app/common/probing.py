"""What `verify` and the probes inside an app agree on. An ordinary start does not import this."""

#: What `verify` runs in a vendored Python folder. It imports ONNX Runtime as an app would, which
#: shows whether that import starts the runtime. Released folders have `probe` under this name.
PROBE_CODE = (
    "import importlib.util; importlib.util.find_spec('onnxruntime') and __import__('onnxruntime'); "
    "import ortbundle.runtime.folder as folder; folder.probe()"
)
#: The size limit of a model input that the probe makes up.
MAX_ELEMENTS = 1 << 28
#: The lines of the smoke test's log: the app has made a session, or has asked for a GPU.
SESSION, GPU_REQUEST = "session", "gpu"
#: PyInstaller's runtime hooks are named so, which tells them from the program's own script.
#: The hooks of a spec may have any name, but they run before ours.
HOOK_PREFIX = "pyi_rth_"
