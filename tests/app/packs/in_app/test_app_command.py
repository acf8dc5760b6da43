"""`APP --ortbundle-gpu`, the doctor, the probe and the Python interface of an app with packs."""

import json
import shutil

import pytest

import ortbundle.runtime
from support.pack_apps import LIBRARY, WHERE
from support.server import Answer

WINDOWED = "sys.stdout = sys.stderr = sys.__stderr__ = None"
API = "import json, ortbundle.runtime as r\n"


def test_archives_that_status_names_install_by_hand(app, tmp_path):
    (archive,) = app.status()["pack"]["archives"]
    assert archive == {"name": "cuda13.whl", "urls": [f"{app.server.url}/cuda13.whl"]}
    assert archive["urls"][0] in app.command("status").stdout
    stick = app.server.folder.rename(tmp_path / "stick")
    assert "app ran" not in app.command("install", stick).stdout
    status = app.status()
    assert (status["pack"]["installed"], status["problem"], app.server.requests) == (True, None, [])
    assert str(app.folder()) in app.command("install").stdout


def test_install_repairs_a_library_that_has_the_right_size_and_other_bytes(app):
    path = app.installed().folder() / LIBRARY
    path.write_bytes(app.library[:-4096] + bytes(4096))
    app.server.fault = lambda request: Answer(404)
    assert "is installed" not in app.command("install", status=1).stdout
    app.server.fault = lambda request: None
    assert "is installed" in app.command("install").stdout
    assert path.read_bytes() == app.library


def test_failed_install_exits_with_1_and_the_cause(app):
    app.server.fault = lambda request: Answer(403)
    assert "403" in app.command("install", status=1).stderr


@pytest.mark.parametrize("arguments", [(), ("fetch",), ("status", "x"), ("install", "/no/such")])
def test_wrong_usage_exits_with_2(app, arguments):
    assert "status [--json] | install" in app.command(*arguments, status=2).stderr


def test_remove_leaves_a_pack_that_is_in_use(app):
    with app.installed().spawn(f"{WHERE}; sys.stdout.flush(); input()") as running:
        assert running.stdout.readline() == b"cuda13\n"
        assert "Still in use" in app.command("remove", status=1).stderr
        running.communicate(b"\n")
    app.command("remove")
    assert not app.folder().exists()


def test_windowed_app_logs_and_writes_its_status_to_a_file(app):
    app.command("nonsense", before=WINDOWED, status=2)
    app.command("install", before=WINDOWED)
    app.command("status", "--json", before=WINDOWED)
    state = app.home / ".local/state/ortbundle"
    assert all(text in (state / "app.log").read_text() for text in ("usage:", "is installed in"))
    assert json.loads((state / "app-gpu.json").read_text())["pack"]["installed"]


def test_doctor_reports_the_pack_after_its_verdict_and_fetches_nothing(app):
    def doctor(status=0):
        return app.run(arguments=["--ortbundle-doctor"], status=status).stdout

    app.set(gpu_pack_install="auto")
    verdict, *lines = doctor().splitlines()
    assert verdict.endswith("(pack-not-installed)") and not app.server.requests
    assert f"GPU pack: CUDA 13 ({app.folder().name}), not installed" in lines

    path = app.installed().folder() / LIBRARY
    report = doctor()
    assert "app: demo 1" in report and f"(nvidia-runtime 1): {path}" in report
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    for verdict in ("This app is damaged", "This app cannot use the GPU"):
        report = doctor(1)
        assert report.startswith(f"verdict: {verdict}") and "--ortbundle-gpu install" in report
    app.command("install")
    assert doctor().startswith("verdict: Nothing was found")


def test_probe_uses_the_pack_that_it_is_given_and_writes_nothing_else(app, machine, tmp_path):
    pack = shutil.copytree(app.installed().folder(), tmp_path / "pack")
    shutil.rmtree(app.home)
    before = sorted(pack.rglob("*"))
    request = {"stand_in": None, "names": [], "imports": ["onnxruntime"], "models": [""]}
    (tmp_path / "request.json").write_text(json.dumps(request | {"pack": str(pack)}))
    app.machine = machine(35)
    said = app.run(arguments=["--ortbundle-probe", tmp_path], IN_PACK="print(WHERE)").stdout
    answer = json.loads((tmp_path / "answer.json").read_text())
    assert (said, answer["libraries"], answer["outside"]) == ("cuda13\n", {}, [])
    assert answer["step"] is None and not app.home.exists() and sorted(pack.rglob("*")) == before


def test_app_sees_the_offer_installs_it_and_needs_no_restart_before_the_import(app):
    code = f"""{API}seen = []
offers = r.gpu_pack(), r.install_gpu_pack(seen.append)
import onnxruntime
print(json.dumps([*(o._asdict() for o in offers), seen[-1]._asdict(), onnxruntime.WHERE]))"""
    before, after, last, where = json.loads(app.set(gpu_pack_install="manual").run(code).stdout)
    assert (before["title"], before["installed"]) == ("CUDA 13", False)
    assert 300_000 < before["download_bytes"] < before["disk_bytes"] < 400_000
    assert before["sources"] == ["127.0.0.1"] and last["done"] == last["total"] > 300_000
    assert after == before | {"installed": True, "download_bytes": 0} and where == "cuda13"


def test_install_after_the_import_needs_a_restart(app):
    code = f"{WHERE}\n{API}print(r.install_gpu_pack().restart_needed, r.status()['problem']['fix'])"
    assert app.run(code).stdout == "app\nTrue Start the app again.\n"
    assert app.run(f"{WHERE}\n{API}print(r.gpu_pack().restart_needed)").stdout == "cuda13\nFalse\n"


def test_callback_cancels_and_a_failure_has_its_problem(app):
    app.server.fault = lambda request: Answer(404)
    code = f"""{API}print(r.install_gpu_pack(lambda state: False).installed)
try:
    r.install_gpu_pack()
except r.CudaUnavailable as error:
    print(error.problem.code)"""
    assert app.run(code).stdout == "False\ndownload-failed\n"


def test_there_is_no_offer_outside_an_app_with_packs():
    assert ortbundle.runtime.gpu_pack() is ortbundle.runtime.install_gpu_pack() is None
