"""Each example, built from the real wheels, gives frozen what it gives unfrozen."""

import os
import shutil
import sys

import pytest

from ortbundle._app.common import manifest
from support import real
from support.bundles import out_of_reach, run_bare
from support.environments import PROJECT, RELEASES, Environment
from support.prerequisites import tool
from support.process import run
from support.verdicts import verify

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="freezes and runs Linux apps"),
]
EXAMPLES = PROJECT / "examples"


@pytest.fixture(scope="module")
def environment(module_scratch):
    return Environment.create(module_scratch / "env", *RELEASES["1.32"], "tokenizers==1.*")


@pytest.mark.slow
def test_embeddings_from_its_archive(environment, scratch):
    app = shutil.copytree(EXAMPLES / "embeddings", scratch / "project")
    environment.run("python", "fetch_model.py", cwd=app)
    texts = ("What pet purrs?", "Stocks fell on Monday.", "The cat sleeps on the sofa.")
    unfrozen = environment.run("python", "app.py", *texts, cwd=app).stdout.splitlines()[-2:]
    assert unfrozen[0].endswith("sofa.")

    environment.run("ortbundle", "build", "app.spec", "--no-verify", cwd=app)
    environment.run("ortbundle", "pack", "dist/embeddings", "-o", "release", cwd=app)
    shutil.rmtree(app / "dist")
    for archive in (app / "release").glob("*.tar.zst"):
        run(tool("tar"), "xf", archive, cwd=scratch)
    shutil.rmtree(app)
    with out_of_reach(environment.root):
        frozen = run_bare(scratch / "embeddings/embeddings", *texts).stdout
    assert frozen.splitlines()[-2:] == unfrozen
    assert not list(scratch.rglob("libcudnn_adv*"))
    assert verify(scratch / "embeddings")["level"] == real.top_level()


def test_window_shows_the_workers_result_and_status(environment, scratch):
    app = shutil.copytree(EXAMPLES / "window", scratch / "project")
    screen = (tool("xvfb-run"), "--auto-servernum")
    run(*screen, environment.scripts / "python", "app.py", scratch / "unfrozen", cwd=app)
    environment.run("ortbundle", "build", "app.spec", cwd=app)
    with out_of_reach(environment.root):
        run(*screen, app / "dist/window/window", scratch / "frozen", env={"PATH": os.defpath})
    frozen, unfrozen = ((scratch / n).read_text().splitlines() for n in ("frozen", "unfrozen"))
    assert frozen[:3] == unfrozen[:3]
    recorded = manifest.read(app / "dist/window/_internal")
    assert recorded.programs == (manifest.Program("window", windowed=True),)
    assert recorded.product.display_name == "Window Example"
    assert frozen[0] == "Result: [207.0, 306.0, 351.0, 522.0]"
    assert frozen[2].startswith("GPU: " if real.has_gpu() else "This computer has no NVIDIA driver")
