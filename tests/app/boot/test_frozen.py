"""Workers, child programs, streams, `find_library` and telemetry, in a really frozen app."""

import json
import shutil
import textwrap

import pytest

from ortbundle.verify import smoke
from support import stand_ins
from support.bundles import EXAMPLE, run_bare, with_settings
from support.process import run

pytestmark = pytest.mark.wheels

# It runs the code of its second argument. A worker gets other arguments, so it starts no pool.
APP = """
import ctypes.util, faulthandler, json, multiprocessing, os, subprocess, sys
from concurrent.futures import ProcessPoolExecutor
if os.environ.get("NEVER"):
    import onnxruntime, ortbundle._app.ort.trials

def answer():
    return ctypes.CDLL("libnamesake.so.1").answer()

def in_pool(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(answer).result()

if __name__ == "__main__":
    if sys.argv[1:2] == ["run"]:
        exec(sys.argv[2])
    else:
        sys.exit("the app has started again")
"""
# Other shapes of script, which take their pool from the app's code as a module.
RUN_POOL = 'import kit, sys\nprint(kit.in_pool("spawn") if sys.argv[1:2] == ["run"] else "again")'
SCRIPTS = {
    "app": APP,
    "kit": APP,
    "unguarded": RUN_POOL,
    "supported": f"""
if __name__ == "__main__":
    import multiprocessing
    multiprocessing.freeze_support()
{RUN_POOL}""",
}
SPEC = """
names = {"app", "unguarded", "supported"}
binaries = [("bundled/libnamesake.so.1", "."), ("bundled/tool", "bin")]
a = Analysis([f"{n}.py" for n in sorted(names)], binaries=binaries, datas=[("model.onnx", ".")])
pyz = PYZ(a.pure)
def only(name):
    return [script for script in a.scripts if script[0] not in names - {name}]
programs = [EXE(pyz, only(name), exclude_binaries=True, name=name) for name in names]
COLLECT(*programs, a.binaries, a.datas, name="app")
small = [entry for entry in a.binaries if not entry[0].startswith("numpy")]
EXE(pyz, only("app"), small, a.datas, name="single", cdict={})
"""
TOOL = '#include <stdio.h>\nint answer(void);\nint main(void) { printf("%d\\n", answer()); }'
BUNDLED, CUSTOMERS = 1, 2
SESSION = """
import functools, onnxruntime as ort
from ortbundle.runtime import execution_providers
session = functools.partial(ort.InferenceSession, sys._MEIPASS + "/model.onnx")
"""


@pytest.fixture(scope="module")
def built(miniature, module_scratch):
    folder = module_scratch / "project"
    for name, number in (("bundled", BUNDLED), ("customer", CUSTOMERS)):
        source = f"int answer(void) {{ return {number}; }}"
        library = stand_ins.library(folder / name / "libnamesake.so.1", source)
        (folder / "tool.c").write_text(TOOL)
        run("cc", folder / "tool.c", library, "-o", folder / name / "tool")
    for name, text in SCRIPTS.items():
        (folder / f"{name}.py").write_text(text)
    (folder / "app.spec").write_text(SPEC)
    shutil.copy(EXAMPLE / "model.onnx", folder)
    miniature.run("ortbundle", "build", "app.spec", "--no-verify", cwd=folder)
    return folder


@pytest.fixture
def app(built):
    def start(code, program="app/app", **options):
        command = (built / "dist" / program, "run", textwrap.dedent(code))
        options = {"library_path": [built / "customer"], "timeout": 120, **options}
        return run_bare(*command, **options).stdout.strip()

    return start


@pytest.mark.parametrize(
    ("program", "method"), [("app/app", "spawn"), ("app/app", "forkserver"), ("single", "spawn")]
)
def test_workers_run_their_function_without_freeze_support(app, program, method):
    assert app(f"print(in_pool({method!r}))", program) == str(BUNDLED)


@pytest.mark.parametrize("program", ["app/unguarded", "app/supported"])
def test_workers_do_not_run_the_unguarded_code_that_launches_the_app(app, program):
    assert app("", program) == str(BUNDLED)


@pytest.mark.parametrize(
    "call",
    [
        "subprocess.run([tool])",
        "subprocess.run(tool, shell=True, env={**os.environ, 'A': 'b'})",
        "subprocess.run([tool, sys._MEIPASS + '/model.onnx'], close_fds=False)",
        "os.system(tool)",
        "import tempfile; os.chdir(gone := tempfile.mkdtemp()); os.rmdir(gone); os.system(tool)",
        "os.execlp(tool, tool)",
        "os.waitpid(os.posix_spawn(tool, [tool], os.environ), 0)",
    ],
)
def test_customers_program_gets_the_customers_library(app, built, call):
    assert app(f"tool = {str(built / 'customer/tool')!r}; {call}") == str(CUSTOMERS)


@pytest.mark.parametrize("program", ["app/app", "single"])
def test_child_gets_the_customers_own_environment(app, program):
    printed = app(
        "subprocess.run(['/usr/bin/env'])", program, library_path=(), env={"LANG": "C.UTF-8"}
    )
    assert sorted(printed.splitlines()) == ["LANG=C.UTF-8", "ORT_DISABLE_TELEMETRY=1"]


@pytest.mark.parametrize("program", ["app/app", "single"])
def test_app_itself_and_the_programs_that_it_ships_keep_the_bundles_libraries(app, program):
    code = """
        again, tools = [sys.executable, "run", "print(answer())"], sys._MEIPASS + "/bin"
        subprocess.run(again)
        os.system(f"'{sys.executable}' run 'print(answer())'")
        subprocess.run(["./tool"], cwd=tools)
        subprocess.run("tool", shell=True, env={**os.environ, "PATH": tools})
        os.execv(sys.executable, again)
    """
    assert app(code, program).split() == [str(BUNDLED)] * 5


def test_app_that_another_program_starts_again_gets_its_libraries(app, built, tmp_path):
    (tmp_path / "restart").write_text(f"'{built}/dist/app/app' run 'print(answer())'")
    assert app(f"subprocess.run(['/bin/sh', '{tmp_path}/restart'])") == str(BUNDLED)


def test_os_system_still_returns_a_wait_status(app):
    assert app("print(os.system('exit 3'), os.system('kill -9 $$'))") == f"{3 << 8} 9"


def test_find_library_finds_the_bundles_copy_and_still_the_machines(app):
    code = """
        find = ctypes.util.find_library
        print(find("c"), find("name"), find("namesake") and ctypes.CDLL(find("namesake")).answer())
    """
    assert app(code, library_path=()) == f"libc.so.6 None {BUNDLED}"


def without_streams(built, code, state):
    command = ("/bin/sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", built / "dist/app/app", "run")
    run_bare(*command, textwrap.dedent(code), env={"XDG_STATE_HOME": str(state)})
    return state / "ortbundle/app.log"


def test_app_without_streams_writes_to_its_log_and_still_counts_as_windowed(built, tmp_path):
    code = """
        sys.stderr.write("\\r50% 测试"); sys.stderr.flush()
        sys.stdout.buffer.write(b" bytes "); faulthandler.enable()
        from ortbundle._app.boot import output
        print(sys.stdout.isatty(), sys.stdin.isatty(), output.has_console())
    """
    assert without_streams(built, code, tmp_path).read_bytes().decode() == (
        "\r50% 测试 bytes False False False\n"
    )


def test_log_is_made_only_when_written_to_is_bounded_and_may_be_unwritable(built, tmp_path):
    assert not without_streams(built, "", tmp_path).exists()
    log = without_streams(
        built, "for _ in range(3000): sys.stdout.write('x' * 999 + '\\n')", tmp_path
    )
    assert 0 < log.stat().st_size < 1.1 * (1 << 20)
    without_streams(built, "sys.stdout.write('lost\\n')", state=log)


@pytest.mark.parametrize(
    ("setting", "customers", "expected"),
    [(False, None, "1"), (False, "0", "0"), (True, None, None), (True, "1", "1")],
)
def test_telemetry_is_off_unless_the_author_or_the_customer_wants_it(
    built, setting, customers, expected
):
    # ONNX Runtime is not imported, so nothing can be sent.
    code = "print(json.dumps(os.environ.get('ORT_DISABLE_TELEMETRY')))"
    env = {"ORT_DISABLE_TELEMETRY": customers} if customers else {}
    with with_settings(built / "dist/app/_internal", telemetry=setting):
        assert json.loads(run(built / "dist/app/app", "run", code, env=env).stdout) == expected


@pytest.mark.parametrize(("customers", "calls"), [("", 1), ("0", 0)])
def test_events_are_turned_off_by_the_call_that_windows_needs(built, customers, calls):
    # This release has no telemetry on Linux.
    code = """
seen = []
def watch(frame, event, function):
    if event == "c_call" and function.__name__ == "disable_telemetry_events":
        seen.append(function)
sys.setprofile(watch)
import onnxruntime
print(onnxruntime.__version__, len(seen))
"""
    result = run(built / "dist/app/app", "run", code, env={"ORT_DISABLE_TELEMETRY": customers})
    assert result.stdout == f"1.26.0 {calls}\n"


@pytest.mark.parametrize(
    ("code", "warns"),
    [
        ("session()", True),
        ("ort.get_available_providers(); session(None, ['CPUExecutionProvider'])", True),
        ("pass", False),
        ("session(); session(providers=['CUDAExecutionProvider'])", False),
        ("session(providers=execution_providers())", False),
    ],
)
def test_smoke_test_says_when_no_session_asks_for_the_gpu(built, code, warns):
    request = smoke.Smoke(("run", SESSION + code))
    outcome, findings = smoke.run(request, built / "dist/app", (), 120, print)
    assert outcome.status == 0, findings
    assert [finding.code for finding in findings] == ["gpu-not-requested"] * warns
