"""What the programs that a frozen app starts inherit on the simulated Windows."""

import subprocess
import sys

import pytest


def test_only_the_apps_own_programs_inherit_its_dll_directory(windows, app):
    inherited = []

    class Popen:
        def __init__(self, command, **options):
            inherited.append(process.loader.dll_directory)
            if command == ["absent.exe"]:
                raise FileNotFoundError

    subprocess.Popen, sys.frozen = Popen, True
    process = app.start_frozen(windows)
    subprocess.Popen([windows.on_path / "other.exe"])
    subprocess.Popen([sys.executable])
    with pytest.raises(FileNotFoundError):
        subprocess.Popen(["absent.exe"])
    assert inherited == [None, str(app.root), None]
    assert process.loader.dll_directory == str(app.root)
