"""A spoken sentence, and a Whisper model for CTranslate2 to hear it with."""

import shutil
from pathlib import Path

from support.environments import Environment

SENTENCE = "The birch canoe slid on the smooth planks."
VOICE = "en_US-ljspeech-medium.onnx"


def install_tools(folder):
    """What gets and converts the models. None of it may be in an app's environment."""
    return Environment.create(folder, "piper-tts", "ctranslate2", "huggingface-hub", "safetensors")


def download(tools, model, file):
    script = "import huggingface_hub as h, sys; print(h.hf_hub_download(*sys.argv[1:]))"
    return tools.run("python", "-c", script, model, file).stdout.strip()


def fetch_voice(tools, folder):
    folder.mkdir()
    for name in (VOICE, f"{VOICE}.json"):
        file = download(tools, "rhasspy/piper-voices", f"en/en_US/ljspeech/medium/{name}")
        shutil.copy(file, folder / name)
    return folder


def speak(tools, voice, file):
    no_noise = ("--noise-scale", "0", "--noise-w-scale", "0")
    tools.run("piper", "--model", voice / VOICE, *no_noise, "--output-file", file, "--", SENTENCE)
    return file


def convert_whisper(tools, folder):
    """Systran's ready conversions are not on every mirror of the hub."""
    tools.run("python", Path(__file__).parent / "apps/convert_whisper.py", folder)
    return folder
