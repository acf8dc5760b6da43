"""The real wheels: one script under `ortbundle run`, and as the frozen app."""

import json
from pathlib import Path

import pytest

from support import real, stand_ins
from support.bundles import FORCE, probe, project, run_bare
from support.fallback import messages

pytestmark = [*real.MARKS, pytest.mark.skipif(real.has_gpu(), reason="needs a machine with no GPU")]


@pytest.fixture(params=["1.26", pytest.param("1.32", marks=pytest.mark.slow)])
def bundle(request, real_bundle):
    return real_bundle(request.param)


@pytest.fixture(scope="module")
def unfrozen(module_scratch):
    script = project(module_scratch / "Müller 测试") / "app.py"

    def start(bundle, *arguments, how=probe, env=(), **options):
        program = bundle.machines.environment.scripts / "ortbundle"
        env = {"XDG_CACHE_HOME": str(module_scratch), "PYTHONDONTWRITEBYTECODE": "1", **dict(env)}
        return how(program, "run", script, *arguments, env=env, **options)

    return start


def libraries(report, top):
    return [Path(path).relative_to(top) for path in report["libraries"]]


def test_same_libraries_load_from_the_environment_over_decoys(bundle, unfrozen):
    machines = bundle.machines

    def state():
        return {path: path.lstat().st_mtime_ns for path in machines.environment.root.rglob("*")}

    before, frozen = state(), bundle.probe_deeply(decoys=True)
    path, arguments = [*machines.driver, machines.decoys], ("deep", machines.cudnn_version)
    ours = unfrozen(bundle, "session", *arguments, library_path=path, env=FORCE)
    assert ours.reached_the_driver, ours.output
    assert libraries(ours, machines.environment.site) == libraries(frozen, bundle.contents) != []
    assert {**ours.facts, "libraries": []} == {**frozen.facts, "libraries": []}
    assert state() == before


@pytest.mark.parametrize(
    ("driver", "way", "code"),
    [
        (None, "session", "no-driver"),
        (None, "every_provider", "no-driver"),
        (None, "on_cpu", None),
        ({"version": "470.42", "cuda": 11040}, "session", "driver-too-old"),
        ({"cuda": 13000, "gpus": (52,)}, "threads", "gpu-not-supported"),
        ({"cuda": 13000}, "second_gpu", "no-device"),
    ],
)
def test_same_messages(bundle, unfrozen, tmp_path, driver, way, code):
    path = [bundle.machines.decoys]
    path += [stand_ins.driver(tmp_path, more=stand_ins.OF_THE_DRIVER, **driver)] if driver else []
    frozen = probe(bundle.program, way, library_path=path)
    ours = unfrozen(bundle, way, library_path=path)
    site = bundle.machines.environment.site
    assert libraries(ours, site) == libraries(frozen, bundle.contents)
    said, expected = (
        [line for line in report.output.splitlines() if not line.startswith("{")]
        for report in (ours, frozen)
    )
    assert said == expected
    assert [text.rpartition("(")[2] for text in messages(ours.output)] == [f"{code})"] * bool(code)


def test_same_doctors_report(bundle, unfrozen):
    arguments = ("--ortbundle-doctor", "--json")
    results = run_bare(bundle.program, *arguments), unfrozen(bundle, *arguments, how=run_bare)
    frozen, ours = (json.loads(result.stdout) for result in results)
    for report in (frozen, ours):
        del report["program"], report["bundle"]["folder"]
        for row in report["libraries"]:
            row["loaded_from"] = bool(row["loaded_from"])
    assert ours == frozen
