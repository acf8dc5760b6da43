"""After the install the app no longer starts."""

import signal

import pytest

from support.pack_apps import LIBRARY, PROBLEM, WHERE, wait_until

LOAD = "import ortbundle.runtime as r; print(r.activate())"
CRASH = "os.kill(os.getpid(), 11)"


def is_set_aside(app, **variables):
    return app.run(f"{WHERE}; {PROBLEM}", **variables).stdout == "app\npack-set-aside\n"


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"IN_PACK": "1 / 0"}, "ZeroDivisionError"),
        ({"IN_PACK": CRASH}, "signal 11"),
        ({"IN_PACK": "os._exit(1)"}, "status 0x1"),
        ({"IN_LIBRARY": 11}, "signal 11"),
        ({"IN_PACK": "import time; time.sleep(60)"}, "did not load in"),
    ],
)
def test_new_pack_that_does_not_load_never_reaches_the_app(app, variables, cause):
    seconds = 0.5 if "in" in cause.split() else 60
    limit = f"from ortbundle._app.packs import loading; loading.TRIAL_SECONDS = {seconds}"
    result = app.set(gpu_pack_install="auto").run(before=limit, **variables)
    assert result.stdout == "app\n" and cause in result.stderr
    app.server.forget()
    assert is_set_aside(app) and not app.server.requests


def test_exception_from_a_later_import_gives_the_apps_own_package_whole(app):
    fault = "from .capi.part import PART; LEFT_OVER = 1; 1 / 0"
    code = "import onnxruntime as o; print(o.PART, hasattr(o, 'LEFT_OVER'), o.__spec__.origin)"
    result = app.installed().run(code, IN_PACK=fault)
    assert result.stdout == f"app False {app.contents}/onnxruntime/__init__.py\n"
    assert "ZeroDivisionError" in result.stderr and "--ortbundle-gpu install" in result.stderr
    assert is_set_aside(app)


@pytest.mark.parametrize("variables", [{"IN_PACK": CRASH}, {"IN_LIBRARY": 11}])
def test_pack_that_has_crashed_one_start_does_not_crash_the_next(app, variables):
    app.installed().run(LOAD, status=-signal.SIGSEGV, **variables)
    result = app.run(LOAD, **variables)
    assert result.stdout == "False\n" and "signal 11" in result.stderr


def test_start_that_was_killed_sets_nothing_aside_and_is_followed_by_one_trial(app, tmp_path):
    app.installed().run(IN_PACK="os.kill(os.getpid(), 9)", status=-signal.SIGKILL)
    count = f"open({str(tmp_path / 'imports')!r}, 'a').write('x')"
    assert [app.run(IN_PACK=count).stdout for _ in range(2)] == ["cuda13\n"] * 2
    assert (tmp_path / "imports").read_text() == "xxx"


def test_start_that_is_under_way_is_not_taken_for_a_crash(app, tmp_path):
    count = f"open({str(tmp_path / 'imports')!r}, 'a').write('x')"
    with app.installed().spawn(IN_PACK=f"{count}; input()") as slow:
        wait_until((tmp_path / "imports").exists)
        app.run(IN_PACK=count)
        assert slow.communicate(b"\n")[0] == b"cuda13\n"
    assert (tmp_path / "imports").read_text() == "xx"


@pytest.mark.parametrize("name", [LIBRARY, "ortbundle.json", "onnxruntime/capi/part.py"])
def test_install_finds_and_mends_the_file_that_has_set_a_pack_aside(app, name):
    path = app.installed().folder() / name
    path.write_bytes(b"?" * path.stat().st_size)
    assert app.run(LOAD).stdout == "False\n" and is_set_aside(app)
    app.command("install")
    assert app.server.total < 200_000
    assert app.run(f"{WHERE}; {LOAD}").stdout == "cuda13\nTrue\n"


def test_install_fails_where_the_mended_pack_still_does_not_load(app):
    app.installed().run(IN_PACK="1 / 0")
    assert "signal 11" in app.command("install", IN_PACK=CRASH, status=1).stderr
    assert is_set_aside(app)
