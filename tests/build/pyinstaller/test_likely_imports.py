"""What a dry run takes the app to import."""

import pytest

from ortbundle.build.collect.pyinstaller.likely_imports import guess_packages
from ortbundle.build.collect.pyinstaller.source import Source
from ortbundle.env.environment import Environment
from support import consumers
from support.released.inputs import write

FILES = {
    "app.py": b"from tool import speech\n",
    "convert.py": b"import torch\n",
    "src/tool/__init__.py": b"",
    "src/tool/speech.py": b"from . import model\n",
    "src/tool/model.py": b"def load():\n    import faster_whisper\n",
    "app.spec": b"Analysis(['app.py'], hiddenimports=['torch'], excludes=['ctranslate2'])\n",
    "pyproject.toml": b"[project]\nname='tool'\nversion='1'\nscripts={tool='tool.speech:main'}\n",
}


@pytest.mark.parametrize(
    ("given", "arguments", "expected"),
    [
        ("app.py", [], {"ctranslate2"}),
        ("pyproject.toml", [], {"ctranslate2"}),
        ("app.py", ["--hidden-import=torch"], {"ctranslate2", "torch"}),
        ("app.py", ["--exclude-module=faster_whisper"], set()),
        ("app.spec", [], {"torch"}),
    ],
)
def test_guess_follows_own_imports_and_then_requirements(tmp_path, given, arguments, expected):
    site = tmp_path / "site"
    consumers.ctranslate2(site)
    consumers.torch(site, cuda=True)
    files = {"faster_whisper/__init__.py": b""}
    consumers.install(site, "faster-whisper", "1.2", files, requires=["ctranslate2>=4"])
    environment = Environment.of([site])
    source = Source(write(tmp_path / "app", FILES) / given, arguments, {}, environment)
    assert guess_packages(source, environment.sources) & {"ctranslate2", "torch"} == expected
