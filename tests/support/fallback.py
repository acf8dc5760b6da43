"""Check what a frozen app tells its user when it cannot have the GPU."""

import re

from support import real, stand_ins
from support.bundles import RIGHT_RESULT, probe
from support.verdicts import verify


def messages(output):
    return re.findall(r"^ortbundle: .*(?:\n  .*)*", output, re.MULTILINE)


def assert_runs_on_the_cpu_with_one_message(bundle, code, way="threads", **options):
    report = probe(bundle.program, way, **options)
    assert report["provider"] in ("CPUExecutionProvider", "AzureExecutionProvider")
    assert report["result"] == RIGHT_RESULT
    (message,) = messages(report.output)
    assert message.endswith(f"({code})")
    assert "Please install all dependencies" not in report.output
    return message


def assert_old_release_falls_back(release, session_scratch, scratch):
    bundle = real.freeze(real.machines(release, session_scratch), "pyinstaller", scratch)
    for way in ("threads", "set_providers", "every_provider"):
        assert_runs_on_the_cpu_with_one_message(bundle, "no-driver", way)
    no_gpu = [stand_ins.driver(scratch / "driver", gpus=())]
    assert_runs_on_the_cpu_with_one_message(bundle, "no-device", library_path=no_gpu)
    verify(bundle.folder, "--require", "load")
