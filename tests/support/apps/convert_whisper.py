"""Convert whisper-tiny for CTranslate2. Its own converter needs gigabytes of torch."""

import json
import shutil
import sys
from pathlib import Path

import numpy
from ctranslate2.specs import WhisperSpec
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def fetch(name):
    return Path(hf_hub_download("openai/whisper-tiny", name))


def set_linear(spec, *names):
    """CTranslate2 joins the projections that have the same input. A key's has no bias."""
    parts = [weights[f"{name}.weight"] for name in names]
    zeros = numpy.zeros(len(parts[0]), parts[0].dtype)
    spec.weight = numpy.concatenate(parts)
    spec.bias = numpy.concatenate([weights.get(f"{name}.bias", zeros) for name in names])


def set_norm(spec, name):
    spec.gamma, spec.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]


def set_attention(spec, name, *groups):
    set_norm(spec.layer_norm, f"{name}_layer_norm")
    for linear, group in zip(spec.linear, (*groups, ["out"]), strict=True):
        set_linear(linear, *(f"{name}.{part}_proj" for part in group))


def set_layers(spec, name):
    spec.position_encodings.encodings = weights[f"{name}.embed_positions.weight"]
    set_norm(spec.layer_norm, f"{name}.layer_norm")
    for number, layer in enumerate(spec.layer):
        prefix = f"{name}.layers.{number}"
        set_attention(layer.self_attention, f"{prefix}.self_attn", "qkv")
        if hasattr(layer, "attention"):
            set_attention(layer.attention, f"{prefix}.encoder_attn", "q", "kv")
        set_linear(layer.ffn.linear_0, f"{prefix}.fc1")
        set_linear(layer.ffn.linear_1, f"{prefix}.fc2")
        set_norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")


weights = load_file(fetch("model.safetensors"))
whisper = WhisperSpec(4, 6, 4, 6)
set_layers(whisper.encoder, "model.encoder")
set_layers(whisper.decoder, "model.decoder")
set_linear(whisper.encoder.conv1, "model.encoder.conv1")
set_linear(whisper.encoder.conv2, "model.encoder.conv2")
embeddings = weights["model.decoder.embed_tokens.weight"]
whisper.decoder.embeddings.weight = whisper.decoder.projection.weight = embeddings

tokenizer = json.loads(fetch("tokenizer.json").read_bytes())
numbers = tokenizer["model"]["vocab"] | {t["content"]: t["id"] for t in tokenizer["added_tokens"]}
whisper.register_vocabulary(sorted(numbers, key=numbers.get))
generation = json.loads(fetch("generation_config.json").read_text())
whisper.config.suppress_ids = generation["suppress_tokens"]
whisper.config.suppress_ids_begin = generation["begin_suppress_tokens"]
whisper.config.lang_ids = sorted(generation["lang_to_id"].values())
whisper.validate()
whisper.optimize()
(folder := Path(sys.argv[1])).mkdir()
whisper.save(str(folder))
shutil.copy(fetch("tokenizer.json"), folder)
