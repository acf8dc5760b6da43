"""Packages that use ONNX Runtime's C library, or carry their own. No code knows `speech`."""

import sys

import pytest

from ortbundle._app.common.cudart import VARIABLE
from ortbundle._app.common.manifest import CApiUser
from ortbundle.build.packs import plan_own_pack
from ortbundle.build.write.copying import copy_and_hash
from ortbundle.build.write.metadata import generate_metadata
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault
from ortbundle.env.environment import Environment
from ortbundle.plan.layouts import PyInstallerLayout
from ortbundle.plan.model import Collected, Role
from ortbundle.plan.planner import make_plan
from support import folders, stand_ins
from support.folders import PROVIDERS
from support.plans import by_name, plan_of, refusal, wheel
from support.process import run
from support.released import inputs

CAPI = "onnxruntime/capi"
SHARED = f"{CAPI}/libonnxruntime.so.1"
#: Like the real providers from 1.28, and from 1.30.
TWO_CUDARTS = 'const char other[] = "libcudart.so.13";'
WITH_VARIABLE = f'{TWO_CUDARTS} const char variable[] = "{VARIABLE}";'
#: The seventh function of the C API turns telemetry off.
WITH_API = """#include <stdio.h>
static void *disable(void *env) { puts("events are off"); fflush(stdout); return 0; }
static void *api[7] = {[6] = disable};
static void *get_api(unsigned version) { return api; }
static void *base[] = {get_api};
void *OrtGetApiBase(void) { return base; }"""


def write_provider(site, folder, source="int stand_in;"):
    linked = [*site.rglob("libcudart.so.12"), *site.rglob("libcudnn.so.9")]
    provider = stand_ins.library(site / folder / PROVIDERS[0], source, needs=linked)
    return [provider, stand_ins.library(site / folder / PROVIDERS[1])]


def add_onnxruntime(site, provider="int stand_in;"):
    folders.small_site(site)
    write_provider(site, CAPI, provider)
    (site / "onnxruntime/__init__.py").touch()
    stand_ins.library(site / CAPI / "onnxruntime_pybind11_state.so")
    stand_ins.record(site, "onnxruntime-gpu", "1.26.0", sorted((site / CAPI).iterdir()))


def add_carrier(site, package="speech", *, cuda=False):
    library = stand_ins.library(site / package / "lib/libonnxruntime.so", WITH_API)
    (site / package / "__init__.py").touch()
    files = [library, *(write_provider(site, f"{package}/lib") if cuda else ())]
    stand_ins.record(site, package, "1", [*files, site / package / "__init__.py"])
    return files


def add_user(site, source="int stand_in;"):
    files = wheel(site, "speech", "1", "speech/libspeech.so", source=source, needs=[site / SHARED])
    (site / "speech/__init__.py").touch()
    return files


def add_genai(site):
    main = stand_ins.library(site / "onnxruntime_genai/libonnxruntime-genai.so")
    part = main.with_name("libonnxruntime-genai-cuda.so")
    stand_ins.library(part, needs=[*site.rglob("libcudart.so.12")])
    (init := main.with_name("__init__.py")).touch()
    stand_ins.record(site, "onnxruntime-genai-cuda", "1", [main, part, init])
    return [main, part]


def by_place(site, files):
    return {path.relative_to(site).as_posix(): path for path in files}


def plan_app_with_packs(site, files):
    collected = [Collected(place, path, "binary") for place, path in by_place(site, files).items()]
    layout, settings = PyInstallerLayout(collected), Settings(gpu_pack=True)
    return make_plan(Environment.of([site]), settings, layout, Role.APP_WITH_PACKS)


def plan_pack(site, files):
    return plan_own_pack(Environment.of([site]), Settings(gpu_pack=True), by_place(site, files))


def run_planned(site, plan, code, **env):
    hashes = {file: copy_and_hash(file.source, None) for file in plan.files}
    inputs.write(site, generate_metadata(plan, hashes))
    start = f"from ortbundle._app import startup; startup.start({str(site)!r})"
    return run(
        sys.executable, "-c", f"{start}\n{code}", env={"PYTHONPATH": str(site), **env}
    ).stdout


@pytest.fixture
def site(tmp_path):
    stand_ins.miniature_cuda(tmp_path)
    return tmp_path


def test_carried_copy_is_all_the_onnxruntime_that_an_app_needs(site):
    files = add_carrier(site)
    assert plan_of(site, collected=files, cuda=False).findings == ()
    assert refusal(site, cuda=False).code == "no-onnxruntime"
    (warning,) = plan_of(site, collected=files).findings
    assert warning.message == "ONNX Runtime in speech/lib runs its models on the CPU"


def test_carried_copy_gets_no_provider_of_another_build(site):
    add_onnxruntime(site)
    plan = plan_of(site, collected=add_carrier(site))
    assert [f.path for f in plan.files if "providers_cuda" in f.name] == [f"{CAPI}/{PROVIDERS[0]}"]
    assert [finding.code for finding in plan.findings] == ["no-cuda-provider"]


def test_carried_copy_of_the_same_build_gets_its_providers(site):
    add_onnxruntime(site)
    inputs.write(site, {"speech/libonnxruntime.so.1": (site / SHARED).read_bytes()})
    plan = plan_of(site, collected=[site / "speech/libonnxruntime.so.1"])
    sources = {file.path: file.source for file in plan.files}
    assert all(sources[f"speech/{name}"] == site / CAPI / name for name in PROVIDERS)


@pytest.mark.parametrize("beside_onnxruntime", [False, True])
def test_carried_provider_ships_though_nothing_links_it_and_loads(site, beside_onnxruntime):
    if beside_onnxruntime:
        add_onnxruntime(site)
    library, provider, _ = add_carrier(site, cuda=True)
    plan = plan_of(site, collected=[library])
    assert {f"speech/lib/{name}" for name in PROVIDERS} < {file.path for file in plan.files}
    assert "libcudnn_graph.so.9" in by_name(plan)
    run_planned(site, plan, f"import speech, ctypes; ctypes.CDLL({str(provider)!r})")
    assert len(plan_of(site, collected=[library], cuda=False).files) == 1


def test_events_of_a_carried_copy_are_turned_off_on_windows(site):
    files = add_carrier(site)
    code = """import os, types
from ortbundle._app.common import host, telemetry
from ortbundle._app.ort import c_api
c_api.host = telemetry.host = types.SimpleNamespace(OS="windows", load_by_path=host.load_by_path)
import speech
print(speech.silenced, telemetry.WINDOWS_VARIABLE in os.environ)"""
    (site / "speech/__init__.py").write_text(
        "import os\nsilenced = 'ORT_RUNNING_UNIT_TESTS' in os.environ"
    )
    plan = plan_of(site, collected=files, cuda=False)
    assert run_planned(site, plan, code) == "events are off\nTrue False\n"
    plan = plan_of(site, collected=files, cuda=False, telemetry=True)
    assert run_planned(site, plan, code) == "False False\n"


def test_package_that_links_the_shared_library_gets_cuda_at_its_import(site):
    add_onnxruntime(site)
    plan = plan_of(site, collected=add_user(site))
    run_planned(site, plan, f"import speech, ctypes; ctypes.CDLL('{site / CAPI / PROVIDERS[0]}')")


def test_provider_is_told_its_cudart_whatever_the_customer_has_set(site):
    add_onnxruntime(site, WITH_VARIABLE)
    code = f"""import ctypes
getenv = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))
print(getenv(b"{VARIABLE}").decode())
import speech, subprocess
print(getenv(b"{VARIABLE}").decode(), flush=True)
subprocess.run("echo ${VARIABLE}", shell=True)"""
    plan = plan_of(site, collected=add_user(site))
    before, after, in_child = run_planned(site, plan, code, **{VARIABLE: "theirs"}).split()
    assert (before, after, in_child) == ("theirs", "libcudart.so.12", "theirs")


@pytest.mark.parametrize("add", [add_user, add_genai])
def test_provider_that_cannot_be_told_its_cudart_fails_the_build(site, add):
    add_onnxruntime(site, TWO_CUDARTS)
    error = refusal(site, collected=(files := add(site)))
    assert error.code == "cudart-unguarded"
    assert error.fix == "use ONNX Runtime 1.27 or older, or 1.30 or newer"
    with pytest.raises(Fault, match="cudart-unguarded"):
        plan_pack(site, files)


def test_carried_provider_that_cannot_be_told_needs_another_release_of_its_package(site):
    files = add_carrier(site, cuda=True)
    write_provider(site, "speech/lib", TWO_CUDARTS)
    assert refusal(site, collected=files).fix.startswith("use a release of it that has ONNX")


def test_custom_operator_makes_no_session_and_so_needs_no_guard(site):
    add_onnxruntime(site, TWO_CUDARTS)
    files = add_user(site, "void RegisterCustomOps(void) {}")
    for plan in (plan_of(site, collected=files), plan_app_with_packs(site, files)):
        assert (plan.load_at_start, plan.c_api_users, plan.activate_before) == ((SHARED,), (), ())


def test_genai_leaves_its_part_for_cuda_to_the_pack(site):
    add_onnxruntime(site)
    main, part = files = add_genai(site)
    app, pack = plan_app_with_packs(site, files), plan_pack(site, files)
    assert [item.source for item in app.kept] == [main] and [f.path for f in app.files] == [SHARED]
    assert {main, part, site / SHARED} < {file.source for file in (*pack.files, *pack.package)}


def test_genai_is_not_loaded_through_a_link_at_the_top(site):
    add_onnxruntime(site)
    main = add_genai(site)[0]
    place = main.relative_to(site)
    collected = [Collected(str(place), main, "binary"), Collected(main.name, place, "link")]
    plan = make_plan(Environment.of([site]), Settings(), PyInstallerLayout(collected))
    assert main.name not in [each.path for each in (*plan.kept, *plan.links)]


def test_part_that_links_nothing_of_nvidia_is_for_cuda_all_the_same(site):
    add_onnxruntime(site)
    stand_ins.library((files := add_genai(site))[1])
    assert [row.cuda for row in plan_pack(site, files).consumers] == [12]


def test_linked_library_waits_for_the_choice_of_a_pack(site):
    add_onnxruntime(site)
    files = add_user(site)
    for plan in (plan_app_with_packs(site, files), plan_pack(site, files)):
        assert plan.c_api_users == (CApiUser("speech", SHARED, preload=True, is_shared=True),)
        assert SHARED in [file.path for file in plan.files] and not plan.load_at_start


def test_loose_library_cannot_choose_a_pack(site):
    add_onnxruntime(site)
    with pytest.raises(Fault, match="gpu-pack-unfit"):
        plan_app_with_packs(site, [stand_ins.library(site / "libmine.so", needs=[site / SHARED])])


def test_catalogued_carrier_goes_whole_into_a_pack_only_in_its_build_for_cuda(site):
    files = add_carrier(site, "sherpa_onnx", cuda=True)
    app, pack = plan_app_with_packs(site, files), plan_pack(site, files)
    assert PROVIDERS[0] not in [each.name for each in (*app.kept, *app.files)]
    assert {*files, site / "sherpa_onnx/__init__.py"} < {
        f.source for f in pack.files + pack.package
    }

    add_onnxruntime(site)
    files[1].unlink()
    pack = plan_pack(site, add_carrier(site, "sherpa_onnx"))
    assert not [file for file in pack.files + pack.package if "sherpa" in file.path]
