"""What a portable build refuses, before it downloads or writes anything."""

import os
import sys

import pytest

from ortbundle.cli import main
from support.projects import write

OTHER_SYSTEM = "linux" if sys.platform == "win32" else "windows"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("app.spec --portable", "to build a spec, add --no-portable"),
        ("app.py --portable --onedir", "--onedir is for PyInstaller"),
        ("app.py --portable -- --onefile", "--onefile is only for frozen builds"),
        ("app.py --portable -- --distpath", "expected one argument"),
        ("app.py --portable --skip-package-data six", "skip-package-data is only for frozen"),
        ("app.py --portable --no-package-data", "package-data is only for frozen"),
        ("app.py --python 3.12", "--python is for a build with --portable"),
        ("app.py --extra gpu", "--extra is for a build with --portable"),
        ("app.py --portable --extra gpu", "a script has no extras"),
        ("app.py --portable --extra [gpu]", "give the name of an extra alone"),
        ("app.py --no-portable --target linux", "--target is for a build with --portable"),
        ("app.py --target windows --glibc 2.28", "--glibc is for a Linux app"),
        ("app.py --target linux --glibc 2.5", "from 2.17 on, as in 2.28"),
        ("app.py --portable --python 3.12.1", "give a version such as 3.12"),
        ("app.py --portable --python nowhere", "which is not a folder"),
        (f"app.py --target {OTHER_SYSTEM} --smoke=", "--smoke cannot start an app for"),
        ("app.py --portable -- --name ../up", "cannot name an app"),
        ("app.py --portable --add-data absent", "which does not exist"),
    ],
)
def test_wrong_usage_names_the_cause(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(write(tmp_path, {"app.py": "", "app.spec": "a = Analysis(['app.py'])"}))
    assert main(["build", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert sorted(os.listdir()) == ["app.py", "app.spec"]
