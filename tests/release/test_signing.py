"""Signing, with osslsigncode and a certificate that is made here."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from ortbundle._app.common import manifest
from ortbundle.build.write.metadata import generate_metadata
from ortbundle.bundle.integrity import check_integrity
from ortbundle.bundle.model import Bundle
from ortbundle.config.settings import Settings, read_project_settings
from ortbundle.diagnostics.findings import BadInput, Fault
from ortbundle.env.target import Target
from ortbundle.plan.model import Plan
from ortbundle.release import make_installer, make_release
from support import launchers
from support.archives import small_bundle, unpack
from support.nsis import Computer, Process
from support.prerequisites import tool
from support.process import ortbundle, run
from support.setups import (
    FILES,
    PASSWORD,
    PYTHON,
    Certificate,
    read_tree,
    unpack_setup,
    windows_app,
)

APP, OUT = Path("dist/app"), Path("out")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return Certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    windows_app(APP)


def set_sign(command, folder=Path()):
    (folder / "pyproject.toml").write_text(f"[tool.ortbundle]\nsign = {json.dumps(command)}\n")


def list_signed(certificate, top):
    binaries = (path for path in top.rglob("*") if path.suffix in (".exe", ".dll"))
    return {path.relative_to(top).as_posix() for path in binaries if certificate.has_signed(path)}


def test_the_setup_and_all_of_ours_in_it_are_signed_and_still_work(certificate):
    tool("makensis")
    library = (APP / "view.exe").read_bytes()
    top = windows_app(Path("app"), files=FILES | {"_internal/nvidia/cudart64_12.dll": library})
    before = read_tree(top)
    (setup,) = make_installer(top, OUT, level=9, sign=certificate.command).archives
    assert read_tree(top) == before
    assert certificate.has_signed(setup)
    unpacked = unpack_setup(setup, Path("unpacked"))
    assert list_signed(certificate, unpacked) == {
        *("view.exe", "viewer.exe", "uninstall-viewer.exe"),
        *("$PLUGINSDIR/System.dll", "$PLUGINSDIR/nsDialogs.dll"),
    }
    assert (unpacked / "_internal/nvidia/cudart64_12.dll").read_bytes() == library
    assert check_integrity(Bundle.open(unpacked, "verify"), "hash").findings == []

    signed = (unpacked / "view.exe").read_bytes()
    assert launchers.END_RECORD not in signed[-launchers.MAX_PATH :]
    assert launchers.find_shebang(signed) == r"#!<launcher_dir>\_internal\python\python.exe"
    assert run(sys.executable, "-IS", unpacked / "view.exe").stdout == "1.0\n"

    pc = Computer()
    pc.write(r"C:\setup.exe", setup.read_bytes())
    assert Process(pc, r"C:\setup.exe", r"/S /D=C:\app").status == 0
    assert Process(pc, r"C:\app\uninstall-viewer.exe", "/S").status == 0
    assert not pc.exists(r"C:\app")


def test_a_portable_apps_python_is_signed_unless_its_maker_has_signed_it(certificate):
    Path("maker").mkdir()
    maker, windowed = Certificate(Path("maker").absolute()), PYTHON.replace(".exe", "w.exe")
    run(*(word.format(file=APP / "view.exe", output="theirs.exe") for word in maker.command))
    unsigned, theirs = (APP / "view.exe").read_bytes(), Path("theirs.exe").read_bytes()
    files = {PYTHON: unsigned, windowed: theirs, "_internal/python/Lib/python.exe": unsigned}
    top = windows_app(Path("app"), files=files, layout="portable")
    unpacked = unpack(make_release(top, OUT, sign=certificate.command).archives, OUT) / "app"
    assert list_signed(certificate, unpacked) == {"view.exe", "viewer.exe", PYTHON}
    assert (unpacked / windowed).read_bytes() == theirs
    assert check_integrity(Bundle.open(unpacked, "verify"), "hash").findings == []


def test_the_app_of_a_project_that_signs_is_not_released_unsigned_from_another_folder():
    settings = Settings(sign=("tool", "/p", "secret", "{file}"))
    text = generate_metadata(Plan(Target.of_host(), settings), {})[manifest.NAME]
    assert json.loads(text)["to_be_signed"] is True and b"secret" not in text
    top = windows_app(Path("app"), to_be_signed=True)
    for make in (make_release, make_installer):
        with pytest.raises(BadInput, match="run this command in the project's folder"):
            make(top, OUT)
    assert not OUT.exists()
    assert make_release(top, OUT, sign=()).archives


def test_the_projects_setting_signs_a_zip_and_the_flag_overrules_it(certificate, monkeypatch):
    # A relative path starts from the project's folder, and the password from a variable.
    Path("my certificate.pem").write_bytes(certificate.path.read_bytes())
    replaced = {str(certificate.path): "my certificate.pem", PASSWORD: "${KEY_PASSWORD}"}
    set_sign(shlex.join(replaced.get(word, word) for word in certificate.command))
    monkeypatch.chdir("dist")
    assert "variable KEY_PASSWORD, which is not set" in ortbundle("pack", "app", status=2).stderr

    ortbundle("pack", "app", "--sign=", "-o", "plain")
    assert list_signed(certificate, unpack([Path("plain/app.zip")], Path("plain"))) == set()
    monkeypatch.setenv("KEY_PASSWORD", PASSWORD)
    result = ortbundle("pack", "app", "-o", "signed")
    assert PASSWORD not in result.stdout + result.stderr
    unpacked = unpack([Path("signed/app.zip")], Path("signed"))
    assert list_signed(certificate, unpacked) == {"app/view.exe", "app/viewer.exe"}
    assert {path.name for path in unpacked.iterdir()} == {"app", "app.zip", "app.zip.sha256"}


def test_a_file_of_the_app_does_not_choose_the_command(monkeypatch):
    set_sign("no-such-tool {file}", APP)
    monkeypatch.chdir(APP)
    assert make_release(Path(), accept=[Path("pyproject.toml")]).archives


def test_linux_ignores_the_setting_and_refuses_the_flag():
    set_sign("no-such-tool {file}")
    assert make_release(small_bundle(Path("linux"))).archives
    with pytest.raises(BadInput, match="--sign is for Windows apps"):
        make_release(Path("linux"), sign=("no-such-tool", "{file}"))


def refuse(command):
    with pytest.raises((Fault, BadInput)) as refusal:
        make_release(APP, OUT, sign=tuple(command))
    assert not list(OUT.glob("app*"))
    return str(refusal.value)


def shell(script, *arguments):
    Path("tool.sh").write_text(f"#!/bin/sh\n{script}\n")
    Path("tool.sh").chmod(0o755)
    return ("./tool.sh", "{file}", *arguments)


def test_a_failed_command_is_shown_without_its_secrets(certificate, monkeypatch):
    text = refuse(word.replace(PASSWORD, "wrong") for word in certificate.command)
    assert "error[signing-failed]" in text and "status 255" in text and "Failed" in text

    monkeypatch.setenv("TOKEN", "secret4")
    secrets = ("/p", "secret1", "--pin=secret2", "/k:secret3", "-t${TOKEN}")
    text = refuse(shell('echo "denied: $*"; echo "bad pin secret2." >&2; exit 3', *secrets))
    assert "status 3 for view.exe" in text and "denied:" in text and "bad pin ***." in text
    assert "secret" not in text
    text = refuse(("sh", "-c", "echo -p secret1 --pin='secret2' $TOKEN {file}; exit 3"))
    assert "status 3" in text and "view.exe" in text and "secret" not in text
    text = refuse(shell('echo "user me: ${2##*:}"; exit 3', "--login=me:secret1"))
    assert "user" in text and "secret" not in text
    assert "secret" not in refuse(("PIN=secret", "tool", "{file}"))
    assert "no-such-tool is no program on PATH" in refuse(("no-such-tool", "{file}"))


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("true", "left view.exe without a signature"),
        ('echo 12345678 >> "$1"', "changed more of view.exe"),
        ('rm "$1"', "changed more of view.exe"),
    ],
)
def test_a_command_that_only_claims_success_releases_nothing(script, problem):
    assert problem in refuse(shell(script))


@pytest.mark.parametrize(
    "description", ["x" * 70_000, "PK\x05\x06" + "x" * 30], ids=["long", "zip"]
)
def test_a_signature_that_hides_the_script_is_refused(certificate, description):
    assert "from finding its script" in refuse((*certificate.command, "-n", description))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sign = 'tool /p secret'", "must have {file}"),
        ("sign = 'tool /p \"secret {file}'", "quote that is not closed"),
        ("sign = ['tool', ['secret'], '{file}']", "must be a command"),
        ("sign = {password = 'secret'}", "must be a command"),
        (r'sign = ["C:\tool", "secret", "{file}"]', "control character"),
        (r'sign = "C:\Kits\tool /p secret {file}"', "a backslash starts an escape"),
        ("sign = [\n  'tool',\n  '--pin=secret' '{file}',\n]", "is not valid TOML"),
        ('sign = """tool\nPIN=secret C:\\Kits {file}"""', "is not valid TOML"),
    ],
)
def test_a_wrong_setting_is_refused_without_being_repeated(line, cause):
    Path("pyproject.toml").write_text(f"[tool.ortbundle]\n{line}\n")
    with pytest.raises(BadInput) as refusal:
        read_project_settings(Path())
    assert cause in str(refusal.value) and "secret" not in str(refusal.value)


def test_the_setting_keeps_backslashes_and_stays_out_of_the_manifest():
    values = {"sign": r'"C:\Windows Kits\signtool" sign /p secret {file}'}
    settings = Settings().updated(values, "here")
    assert settings.sign == (r"C:\Windows Kits\signtool", "sign", "/p", "secret", "{file}")
    assert "secret" not in f"{settings} {settings.to_json()}"
    with pytest.raises(BadInput, match="pack reads no spec"):
        Settings().with_hooksconfig({"ortbundle": values}, "here", Path())
