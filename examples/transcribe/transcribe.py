"""Write down what is said in a sound file. There is no code here for ortbundle.

ONNX Runtime finds the speech, on the CPU. CTranslate2 runs Whisper, on the GPU if it can.
"""

import argparse
import sys

from faster_whisper import WhisperModel


def main():
    parser = argparse.ArgumentParser(description="Write down what is said in a sound file.")
    parser.add_argument("sound", help="a sound or video file")
    parser.add_argument("--model", default="small", help="a Whisper model's name, or its folder")
    parser.add_argument("--device", default="auto", choices=("auto", "cuda", "cpu"))
    options = parser.parse_args()

    try:
        model = WhisperModel(options.model, device=options.device)
    except RuntimeError as error:
        sys.exit(str(error))
    print(f"Device: {model.model.device}", file=sys.stderr)
    segments, _ = model.transcribe(options.sound, vad_filter=True)
    for segment in segments:
        print(f"[{segment.start:6.1f}] {segment.text.strip()}")


if __name__ == "__main__":
    main()
