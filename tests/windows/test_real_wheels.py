"""The closure level for the real Windows wheels. The files are read, and nothing is run."""

from dataclasses import replace

import pefile
import pytest

from ortbundle.config.settings import Settings
from ortbundle.env.environment import Environment
from ortbundle.plan.planner import make_plan
from support.windows import lane

pytestmark = pytest.mark.wheels
#: Written out here, so that a mistake in the catalogue cannot excuse itself.
WINDOWS = "advapi32 bcrypt dbghelp dxgi kernel32 ntdll ole32 setupapi shell32 user32"
CUDNN = "graph ops cnn adv ext heuristic engines_precompiled engines_runtime_compiled"
DEAD_WEIGHT = (".alt.", "nvblas", "cufftw", "curand")


@pytest.fixture(scope="module", params=["1.26", "1.32"])
def site(request, real_site):
    return real_site(request.param, "windows")


@pytest.fixture(scope="module")
def plan(site):
    folders = (lane.msvc_runtime(lane.NEW_RUNTIME),)
    return make_plan(replace(Environment.of([site]), dll_folders=folders), Settings())


def imports(path):
    tables = [pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{t}IMPORT"] for t in ("", "DELAY_")]
    with pefile.PE(str(path), fast_load=True) as pe:
        pe.parse_data_directories(tables, import_dllnames_only=True)
    entries = (getattr(pe, f"DIRECTORY_ENTRY_{t}IMPORT", ()) for t in ("", "DELAY_"))
    return {entry.dll.decode().lower() for table in entries for entry in table}


def test_every_import_ends_in_the_bundle_or_in_windows(site, plan):
    users = [Environment.of([site]).python_module, *(file.source for file in plan.files)]
    wanted = {name for user in users for name in imports(user) if not name.startswith("api-ms-")}
    there = {file.name.lower() for file in plan.files} | {f"{n}.dll" for n in WINDOWS.split()}
    assert wanted - there == {"python311.dll"}
    assert plan.findings == ()


def test_plan_has_all_that_is_loaded_by_name(plan):
    stems = ["cudart64", "cudnn64", "cufft64", "nvrtc64", "nvrtc-builtins64", "nvJitLink"]
    stems += [f"cudnn_{part}64" for part in CUDNN.split()]
    names = [path.rpartition("/")[2] for path in plan.load_order]
    assert [stem for stem in stems if not any(name.startswith(stem) for name in names)] == []


def test_each_dll_loads_after_those_that_it_links(site, plan):
    order = [path.rpartition("/")[2].lower() for path in plan.load_order]
    for index, path in enumerate(plan.load_order):
        assert imports(site / path).isdisjoint(order[index:]), path


def test_plan_is_the_wheels_dlls_less_the_dead_weight(site, plan):
    everything = [*site.glob("nvidia/**/*.dll"), *site.glob("onnxruntime/capi/*.dll")]
    left = {path.name for path in set(everything) - {file.source for file in plan.files}}
    dead = {path.name for path in everything if any(word in path.name for word in DEAD_WEIGHT)}
    assert left == dead | {"onnxruntime.dll", "onnxruntime_providers_tensorrt.dll"}
    assert len({file.name.lower() for file in plan.files}) == len(plan.files)
    assert sum(file.size for file in plan.files) < sum(path.stat().st_size for path in everything)
