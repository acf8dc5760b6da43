"""The common cards that a build does not serve, by name, and how to get them."""

from collections.abc import Iterator, Sequence

from ortbundle._app.common.choice import find_pack_support
from ortbundle._app.common.pack import Pack
from ortbundle.catalog.cards import COMMON
from ortbundle.catalog.gpus import PRESETS, expand_preset
from ortbundle.config.gpu_names import parse_gpu
from ortbundle.env.target import Target
from ortbundle.plan.checks.requirements import Requirements
from ortbundle.plan.checks.wanted_gpus import WantedGpus, find_installable_releases

_PRESET = next(iter(PRESETS))


def describe(
    target: Target,
    bundle: Requirements | None,
    packs: Sequence[Pack] = (),
    flag: str = "--gpu",
    *,
    has_consumers: bool = False,
) -> Iterator[str]:
    """Yield one line or none, for a self-contained bundle or for an app with GPU packs."""
    sms = {card: parse_gpu(card) for card in COMMON}
    wanted = {card: WantedGpus.parse(target, [card]) for card in COMMON}
    if packs:
        cards = [
            card for card in sms if not any(find_pack_support(pack, sms[card]) for pack in packs)
        ]
    elif bundle and bundle.gpus:
        cards = [card for card in sms if wanted[card].find_unserved(bundle.gpus)]
    else:
        return
    if not cards:
        return
    steps = [f"common cards not served: {', '.join(COMMON[card] for card in cards)}"]
    if has_consumers or not packs:
        steps.append(f'name one, as in {flag} "{cards[0]}", to be told what to install')
    # Another release of ONNX Runtime may be for a CUDA major that the other users cannot have.
    extras = {card: "" if has_consumers else suggest_extra_pack(wanted[card]) for card in cards}
    # Prefer the preset, because a pack's own requirements are long.
    extra = extras[cards[0]] if packs else ""
    if _PRESET in extras.values():
        extra = _PRESET
    if extra:
        flags = "--gpu-pack-extra" if packs else "ortbundle build --gpu-pack --gpu-pack-extra"
        gained = ", ".join(COMMON[card] for card in cards if extras[card] == extra)
        steps.append(f"{flags} {extra} gets {gained}")
    yield "; ".join(steps)


def suggest_extra_pack(wanted: WantedGpus) -> str:
    """Return a value for `--gpu-pack-extra` that serves `wanted`, if there is one."""
    serving = [pins for _, pins in find_installable_releases(wanted)]
    minor = wanted.target.python[1]
    # The preset has a pack for each CUDA major.
    preset = [] if wanted.cuda else list(expand_preset(_PRESET, minor))
    if any({*pins} <= {*pack} for pins in serving for pack in preset):
        return _PRESET
    return f'"{" ".join(serving[0])}"' if serving else ""
