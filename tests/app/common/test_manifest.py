import json
from typing import NamedTuple, Optional

import pytest

from ortbundle._app.common import manifest, stored

# Bundles that were built with this format must always open. Add to it; never edit it.
SCHEMA_1 = {
    "schema": 1,
    "target": {"os": "linux", "machine": "x86_64", "cuda": 12, "cudnn": 9},
    "settings": {"cuda": True, "keep": []},
    "files": [
        {
            "path": "nvidia/cudnn/lib/libcudnn_ops.so.9",
            "size": 3,
            "sha256": "0" * 64,
            "wheel": "nvidia-cudnn-cu12",
            "version": "9.29.0.40",
            "reason": "loaded by name by libcudnn.so.9",
            "required": True,
        }
    ],
    "load_order": ["nvidia/cudnn/lib/libcudnn_ops.so.9"],
    "activate_before": [],
    "links": [{"path": "libcudnn_ops.so.9.29", "target": "nvidia/cudnn/lib/libcudnn_ops.so.9"}],
    "left_out": [{"name": "libnvblas.so.12", "reason": "unused"}],
}


def read(folder, content):
    text = content if isinstance(content, str) else json.dumps({**SCHEMA_1, **content})
    (folder / manifest.NAME).write_text(text)
    return manifest.read(folder)


def test_schema_1_opens_whole_and_unknown_fields_are_ignored(tmp_path):
    written = json.loads(read(tmp_path, {"later": 1}).dumps())
    assert {key: written[key] for key in SCHEMA_1} == SCHEMA_1


@pytest.mark.parametrize(
    "path",
    [
        "../x.so",
        "/lib/x.so",
        "a/../../x",
        "C:/x.dll",
        "a\\..\\x",
        "",
        3,
        "a\ud800",
        "\udd00",
        "a\0",
    ],
)
def test_no_path_leads_outside_the_bundle(tmp_path, path):
    for field, value in (
        ("load_order", path),
        ("files", {**SCHEMA_1["files"][0], "path": path}),
        ("links", {"path": "a", "target": path}),
    ):
        with pytest.raises(manifest.ManifestError, match="is damaged"):
            read(tmp_path, {field: [value]})


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        "{}",
        "[" * 100_000,
        " " * (5 << 20),
        {"files": [{}]},
        {"files": 3},
        {"target": "x"},
        {"left_out": [{"name": "a", "reason": "", "operators": "Conv"}]},
    ],
    ids=range(9),
)
def test_damage_is_named(tmp_path, content):
    with pytest.raises(manifest.ManifestError, match=r"ortbundle\.json is damaged"):
        read(tmp_path, content)


@pytest.mark.parametrize("path", ["Müller 测试/x.so", "a\udc80\udcff", "..a/b..", ".a"])
def test_any_name_that_a_file_system_has_is_a_path(tmp_path, path):
    assert read(tmp_path, {"load_order": [path]}).load_order == (path,)


def test_newer_schema_is_named(tmp_path):
    with pytest.raises(manifest.ManifestError, match="newer ortbundle"):
        read(tmp_path, {"schema": 2})


def test_supplied_library_is_known_to_readers_and_writers_from_before_the_field(tmp_path):
    old = {"name": "libcudnn.so.9", "reason": "the end user supplies it"}
    found = read(tmp_path, {"left_out": [old]})
    assert found.left_out[0].supplied
    new = found._replace(left_out=(manifest.LeftOut("libcudnn.so.9", "waived", supplied=True),))
    assert new.supplied == ["libcudnn.so.9"]
    assert json.loads(new.dumps())["left_out"] == [{**old, "supplied": True}]


@pytest.mark.parametrize("cuda", [12, None, "12"])
def test_union_is_read_as_python_3_14_has_it(cuda):
    """There `int | None` is what `Optional[int]` is in every release."""
    target = NamedTuple("Target", [("cuda", Optional[int])])  # noqa: UP014, UP045
    if isinstance(cuda, str):
        with pytest.raises(TypeError, match="'cuda' has the wrong type"):
            stored.parse_record(target, {"cuda": cuda})
    else:
        assert stored.parse_record(target, {"cuda": cuda}) == (cuda,)
