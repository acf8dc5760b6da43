"""Use the packages named on the command line, in that order, and say what has been loaded."""

import ctypes
import json
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def sherpa(provider="cpu"):
    import sherpa_onnx

    config = sherpa_onnx.VadModelConfig()
    config.silero_vad.model = os.path.join(HERE, "silero_vad.onnx")
    config.provider = provider
    model = sherpa_onnx.VadModel.create(config)
    return model.is_speech([0.0] * model.window_size())


def sherpa_on_cuda():
    try:
        return sherpa("cuda")
    except RuntimeError as error:
        return str(error)


def genai(provider=None):
    import onnxruntime_genai as og

    config = og.Config(os.path.join(HERE, "counting"))
    if provider:
        config.append_provider(provider)
    model = og.Model(config)
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.append_tokens([2])
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0).tolist()


def genai_on_cuda():
    try:
        return genai("cuda")
    except RuntimeError as error:
        return str(error)


def custom_operator():
    import onnxruntime
    import onnxruntime_extensions

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
    model = os.path.join(HERE, "upper.onnx")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session.run(None, {"x": ["abc"]})[0].tolist()


def front_end():
    """Have the CUDA provider beside GenAI's library look up cudart, as a run on a GPU would."""
    library = ctypes.CDLL(os.environ["ORT_LIB_PATH"])
    library.OrtGetApiBase.restype = table = ctypes.POINTER(ctypes.c_void_p)
    api = ctypes.CFUNCTYPE(table, ctypes.c_uint32)(library.OrtGetApiBase()[0])(1)
    options = ctypes.c_void_p()
    ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(api[10])(ctypes.byref(options))
    assert not library.OrtSessionOptionsAppendExecutionProvider_CUDA(options, 0)
    base = min(start for start, _, path in mappings() if path.endswith("providers_cuda.so"))
    look_up = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(base + int(os.environ["LOOK_UP"]))
    symbol = look_up(b"cudaGetDevice")
    return next(path for start, end, path in mappings() if start <= symbol < end)


def mappings():
    with open("/proc/self/maps") as maps:
        rows = [line.rstrip().split(None, 5) for line in maps]
    return [(*(int(n, 16) for n in row[0].split("-")), row[-1]) for row in rows]


facts = {name: globals()[name]() for name in sys.argv[1:]}
facts["telemetry_is_off"] = os.environ.get("ORT_DISABLE_TELEMETRY") == "1"
facts["loaded"] = {os.path.basename(path): path for *_, path in mappings()}
print(json.dumps(facts))
