"""Which `onnxruntime` an app gets. The drivers are stand-ins."""

import json
import shutil

import pytest

from support import real, stand_ins
from support.pack_apps import LIBRARY, PROBLEM, WHERE

BOTH = f"{WHERE}; {PROBLEM}"
NO_CUINIT = "int cuInit() { __builtin_trap(); }"


def test_gpu_that_is_swapped_gets_its_own_pack_and_the_old_one_stays(app, machine):
    app.set(gpu_pack_install="auto")
    machines = (machine(120), machine(61), machine(86, cuda=12020), machine(86))
    got = [app.run(LD_LIBRARY_PATH=folder).stdout for folder in machines]
    assert got == ["cuda13\n", "cuda12\n", "cuda12\n", "cuda13\n"]
    assert app.folder(12).is_dir() and app.folder(13).is_dir()


@pytest.mark.parametrize(
    ("gpus", "options", "code"),
    [
        (None, {}, "no-driver"),
        ((), {}, "no-device"),
        ((35,), {}, "gpu-not-supported"),
        ((120,), {"cuda": 12080}, "driver-too-old"),
    ],
)
def test_without_a_suitable_gpu_there_is_no_word_and_no_network(app, machine, gpus, options, code):
    if gpus is None and real.has_gpu():
        pytest.skip("needs a machine with no driver")
    app.machine = gpus is not None and machine(*gpus, **options)
    result = app.set(gpu_pack_install="auto").run(BOTH)
    assert (result.stdout, result.stderr, app.server.requests) == (f"app\n{code}\n", "", [])
    assert not app.home.exists()
    assert code in app.command("install").stdout and not app.server.requests


def test_nothing_happens_before_the_import(app, machine):
    app.machine = machine(86, nvml_init="_exit(9);")
    code = "import importlib.util as u; print(u.find_spec('onnxruntime').name)"
    assert app.set(gpu_pack_install="auto").run(code).stdout == "onnxruntime\n"
    app.run(status=9)


def test_start_with_a_pack_neither_initialises_cuda_nor_imports_what_installs(app, tmp_path):
    app.installed()
    app.machine = shutil.copytree(app.machine, tmp_path / "driver")
    stand_ins.library(app.machine / "libcuda.so.1", NO_CUINIT)
    words = app.run(f"{WHERE}; print(onnxruntime.PART, onnxruntime.__file__, *sys.modules)").stdout
    assert words.startswith(f"cuda13\ncuda13 {app.folder()}/onnxruntime/__init__.py ")
    late = {
        "ortbundle._app.packs.installer",
        "ortbundle._app.packs.prompts",
        "subprocess",
        "argparse",
    }
    assert not late.intersection(words.split())
    assert not list(app.place.glob(".note-*"))


def test_either_runtime_hook_may_run_first(app):
    first = "from ortbundle._app.startup import start as other; other(sys._MEIPASS)"
    assert app.installed().run(before=first).stdout == app.run(f"{first}; {WHERE}").stdout
    report = app.run(before=first, arguments=["--ortbundle-doctor"]).stdout
    assert report.startswith("verdict: Nothing was found")


def test_hook_of_the_spec_that_imports_onnxruntime_first_is_named(app):
    code = f"{WHERE}; import ortbundle.runtime as r; print(r.status()['problem']['fix'])"
    output = app.installed().run(code, before="import onnxruntime").stdout
    assert output.startswith("app\n") and "a runtime hook of the spec" in output


def test_threads_that_import_at_once_all_get_the_pack(app):
    code = """from concurrent.futures import ThreadPoolExecutor
print(set(ThreadPoolExecutor(4).map(lambda _: __import__("onnxruntime").PART, range(4))))"""
    assert app.set(gpu_pack_install="auto").run(code).stdout == "{'cuda13'}\n"


def test_pack_beside_the_program_wins_and_needs_no_home(app):
    beside = shutil.copytree(app.installed().place, app.program.parent / "ortbundle-gpu")
    code = "import onnxruntime; print(onnxruntime.__file__)"
    for home in (app.home, "/dev/null"):
        assert app.run(code, HOME=home).stdout.startswith(str(beside))


def test_pack_is_not_taken_from_the_current_folder_for_want_of_a_home(app):
    app.installed()
    assert app.run(before=f"os.chdir({str(app.top)!r})", HOME="home").stdout == "app\n"


def test_app_that_has_emptied_its_arguments_gets_its_pack(app):
    assert app.set(gpu_pack_install="auto").run(f"sys.argv.clear(); {WHERE}").stdout == "cuda13\n"


def test_installed_pack_that_serves_is_used_while_a_better_one_is_not_there(app, machine):
    app.installed(LD_LIBRARY_PATH=machine(61))
    result = app.run()
    assert (result.stdout, result.stderr) == ("cuda12\n", "")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, [120, 61]),
        ({"CUDA_VISIBLE_DEVICES": "1"}, [61]),
        ({"CUDA_VISIBLE_DEVICES": "1,7,0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [120]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-61"}, [61]),
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, []),
    ],
)
def test_only_the_gpus_that_cuda_will_see_count(app, machine, variables, expected):
    status = app.status(LD_LIBRARY_PATH=machine(61, 120), **variables)
    assert [gpu["sm"] for gpu in status["gpus"]] == expected
    titles = [{120: "CUDA 13", 61: "CUDA 12"}[sm] for sm in expected[:1]]
    assert titles == ([status["pack"]["title"]] if status["pack"] else [])


def test_where_nvml_cannot_tell_a_child_asks_the_driver(app, machine, tmp_path):
    app.machine = shutil.copytree(machine(61), tmp_path / "driver")
    stand_ins.library(app.machine / "libnvidia-ml.so.1", "int nvmlInit_v2() { return 0; }")
    assert app.status()["pack"]["title"] == "CUDA 12"
    (app.machine / "libnvidia-ml.so.1").write_text("")
    assert app.status()["pack"]["title"] == "CUDA 12"


def test_probe_of_the_gpu_that_hangs_is_given_up(app, machine):
    app.machine = machine(86, nvml_init="for (;;) sleep(1);")
    short = "from ortbundle._app.packs import machine; machine.LIMIT_SECONDS = 0.2"
    result = app.set(gpu_pack_install="auto").run(BOTH, before=short)
    assert (result.stdout, app.server.requests) == ("app\ndriver-error\n", [])
    assert "does not answer" in app.command("install", before=short, status=1).stdout


def test_off_asks_nothing_says_nothing_and_uses_no_pack(app, machine):
    app.installed().set(gpu_pack_install="auto").machine = machine(86, nvml_init="_exit(9);")
    result = app.run(ORTBUNDLE_GPU="off")
    assert (result.stdout, result.stderr) == ("app\n", "")


def test_force_uses_an_installed_pack_whatever_the_gpu_and_fetches_none_unasked(app, machine):
    app.set(gpu_pack_install="auto").machine = machine(35)
    assert app.run(BOTH, ORTBUNDLE_GPU="force").stdout == "app\npack-not-installed\n"
    app.command("install", ORTBUNDLE_GPU="force")
    assert (app.run(ORTBUNDLE_GPU="force").stdout, app.run().stdout) == ("cuda13\n", "app\n")


def test_libraries_load_from_the_pack_when_asked_for_and_with_its_aliases(app, tmp_path):
    aliases = "nvidia/lib/libortbundle-aliases.so"
    app.packs[13] = app.pack(13, links=({"path": f"{LIBRARY}.9", "target": LIBRARY},))
    stand_ins.library(app.set().installed().folder() / aliases)
    code = """import onnxruntime, ortbundle.runtime as r
print(open("/proc/self/maps").read(), "--", r.activate(), open("/proc/self/maps").read())"""
    before, after = app.run(code).stdout.split("-- True")
    for name in (LIBRARY, aliases):
        assert name not in before and str(app.folder() / name) in after


def test_activate_is_false_without_a_pack(app):
    assert app.run("import ortbundle.runtime as r; print(r.activate())").stdout == "False\n"


def test_damaged_list_of_packs_leaves_the_app_running(app):
    path = app.contents / "ortbundle.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"packs": [{"id": "../x"}]}))
    result = app.run()
    assert result.stdout == "app\n" and "is damaged" in result.stderr
    assert app.command("status", status=1).stdout == ""
