"""From a failed app's output to a fix, and from the text of `--smoke` to its arguments."""

from pathlib import PureWindowsPath

import pytest

from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import BadInput
from ortbundle.verify.child import ProcessResult
from ortbundle.verify.tracebacks import BuiltFrom, explain_smoke_failure

START = ("Traceback (most recent call last):", '  File "app.py", line 1, in <module>')


def finding(*lines, source="script", contents="/tmp/a b/_internal", folders=()):
    return explain_smoke_failure(
        "app", ProcessResult(1, "it failed", log=lines), contents, BuiltFrom(source, folders)
    )


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("ModuleNotFoundError: No module named 'a.b'", "--hidden-import a.b"),
        ("PackageNotFoundError: No package metadata was found for a-b", "--copy-metadata a-b"),
        ("DistributionNotFound: The 'a>=1' distribution was not found", "--copy-metadata a"),
        ("AssertionError: /tmp/a b/_internal/kit/x.yaml does not exist.", "--collect-data kit"),
        ("FileNotFoundError: No such file: '/tmp/_MEI1a/kit/a.py'", "--collect-all kit"),
        ("NoSuchFile: Load model from /tmp/_MEI1a/kit/m.onnx failed", "--collect-data kit"),
    ],
)
def test_last_exception_gives_the_fix(line, fix):
    assert finding(*START, line).fix == f"build again with: -- {fix}"


def test_windows_path_is_read_as_an_exception_spells_it():
    contents = PureWindowsPath(r"C:\Temp\app\_internal")
    line = f"FileNotFoundError: [Errno 2] No such file: {str(contents / 'kit/x.txt')!r}"
    assert finding(*START, line, contents=contents).message.endswith("lacks the file kit/x.txt")


@pytest.mark.parametrize(
    ("source", "fix"),
    [
        ("script", "-- --add-data assets/a.txt:assets"),
        ("spec", 'add ("assets/a.txt", "assets") to datas'),
        ("project", 'add "assets/a.txt" to add-data under [tool.ortbundle]'),
    ],
)
@pytest.mark.parametrize("folder", ["/tmp/a b/_internal/", ""])
def test_authors_own_file_is_added_in_the_way_of_the_build(tmp_path, source, fix, folder):
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets/a.txt").touch()
    line = f"FileNotFoundError: [Errno 2] No such file or directory: '{folder}assets/a.txt'"
    found = finding(*START, line, source=source, folders=[tmp_path])
    assert found.fix.endswith(fix)
    assert ("__file__" in found.fix) == (not folder)


def test_cause_counts_and_an_exception_that_the_app_outlived_does_not():
    first, last = (*START, "ModuleNotFoundError: No module named 'a'"), (*START, "KeyError: 1")
    chain = "The above exception was the direct cause of the following exception:"
    assert finding(*first, chain, *last).code == "smoke-module-missing"
    assert finding(*first, *last).code == "smoke-failed"


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("", ()),
        (r'C:\in\a.png "my file" #1 ""', (r"C:\in\a.png", "my file", "#1", "")),
        (["it's", "A b"], ("it's", "A b")),
        (True, ()),
        (False, None),
    ],
)
def test_quotes_group_and_backslashes_stay(value, words):
    assert Settings().updated({"smoke": value}, "here").smoke == words


@pytest.mark.parametrize("values", [{"smoke": "it's"}, {"smoke": 3}, {"smoke-env": "=1"}])
def test_malformed_setting_is_refused(values):
    with pytest.raises(BadInput, match="here: smoke"):
        Settings().updated(values, "here")


@pytest.mark.parametrize(
    ("package", "file", "entry"),
    [
        ("src/kit", "models/m.onnx", "models/m.onnx:kit/models"),
        ("kit", "models/m.onnx", "models/m.onnx:kit/models"),
        ("src/kit", "src/kit/models/m.onnx", "src/kit/models/m.onnx:kit/models"),
        ("src/kit", "elsewhere/m.onnx", "path/to/m.onnx:kit/models"),
    ],
)
def test_file_that_the_authors_package_lacks_is_added_to_it(tmp_path, package, file, entry):
    for path in (tmp_path / package / "__init__.py", tmp_path / file):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    line = "NoSuchFile: Load model from /tmp/a b/_internal/kit/models/m.onnx failed"
    found = finding(*START, line, source="project", folders=[tmp_path])
    assert f'add "{entry}" to add-data' in found.fix


@pytest.mark.parametrize(
    "line",
    [
        "_tkinter.TclError: no display name and no $DISPLAY environment variable",
        '_tkinter.TclError: couldn\'t connect to display ":0"',
        "qt.qpa.xcb: could not connect to display",
    ],
)
def test_window_without_a_display_is_told_how_to_get_one(line):
    assert "xvfb-run" in finding(*START, line).fix
