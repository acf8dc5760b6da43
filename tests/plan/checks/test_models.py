import os
import sys

import pytest

from ortbundle.plan.checks.models import check_models, find_named_models
from support.protobuf import model

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs links, pipes or long paths")
OPENS = 'session = InferenceSession(HERE / "models" / "net.onnx")\n'


def write(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture
def contents(tmp_path):
    return write(tmp_path / "release/app/_internal/base_library.zip").parent


@pytest.fixture
def check(tmp_path, contents):
    def check(*texts):
        sources = [write(tmp_path / f"module{n}.py", text) for n, text in enumerate(texts)]
        return check_models(contents, find_named_models(sources), tmp_path)

    return check


def test_absent_weights_are_named_with_the_entry_that_adds_them(contents, check):
    write(contents / "models/net.onnx", model("here.bin", "parts/gone.bin"))
    write(contents / "models/here.bin")
    (finding,) = check()
    assert (finding.code, finding.severity) == ("model-weights-missing", "warning")
    assert finding.message.startswith("models/net.onnx")
    assert finding.details == ("parts/gone.bin",) and "'models/parts')" in finding.fix
    write(contents / "models/parts/gone.bin")
    assert check() == []


@pytest.mark.parametrize("way", ["absolute", "parent", pytest.param("link", marks=posix_only)])
def test_weights_outside_the_bundle_do_not_count(tmp_path, contents, check, way):
    outside = write(tmp_path / "w.bin")
    if way == "link":
        (contents / "w.bin").symlink_to(outside)
    location = {"absolute": str(outside), "parent": "../../../w.bin", "link": "w.bin"}[way]
    write(contents / "net.onnx", model(location))
    assert [finding.details for finding in check()] == [(location,)]


def test_odd_names_of_weights_are_shown_safely(contents, check):
    write(contents / "net.onnx", model("a\0b", "\x1b[2J\n", b"\xff", "x" * 4000, ".", "/", "c"))
    (finding,) = check()
    assert finding.details[-1] == "and 2 more"
    assert all(line.isprintable() for line in str(finding).split("\n"))


@posix_only
def test_pipes_loops_and_deep_folders_are_survived(contents, check):
    os.mkfifo(contents / "pipe.onnx")
    (contents / "loop.onnx").symlink_to("loop.onnx")
    (contents / "self").symlink_to(".")
    write(contents / "a.onnx", model("loop.onnx"))
    folders = [contents / ("d/" * depth) for depth in range(1, sys.getrecursionlimit() + 10)]
    for folder in folders:
        folder.mkdir()
    try:
        assert [finding.details for finding in check(OPENS)] == [("loop.onnx",)]
    finally:
        for folder in reversed(folders):
            folder.rmdir()


@pytest.mark.parametrize(
    "code",
    [
        OPENS,
        'load(r"models\\net.onnx")',
        'load(f"{HERE}/models/net.onnx")',
        OPENS + 'HELP = "https://example.com/help"; downloads_folder()',
    ],
)
def test_model_that_the_code_names_and_the_bundle_lacks_is_reported(
    tmp_path, contents, check, code
):
    write(tmp_path / "models/net.onnx")
    write(tmp_path / "models/unused.onnx")
    (finding,) = check(code, "urlopen(NEWEST_VERSION)")
    assert (finding.code, finding.severity) == ("model-not-bundled", "warning")
    assert "('models/net.onnx', 'models')" in finding.fix
    write(contents / "elsewhere/net.onnx")
    assert check(code) == []


@pytest.mark.parametrize(
    "modules",
    [
        [OPENS, 'URL = "https://example.com/net.onnx"'],
        [OPENS, 'URL = "https://example.com/net.onnx?download=true"'],
        ['hf_hub_download("someone/net", filename="net.onnx")'],
        [OPENS, "urllib.request.urlretrieve(BASE + name, path)"],
        [OPENS, "for part in response.iter_content(8192): file.write(part)"],
        [OPENS + 'path.write_bytes(requests.get(f"{BASE}/net.onnx").content)'],
        [OPENS + "shutil.copyfileobj(urlopen(url), file)"],
    ],
)
def test_app_that_downloads_gets_no_warning_for_its_copy_from_development(tmp_path, check, modules):
    write(tmp_path / "models/net.onnx")
    assert check(*modules) == []


@pytest.mark.parametrize("folder", [".cache", "build", "env", "old/app/_internal"])
def test_model_in_a_cache_an_environment_or_an_old_build_is_not_the_projects(
    tmp_path, check, folder
):
    write(tmp_path / "env/pyvenv.cfg")
    write(tmp_path / "old/app/_internal/ortbundle.json")
    write(tmp_path / folder / "net.onnx")
    assert check(OPENS) == []


def test_source_that_cannot_be_parsed_is_passed_over(tmp_path, check):
    write(tmp_path / "net.onnx")
    broken = ['print "a.onnx"', b"'a.onnx' \0", b"'\xff.onnx'", "'a.onnx'" + "+1" * 100_000]
    assert len(check(*broken, OPENS)) == 1


@pytest.mark.parametrize(
    ("source", "model_path", "entry"),
    [
        ("project", "models/net.onnx", '"models/net.onnx:models" to add-data'),
        ("project", "src/app/net.onnx", '"src/app/net.onnx:app" to add-data'),
        ("script", "net.onnx", '"net.onnx:." to add-data'),
    ],
)
def test_app_without_a_spec_is_told_to_use_add_data(tmp_path, contents, source, model_path, entry):
    write(tmp_path / model_path)
    write(contents / "big.onnx", model("big.bin"))
    weights, absent = check_models(contents, ["net.onnx"], tmp_path, source)
    assert entry in absent.fix and "add-data" in weights.fix
    assert "spec" not in f"{weights} {absent}"
