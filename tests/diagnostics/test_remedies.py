import os
import sys

import pytest

from ortbundle.diagnostics.remedies import Installer, Remedy, quote
from support.process import run


@pytest.mark.skipif(os.name == "nt", reason="needs sh")
@pytest.mark.parametrize(
    "word", ["a[b,c]>=1,<2", "x==9.*", "/my env/$HOME/`id`", 'it\'s "so"', "a;b"]
)
def test_quoted_word_reaches_the_program_as_it_is(word):
    words = (sys.executable, "-c", "import sys; print(sys.argv[1:])", word)
    echo = " ".join(quote(each, windows=sys.platform == "win32") for each in words)
    assert run("sh", "-c", echo).stdout.strip() == repr([word])


def test_pip_is_told_not_to_ask():
    commands = Installer(uv=False, windows=False).commands(Remedy(uninstall=["a"], install=["b<2"]))
    assert commands == 'pip uninstall -y a && pip install "b<2"'


def test_inactive_environment_is_named():
    commands = Installer(uv=False, python="/my env/python", windows=False).commands(
        Remedy(install=["b"])
    )
    assert commands == '"/my env/python" -m pip install b'


@pytest.mark.parametrize("uv", [False, True])
def test_no_windows_command_starts_with_what_powershell_takes_for_a_string(uv):
    installer = Installer(uv, r"C:\my env\python.exe", windows=True, lacks_pip=not uv)
    lines = installer.commands(Remedy(uninstall=["a"], install=["b"])).splitlines()
    assert [line for line in lines if line.startswith('"')] == []
