from ortbundle.build.hook import import_onnxruntime as hook  # noqa: F401
