"""Small apps around other people's packages. Each checks its own result."""

import textwrap

from support.speech import SENTENCE, VOICE

#: For each requirement: the fixtures that the app gets as arguments, and its code.
APPS = {
    "rapidocr": (
        [],
        """
        from PIL import Image, ImageDraw
        from rapidocr import RapidOCR

        page = Image.new("RGB", (480, 120), "white")
        ImageDraw.Draw(page).text((20, 30), "Frozen 2468", "black", font_size=48)
        assert "".join(RapidOCR()(page).txts).replace(" ", "") == "Frozen2468"
        """,
    ),
    "rembg": (
        ["u2net"],
        """
        os.environ["U2NET_HOME"] = os.path.abspath(sys.argv[1])
        import rembg
        from PIL import Image, ImageDraw

        picture = Image.new("RGB", (96, 96), "lightblue")
        ImageDraw.Draw(picture).ellipse((24, 24, 72, 72), "darkred")
        session = rembg.new_session("u2net")
        cut = rembg.remove(picture, alpha_matting=True, session=session, post_process_mask=True)
        assert cut.getpixel((2, 2))[3] < 10 and cut.getpixel((48, 48))[3] > 245
        # Numba's cache is the user's, and is not keyed on the current folder.
        cached = os.listdir(os.path.expanduser("~/.cache/numba"))
        from ortbundle.runtime import status

        inside = os.path.relpath(sys.modules["pymatting.util"].__path__[0], sys.prefix)
        folder = os.path.join(status()["program"], inside)
        assert f"util_{hashlib.sha1(folder.encode()).hexdigest()}" in cached, cached
        """,
    ),
    # Its models are on no registry. This one has the shape of its 3D landmark model.
    "insightface": (
        [],
        """
        import numpy, onnx
        from insightface.app.common import Face
        from insightface.data import get_image
        from insightface.model_zoo.landmark import Landmark

        model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 13]>
            landmarks (float[1, 3, 192, 192] data) => (float[1, 3309] points)
            <int64[1] start = {0}, int64[1] end = {3309}, int64[1] axis = {1}>
            { flat = Flatten(data)  points = Slice(flat, start, end, axis) }''')
        onnx.save(model, "landmarks.onnx")
        landmarks, face = Landmark("landmarks.onnx"), Face(bbox=numpy.array([460, 260, 580, 420]))
        landmarks.get(get_image("t1"), face)
        assert landmarks.mean_lmk.shape == (68, 3) and face.pose.shape == (3,)
        """,
    ),
    "faster-whisper": (
        ["whisper", "speech"],
        """
        from faster_whisper import WhisperModel

        model = WhisperModel(sys.argv[1], device="cpu")
        segments, _ = model.transcribe(sys.argv[2], language="en", temperature=0, vad_filter=True)
        assert "smooth" in "".join(segment.text for segment in segments)
        """,
    ),
    "piper-tts": (
        ["voice"],
        f"""
        from piper import PiperVoice

        voice = PiperVoice.load(os.path.join(sys.argv[1], {VOICE!r}))
        sound = b"".join(chunk.audio_int16_bytes for chunk in voice.synthesize({SENTENCE!r}))
        assert 1.5 < len(sound) / 2 / voice.config.sample_rate < 5
        """,
    ),
    "magika": (
        [],
        """
        from magika import Magika

        page = b"<!DOCTYPE html><html><head><title>Hi</title></head><body><p>Hi</p></body></html>"
        result = Magika().identify_bytes(page)
        assert result.dl.label == result.output.label == "html"
        """,
    ),
    "ddddocr": (
        [],
        """
        import ddddocr
        from PIL import Image, ImageDraw

        page = Image.new("RGB", (160, 64), "white")
        ImageDraw.Draw(page).text((20, 4), "2468", "black", font_size=48)
        assert ddddocr.DdddOcr(show_ad=False).classification(page) == "2468"
        """,
    ),
    "onnx-asr": (
        ["one_word"],
        """
        import numpy, onnx_asr

        model = onnx_asr.load_model("nemo-conformer-ctc", sys.argv[1])
        assert model.recognize(numpy.ones(8000, "float32"), sample_rate=8000) == "word0"
        """,
    ),
}
ONLY_FROZEN = {
    # No more of it runs without a GPU.
    "cupy-cuda12x": (
        [],
        """
        import cupy, onnxruntime

        assert cupy.cuda.nvrtc.getVersion()[0] == 12
        assert os.path.isfile(os.path.join(cupy.__path__[0], "_core/include/cupy/carray.cuh"))
        """,
    ),
}
#: Frozen builds of these have tests of their own.
ONLY_PORTABLE = {
    "onnxruntime-genai": (
        ["language_model"],
        """
        import onnxruntime_genai as genai

        model = genai.Model(sys.argv[1])
        generator = genai.Generator(model, genai.GeneratorParams(model))
        generator.append_tokens([1, 2])
        generator.generate_next_token()
        assert list(generator.get_sequence(0)) == [1, 2, 3]
        """,
    ),
    "PySide6": (
        [],
        """
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
        import onnxruntime
        from PySide6 import QtCore, QtGui, QtWidgets

        application, window = QtWidgets.QApplication(), QtWidgets.QLabel()
        window.setStyleSheet("background: red")
        window.show()
        QtCore.QTimer.singleShot(0, application.quit)
        assert application.exec() == 0
        # A plug-in writes and reads this format.
        assert window.grab().save("window.jpg")
        assert QtGui.QImage("window.jpg").pixelColor(1, 1).red() > 245
        """,
    ),
    "gradio": (
        [],
        """
        os.environ.update(GRADIO_ANALYTICS_ENABLED="False", HF_HUB_OFFLINE="1")
        import gradio, gradio_client, onnxruntime, urllib.request

        page = gradio.Interface(lambda text: text.upper(), "text", "text", api_name="shout")
        _, address, _ = page.launch(server_name="127.0.0.1", prevent_thread_lock=True)
        assert b"gradio" in urllib.request.urlopen(address).read()
        assert gradio_client.Client(address).predict("hi", api_name="/shout") == "HI"
        page.close()
        """,
    ),
    "kokoro-onnx": (
        ["kokoro"],
        """
        import numpy
        from kokoro_onnx import Kokoro

        numpy.savez("voices.npz", plain=numpy.zeros((510, 1, 256), "float32"))
        speaker = Kokoro(sys.argv[1], "voices.npz")
        # eSpeak does this: a library and a folder of data, which another wheel holds.
        assert speaker.tokenizer.phonemize("bee", "en-us").startswith("b")
        sound, rate = speaker.create("Good morning.", "plain")
        assert sound.size > rate / 4 and abs(sound).max() > 0.01
        """,
    ),
}


def format_module(code):
    return f"import hashlib, os, sys\ndef main():{textwrap.indent(textwrap.dedent(code), '    ')}"
