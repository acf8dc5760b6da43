from pathlib import Path
from types import SimpleNamespace

from ortbundle.build.collect.base import App
from ortbundle.build.pipeline import Output
from ortbundle.config.settings import Settings


def test_program_without_onnxruntime_lists_no_gpu_pack_as_none_is_written_for_it():
    packs = SimpleNamespace(plans=["the plan of a pack"])
    app = App(Path("dist/tool"), Settings(gpu_pack=True), layout=None, writer=None, packs=packs)
    assert Output(app).plans == []
