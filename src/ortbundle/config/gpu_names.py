"""Read the GPUs and driver versions that users write in settings."""

import difflib
import functools
import re

from ortbundle.catalog.cards import BRANDS, CARDS, VARIANTS
from ortbundle.catalog.gpus import GENERATIONS
from ortbundle.diagnostics.findings import BadInput

_GPU = re.compile(r"(?:(?:sm|compute)[-_ ]?)?(1\d|[1-9])\.?(\d)", re.ASCII | re.IGNORECASE)
# The memory, and what nvidia-smi puts around a name: an index, a UUID, a virtual GPU's share.
_DECORATION = r"(?<![a-z\d])\d{1,3} ?g(i?b)?\b|^gpu \d+:|\((uuid.*|tm|r)\)|\bmig .*|-\d+[qc]$"
# People leave out spaces, so the known words are looked for anywhere.
_WORD = "|".join(
    ["titan", *BRANDS.split(), f"(?P<variant>{'|'.join(VARIANTS.split())})", r"[^\W_]"]
)
_DRIVER = re.compile(r"[Rr]?([1-9]\d{2,3}(\.\d{1,3}){0,2})", re.ASCII)
_MAX_SHOWN, _MAX_LENGTH = 60, 200
_SMI_QUERY = "'nvidia-smi --query-gpu=compute_cap --format=csv'"


def parse_gpu(text: str) -> int:
    """Return 61 for `sm_61`, `61`, `6.1` or `GTX 1080`."""
    word, subject = text.strip()[:_MAX_LENGTH], f"the GPU {text[:_MAX_SHOWN]!r}"
    match = _GPU.fullmatch(word)
    sms = {int(match[1] + match[2])} if match else {CARDS[name] for name in _find_cards(word)}
    if len(sms) > 1:
        model = _split_card_name(word)[0]
        names = (name for name, (other, _) in _index_cards().items() if other.startswith(model))
        choices = ", ".join(f"{name!r} (sm_{CARDS[name]})" for name in names)
        raise BadInput(f"{subject} could be one of several; choose from {choices}")
    sm = max(sms, default=0)
    if sm in GENERATIONS or sm > max(GENERATIONS):
        return sm
    if sm and not match:
        raise BadInput(f"{subject} is sm_{sm}, older than any that ONNX Runtime runs on; remove it")
    raise BadInput(
        f"{subject} {_explain_unknown_gpu(word, sm)}; "
        f"write its compute capability, like sm_61 or 6.1, as {_SMI_QUERY} shows it"
    )


def describe_gpu(text: str) -> str:
    """Describe a GPU for a message, as in `GTX 1080 (sm_61, Pascal)`."""
    sm, word = parse_gpu(text), " ".join(text.split())
    generation = [GENERATIONS[sm].name] if sm in GENERATIONS else []
    name, *more = [f"sm_{sm}"] if _GPU.fullmatch(word) else [word, f"sm_{sm}"]
    return f"{name} ({', '.join(more + generation)})" if generation else name


def _split_card_name(name: str) -> tuple[str, set[str]]:
    """Return `3060` and the brands `geforce` and `rtx` for `NVIDIA GeForce RTX 3060 Ti 8GB`."""
    found = re.finditer(_WORD, re.sub(_DECORATION, " ", name.lower()))
    words = [word[0] for word in found if not word["variant"]]
    brands = set(words).intersection(BRANDS.split())
    return "".join(word for word in words if word not in brands), brands


@functools.cache
def _index_cards() -> dict[str, tuple[str, set[str]]]:
    return {name: _split_card_name(name) for name in CARDS}


def _find_cards(text: str) -> list[str]:
    model, brands = _split_card_name(text)
    cards = {name: own for name, (other, own) in _index_cards().items() if other == model}
    # People still say Tesla and Quadro of cards that came after NVIDIA dropped those words.
    for wanted in (brands, brands - {"tesla", "quadro"}):
        if names := [name for name, own in cards.items() if wanted <= own]:
            return names
    return []


def _find_similar_cards(text: str) -> list[str]:
    model, brands = _split_card_name(text)
    scores = {
        name: (difflib.SequenceMatcher(None, model, other).ratio(), len(brands & own))
        for name, (other, own) in _index_cards().items()
    }
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:3]
    return [name for name in best if scores[name][0] >= max(0.6, scores[best[0]][0] - 0.2)]


def _explain_unknown_gpu(word: str, sm: int) -> str:
    if sm >= 30:
        below = [f"sm_{known}" for known in GENERATIONS if known < sm][-1:]
        nearest = " and ".join([*below, f"sm_{min(k for k in GENERATIONS if k > sm)}"])
        return f"is not one that ortbundle knows (the nearest {'are' if below else 'is'} {nearest})"
    if sm:
        # Most likely 12 for 12.0. No GPU of 1.x or 2.x has run CUDA since version 8.
        return "lacks its minor number, or is older than any GPU that ONNX Runtime runs on"
    if word.endswith(("a", "f")) and _GPU.fullmatch(word[:-1]):
        return "is a compiler's target, and a GPU has no letter after its number"
    if (first := _GPU.match(word)) and word[first.end() :].startswith((",", ";", " ")):
        return "is a list, and GPUs are given one at a time"
    if cards := _find_similar_cards(word):
        return f"is not a card that ortbundle knows (nearest: {', '.join(cards)})"
    return "is not a compute capability, nor a card that ortbundle knows"


def parse_driver(text: str) -> tuple[int, ...]:
    """Return (535, 104, 5) for `535.104.05`, and (535,) for the branch `535`."""
    word = text.strip()
    if match := _DRIVER.fullmatch(word):
        return tuple(map(int, match[1].split(".")))
    cause = "is not a version of NVIDIA's driver"
    if re.fullmatch(r"\d\d(\.\d+){0,2}", word):
        cause = "looks like a version of CUDA, not of the driver"
    elif re.fullmatch(r"\d\d\.\d+\.\d+\.\d+", word):
        cause = "looks like the number in Windows' Device Manager, not NVIDIA's own"
    raise BadInput(
        f"the driver {text[:_MAX_SHOWN]!r} {cause}; write it like 535 or 535.104.05, "
        "as nvidia-smi shows it"
    )
