"""Real freezers, a real C program and real DLLs."""

import os
import re
import shutil
from pathlib import Path

import pytest

from support import real
from support.bundles import EXAMPLE, FORCE, RIGHT_RESULT, out_of_reach, probe, project, run_bare
from support.environments import RELEASES, Environment
from support.folders import PROVIDERS
from support.prerequisites import tool
from support.process import run
from support.verdicts import verify
from support.windows.folders import real_embedded

pytestmark = [*real.MARKS, pytest.mark.slow]

# Compiling NumPy to C would take ten minutes more.
NUITKA = ("--standalone", "--noinclude-custom-mode=numpy:bytecode")
#: The wheel has no header. The numbers are places in `OrtApi`, which only ever grows.
C_PROGRAM = r"""
#include <stdio.h>
typedef void *(*Call)();
struct Base { const Call *(*api)(unsigned); };
const struct Base *OrtGetApiBase(void);
void *OrtSessionOptionsAppendExecutionProvider_CUDA(void *options, int device);
enum { ERROR_MESSAGE = 2, CREATE_ENV = 3, CREATE_SESSION = 7, CREATE_OPTIONS = 10 };
int main(int count, char **words) {
    const Call *api = OrtGetApiBase()->api(17);
    void *env, *options, *session, *status = api[CREATE_ENV](2, "app", &env);
    if (!status) status = api[CREATE_OPTIONS](&options);
    if (!status) status = OrtSessionOptionsAppendExecutionProvider_CUDA(options, 0);
    if (!status) status = api[CREATE_SESSION](env, words[1], options, &session);
    puts(status ? (char *)api[ERROR_MESSAGE](status) : "on the GPU");
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = fgetc(maps)) != EOF;) putchar(c);
}
"""


@pytest.fixture(scope="module")
def author(module_scratch):
    return Environment.create(
        module_scratch / "env", *RELEASES["1.26"], "nuitka", "cx_Freeze", "patchelf"
    )


def vendored_and_moved(author, folder):
    author.run("ortbundle", "vendor", folder, "--no-verify", cwd=folder.parent)
    moved = folder.rename(folder.with_name("Müller-测试"))
    with out_of_reach(author.root):
        assert verify(moved)["level"] == "closure"
    return moved


@pytest.mark.parametrize("freezer", ["cx_Freeze", "Nuitka"])
def test_frozen_app_fails_to_load_until_it_is_vendored(author, scratch, freezer):
    app = project(scratch) / "app.py"
    # cx_Freeze puts the app's module into an archive, so the model cannot lie beside it.
    app.write_text(app.read_text().replace('"model.onnx"', repr(str(EXAMPLE / "model.onnx"))))
    options = {"cwd": scratch, "env": {"PATH": f"{author.scripts}:{os.environ['PATH']}"}}
    if freezer == "Nuitka":
        author.run("python", "-m", "nuitka", *NUITKA, "app.py", timeout=3000, **options)
        folder, program = scratch / "app.dist", "app.bin"
    else:
        author.run("cxfreeze", "--script", "app.py", "--target-dir", "made", **options)
        folder, program = scratch / "made", "app"
    assert not probe(folder / program, "session").reached_the_driver
    assert "libcublas.so.12" in verify(folder, status=1).errors["library-missing"]
    if freezer == "cx_Freeze":
        for name in PROVIDERS:
            next(folder.rglob(name)).unlink()
        assert "no-cuda-provider" in verify(folder, status=1).errors

    moved = vendored_and_moved(author, folder)
    # Only a GPU makes cuDNN ask for NVRTC, so it is put into the process here.
    nvrtc = {"LD_PRELOAD": str(next(moved.rglob("libnvrtc.so.12")))}
    with out_of_reach(author.root):
        report = probe(moved / program, "session", "deep", "9.29.0", env=nvrtc | FORCE)
    assert report.reached_the_driver and report["result"] == RIGHT_RESULT
    assert report["cudnn"] == {"Ops": 0, "Cnn": 0, "Adv": 0} and report["nvrtc"]
    assert all(Path(library).is_relative_to(moved) for library in report["libraries"])


@pytest.mark.parametrize(("tags", "start"), [("disable", "app"), ("enable", "app.sh")])
def test_c_program_reaches_the_driver(author, scratch, tags, start):
    folder = scratch / "made"
    (folder / "lib").mkdir(parents=True)
    (library,) = author.site.glob("onnxruntime/capi/libonnxruntime.so*")
    library = shutil.copy(library, folder / "lib/libonnxruntime.so.1")
    (scratch / "app.c").write_text(C_PROGRAM)
    rpath = f"-Wl,--{tags}-new-dtags,-rpath,$ORIGIN/lib"
    run(tool("gcc"), "-std=gnu11", "-o", folder / "app", scratch / "app.c", library, rpath)
    reached = re.compile(r"CUDA failure \d+|on the GPU")
    assert not reached.search(run_bare(folder / "app", EXAMPLE / "model.onnx").stdout)

    moved = vendored_and_moved(author, folder)
    with out_of_reach(author.root):
        output = run_bare(moved / start, EXAMPLE / "model.onnx").stdout
    assert reached.search(output)
    libraries = set(re.findall(r"/.*/libcu\w+\.so.*", output))
    assert len(libraries) >= 6 and all(Path(path).is_relative_to(moved) for path in libraries)


def test_embedded_python_with_the_real_dlls_passes_the_closure(real_site, scratch):
    folder = real_embedded(scratch / "portable", real_site("1.26", "windows"))
    assert verify(folder.rename(scratch / "moved"))["level"] == "closure"
