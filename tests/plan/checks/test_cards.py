"""The line on common cards, whose advice is followed here through the catalogue's releases.

`test_real_requirements.py` holds that catalogue to the wheels, and installs the pins.
"""

import re
import sys

import pytest

from ortbundle._app.common.pack import Archive, Member, Pack
from ortbundle.catalog import gpus
from ortbundle.catalog.cards import COMMON
from ortbundle.catalog.gpus import expand_preset
from ortbundle.config.settings import Settings
from ortbundle.plan.checks import cards
from ortbundle.plan.checks.gpu_packs import check_packs_serve
from ortbundle.plan.checks.kernels import compute_support, list_release_kernels
from ortbundle.plan.checks.requirements import Requirements
from ortbundle.plan.checks.wanted_gpus import check_wanted_gpus
from support.plans import target, wanted

EACH_BUILD = pytest.mark.parametrize(
    ("pins", "os"),
    [(" ".join(r.requirements), os) for r in gpus.RELEASES for os in ("linux", "windows")],
    ids=lambda value: value.split()[0][-7:],
)


def built_from(pins, os):
    (release,) = (r for r in gpus.RELEASES if f"=={r.version}" in pins)
    cudnn, kernels = (
        (9, 10) if "<9.11" in pins else release.cudnn,
        list_release_kernels(release, os),
    )
    rows, older = (compute_support(kernels, release.cuda, v, os) for v in (cudnn, cudnn[:1]))
    return Requirements("", rows, "", "", release.cuda, cudnn[0], older)


def packs_from(entries, os):
    files = (Archive("", (), (Member("a.dll" if os == "windows" else "a.so", 0, ""),)),)
    entries = Settings().updated({"gpu-pack-extra": entries}, "").gpu_pack_extra
    each = (pins for entry in entries for pins in expand_preset(entry, sys.version_info[1]))
    return [Pack("", "", built_from(" ".join(pins), os).gpus, files, ()) for pins in each]


def named(text):
    return {card for card, title in COMMON.items() if title in text}


def unserved(lines):
    return named("".join(lines).partition(";")[0])


def test_line_names_the_cards_and_both_ways_to_get_them():
    assert list(cards.describe(target(), built_from("==1.26.0", "linux"))) == [
        "common cards not served: GTX 10 series, GTX 900 series, V100, P100; "
        'name one, as in --gpu "GTX 1080", to be told what to install; ortbundle build '
        "--gpu-pack --gpu-pack-extra pascal-to-blackwell gets GTX 10 series, V100, P100"
    ]


def test_nothing_is_said_of_a_provider_whose_code_cannot_be_read():
    assert not list(cards.describe(target(), Requirements("", (), "")))


@EACH_BUILD
def test_naming_any_card_of_the_line_leads_to_pins_that_serve_it(pins, os):
    build = built_from(pins, os)
    lacking = unserved(cards.describe(target(os), build))
    assert lacking == {card for card in COMMON if check_wanted_gpus(build, wanted([card], "", os))}
    for card in lacking:
        (finding,) = check_wanted_gpus(build, wanted([card], "", os, (3, 11)))
        after = built_from(finding.fix if "onnxruntime" in finding.fix else pins + finding.fix, os)
        assert card not in unserved(cards.describe(target(os), after))


@EACH_BUILD
@pytest.mark.parametrize("has_packs", [False, True])
def test_advised_pack_gets_the_cards_that_the_line_promises(pins, os, has_packs):
    packs = packs_from([pins], os)
    (line,) = (
        cards.describe(target(os), None, packs)
        if has_packs
        else cards.describe(target(os), built_from(pins, os))
    )
    entries = [pins]
    while advice := re.search(r'--gpu-pack-extra "?(.+?)"? gets (.*)', line):
        before = unserved(line)
        entries.append(advice[1])
        line = "".join(cards.describe(target(os), None, packs_from(entries, os)))
        assert before - unserved(line) == named(advice[2]) != set()
    # Other Pythons have fewer releases to choose from, so there may be nothing to advise.
    if sys.version_info[:2] == (3, 11):
        assert len(entries) > 1


def test_refusals_name_each_card_as_the_user_did():
    names = ["gtx1080", "GT  1030", "RTX 3060"]
    (alone,) = check_wanted_gpus(built_from("==1.26.0", "linux"), wanted(names, "", "linux"))
    packs = packs_from(["onnxruntime-gpu==1.26.0"], "linux")
    (with_packs,) = check_packs_serve(packs, wanted(names))
    for finding in (alone, with_packs):
        assert finding.message.endswith(" on gtx1080 (sm_61, Pascal), GT 1030 (sm_61, Pascal)")


def test_preset_is_not_advised_for_a_card_that_it_lacks():
    packs = packs_from(["onnxruntime-gpu==1.26.0"], "linux")
    (finding,) = check_packs_serve(packs, wanted(["GTX 970"]))
    assert "pascal-to-blackwell" not in finding.fix
