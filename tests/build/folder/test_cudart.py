"""A vendored program on a machine with the cudart of another major. The loader is real."""

import os
import re

import pytest

from support import folders, stand_ins
from support.folders import PROVIDERS, snapshot, vendor, verify
from support.prerequisites import tool
from support.process import run

OWN, OTHER = "libcudart.so.12", "libcudart.so.13"
VARIABLE = "CUDNN_FRONTEND_CUDART_LIB_NAME"
#: Opens cudart as cuDNN's front end does. `tests/app/ort/test_cudart.py` has the real providers.
_FRONT_END = """#include <dlfcn.h>
#include <stdlib.h>
__attribute__((constructor)) static void open_cudart(void) {
    char *named = %s;
    dlopen(named ? named : "libcudart.so.12", RTLD_NOW);
    if (!named) dlopen("libcudart.so.13", RTLD_NOW);
}"""


def make_site(site, variable, *options):
    folders.small_site(site)
    capi, linked = site / "onnxruntime/capi", [*site.rglob(OWN), *site.rglob("libcudnn.so.9")]
    source = _FRONT_END % (f'getenv("{VARIABLE}")' if variable else "0")
    stand_ins.library(capi / PROVIDERS[0], source, needs=[*linked, *options])
    stand_ins.record(site, "onnxruntime-gpu", "1.26.0", sorted(capi.iterdir()))
    return site


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """By whether the provider reads the variable, as it does from 1.30."""
    return {each: make_site(tmp_path_factory.mktemp("site"), each) for each in (False, True)}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return stand_ins.library(tmp_path_factory.mktemp("theirs") / OTHER).parent


def opened(program, theirs):
    env = {"LD_LIBRARY_PATH": str(theirs), "PATH": os.defpath}
    return set(re.findall(r"/\S*libcudart\S*", run(program, env=env).stdout))


@pytest.mark.parametrize(
    ("tag", "start", "home"), [("rpath", "app", "lib"), ("runpath", "app.sh", "nvidia/lib")]
)
def test_stand_in_hides_the_customers_cudart(sites, theirs, tmp_path, tag, start, home):
    folder = folders.small_program(tmp_path / "app", sites[False], tag)
    before = snapshot(folder)
    assert "level reached: closure" in vendor(folder, "--from", sites[False]).stdout
    assert opened(folder / "bin" / start, theirs) == {f"{folder}/{home}/{OWN}"}
    assert "nothing had to change" in vendor(folder, "--from", sites[False]).stdout

    (folder / home / OTHER).unlink()
    assert f"{theirs}/{OTHER}" in opened(folder / "bin" / start, theirs)
    assert OTHER in verify(folder, status=1).errors["file-missing"]
    vendor(folder, "--remove")
    assert snapshot(folder) == before


def test_provider_that_opens_one_cudart_gets_no_stand_in(program, site):
    vendor(program, "--from", site, "--no-verify")
    assert not list(program.rglob(OTHER))


def test_providers_runpath_comes_too_late_so_the_program_gets_a_launcher(theirs, tmp_path):
    site = make_site(tmp_path / "site", False, "-Wl,--enable-new-dtags,-rpath,$ORIGIN")
    folder = folders.small_program(tmp_path / "app", site, "rpath")
    assert "start the program with bin/app.sh" in vendor(folder, "--from", site).stdout
    assert opened(folder / "bin/app.sh", theirs) == {f"{folder}/lib/{OWN}"}


def has_the_real_one(folder, theirs):
    os.link(theirs / OTHER, folder / "lib" / OTHER)
    return (), "the folder has the real one"


def has_stand_ins_off(folder, theirs):
    return ("--no-stand-ins",), "stand-ins are turned off"


def searches_the_machine_first(folder, theirs):
    rpath = f"-Wl,--disable-new-dtags,-rpath,{theirs}:$ORIGIN/../lib"
    sources = folder / "app.c", folder / "lib/libonnxruntime.so.1"
    run(tool("gcc"), "-o", folder / "bin/app", *sources, rpath)
    return (), f"the RPATH of app has {theirs} first"


@pytest.mark.parametrize(
    "change", [has_the_real_one, has_stand_ins_off, searches_the_machine_first]
)
def test_without_a_stand_in_the_launcher_names_the_cudart_or_the_run_fails(
    sites, theirs, tmp_path, change
):
    folder = folders.small_program(tmp_path / "app", sites[True], "rpath")
    flags, cause = change(folder, theirs)
    before = snapshot(folder)
    for dry_run in ((), ("--dry-run",)):
        error = vendor(folder, "--from", sites[False], *flags, *dry_run, status=1).stderr
        assert "error[cudart-unguarded]" in error and cause in error
        assert "fix: use ONNX Runtime 1.27 or older, or 1.30 or newer" in error
    assert snapshot(folder) == before

    vendor(folder, "--from", sites[True], *flags)
    assert opened(folder / "bin/app.sh", theirs) == {f"{folder}/lib/{OWN}"}
    assert len(opened(folder / "bin/app", theirs)) == 2
