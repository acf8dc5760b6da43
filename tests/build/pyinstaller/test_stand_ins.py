"""Stand-ins in frozen apps. ONNX Runtime is real, and its provider and NVIDIA's are tiny."""

import pytest

from support import replaceable, stand_ins
from support.bundles import ANALYSIS, FOLDER, manifest_of, project, regular_files, run_bare
from support.models import model_of
from support.replaceable import CUFFT, CURAND, NVJITLINK

pytestmark = [pytest.mark.wheels, pytest.mark.slow]

APP = f"""import ctypes, onnxruntime, ortbundle.runtime
assert ortbundle.runtime.activate()
print(ctypes.CDLL("{CUFFT}").cufftCreate())
"""


@pytest.fixture(scope="module")
def author(miniature):
    replaceable.add_to(miniature.site)
    return miniature


@pytest.fixture
def app(scratch):
    (project(scratch) / "app.py").write_text(APP)
    (scratch / "model.onnx").write_bytes(model_of("Conv"))
    return scratch


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("ortbundle build app.spec --no-verify", "dist/app/app"),
        ("ortbundle build app.py --no-verify -- --onefile", "dist/app"),
        ("pyinstaller -y app.spec", "dist/app/app"),
    ],
)
def test_rebuild_switches_between_a_stand_in_and_the_real_library(author, app, command, program):
    # PyInstaller's analysis finds this one, and the end user has it as well.
    toolkit = stand_ins.library(app / "toolkit" / CUFFT, "int cufftCreate() { return 1; }").parent
    for allowed, status in (("true", "16\n"), ("false", "0\n"), ("true", "16\n")):
        settings = f"[tool.ortbundle]\nmodels = 'model.onnx'\nstand-ins = {allowed}"
        (app / "pyproject.toml").write_text(settings)
        author.run(*command.split(), cwd=app, env={"LD_LIBRARY_PATH": str(toolkit)})
        assert run_bare(app / program, library_path=[toolkit]).stdout == status
    if "onefile" not in command:
        assert [path.parent.name for path in regular_files(app / "dist", CUFFT)] == ["lib"]
        assert not regular_files(app / "dist", NVJITLINK)


def test_hook_makes_no_stand_in_for_a_library_that_the_spec_collects(author, app):
    binaries = f"binaries=[({str(next(author.site.rglob(CUFFT)))!r}, 'nvidia/cufft/lib')], "
    config = "hooksconfig={'ortbundle': {'models': 'model.onnx'}}, datas="
    spec = ANALYSIS.replace("datas=", binaries + config)
    (app / "app.spec").write_text(spec + FOLDER)
    author.run("pyinstaller", "app.spec", cwd=app)
    assert run_bare(app / "dist/app/app").stdout == "0\n"
    files = manifest_of(app / "dist/app/_internal")["files"]
    assert [f["path"] for f in files if f.get("stand_in")] == [f"nvidia/curand/lib/{CURAND}"]
