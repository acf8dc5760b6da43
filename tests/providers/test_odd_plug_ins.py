"""Plug-ins that are made otherwise than the real ones at hand."""

import pytest

from ortbundle.catalog.licences import find_grant
from support import stand_ins
from support.plans import plan_of, wheel


@pytest.mark.parametrize(
    ("sonames", "links"),
    [
        (dict.fromkeys(("liba.so", "liba.so.1", "liba.so.1.2"), "liba.so.1"), []),
        (dict.fromkeys(("liba.so.1", "liba.so.1.2"), "liba.so.1"), ["liba.so"]),
        ({"liba.so": "liba"}, ["liba"]),
        (
            {"liba.so.1.2": "liba.so.1", "liba.so.2.0": "liba.so.2"},
            ["liba.so", "liba.so.1", "liba.so.2"],
        ),
    ],
)
def test_no_link_takes_the_place_of_a_file_or_of_another_link(tmp_path, sonames, links):
    wheel(tmp_path, "onnxruntime", "1.32.0", "onnxruntime/capi/onnxruntime_pybind11_state.so")
    (tmp_path / "onnxruntime/__init__.py").touch()
    files = [stand_ins.library(tmp_path / "acme" / n, soname=s) for n, s in sonames.items()]
    stand_ins.record(tmp_path, "onnxruntime-ep-acme", "1.0", files)
    assert sorted(link.path for link in plan_of(tmp_path).links) == [f"acme/{n}" for n in links]


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("libonnxruntime_providers_acme.so", None),
        ("onnxruntime_ep_acme.dll", None),
        ("onnxruntime_providers_webgpu.dll", "MIT"),
        ("libonnxruntime_providers_shared.so", "MIT"),
        ("libonnxruntime.so.1.32.0", "MIT"),
    ],
)
def test_name_like_onnxruntimes_does_not_give_its_licence(name, terms):
    assert getattr(find_grant(name), "terms", None) == terms
