"""The setting `gpu-pack-install`, in a terminal, on a desktop and with nobody there."""

import os
import re
import shlex
import subprocess

import pytest

from support.pack_apps import PROBLEM, WHERE
from support.prerequisites import tool
from support.process import run
from support.server import Answer

DESKTOP = {"DISPLAY": ":7"}
WORKER = {"arguments": ["--multiprocessing-fork", "pipe_handle=1"]}


def test_terminal_is_told_size_and_source_and_then_shown_the_progress(app):
    app.server.rate = 600_000
    with app.in_terminal() as terminal:
        terminal.wait_for("[y/n]", "what?\n")
        assert "0.3 MB, from 127.0.0.1" in terminal.shown and not app.server.requests
        terminal.wait_for("what?\r\nDownload them now? [y/n]", "Y\n")
        assert terminal.finish() == "cuda13\n"
    assert re.search(r"\d%  0.\d MB of 0.3 MB, [\d.]+ MB/s, 0:0\d left", terminal.shown)


def test_no_is_remembered_until_the_pack_is_installed(app):
    with app.in_terminal() as terminal:
        terminal.wait_for("[y/n]", "n\n")
        assert terminal.finish() == "app\n"
    with app.in_terminal(f"{WHERE}; {PROBLEM}") as terminal:
        assert (terminal.finish(), terminal.shown) == ("app\npack-not-installed\n", "")
    assert not app.server.requests
    assert app.installed().run().stdout == "cuda13\n"


def test_ctrl_c_goes_on_with_the_cpu_and_is_no_lasting_no(app):
    app.server.rate = 1000
    with app.in_terminal() as terminal:
        terminal.wait_for("[y/n]", "\x03")
        assert terminal.finish() == "app\n"
    with app.in_terminal() as terminal:
        terminal.wait_for("[y/n]", "y\n")
        terminal.wait_for("MB of", "\x03")
        assert terminal.finish() == "app\n" and not app.folder().exists()


def test_piped_input_stays_the_apps_and_the_printed_command_installs(app):
    with app.in_terminal(f"{WHERE}; print(input())", stdin=subprocess.PIPE) as terminal:
        terminal.process.stdin.write(b"y\n")
        terminal.process.stdin.flush()
        assert terminal.finish() == "app\ny\n" and not app.server.requests
    (command,) = re.findall(r"run: (.*)\r", terminal.shown)
    run(*shlex.split(command), env=app.variables())
    assert app.run().stdout == "cuda13\n"


def test_job_in_the_background_is_not_stopped_by_a_question(app):
    background = """os.close(os.open(os.ttyname(2), os.O_RDWR))
if os.fork():
    os._exit(os.wait()[1])
os.setpgid(0, 0)"""
    with app.in_terminal(before=background) as terminal:
        assert terminal.finish() == "app\n" and "pack-not-installed" in terminal.shown


def test_manual_neither_asks_nor_says_anything_at_the_import(app):
    with app.set(gpu_pack_install="manual").in_terminal() as terminal:
        assert (terminal.finish(), terminal.shown, app.server.requests) == ("app\n", "", [])


@pytest.mark.parametrize("mode", ["ask", "manual"])
def test_update_that_needs_no_download_needs_no_question(app, mode):
    old = app.installed().folder()
    app.packs[13] = app.pack(13, oldest_driver="580")
    result = app.set(gpu_pack_install=mode).run()
    assert (result.stdout, result.stderr, app.server.requests) == ("cuda13\n", "", [])
    assert app.folder().is_dir() and not old.exists()


def test_old_file_that_fails_its_hash_is_not_fetched_unasked(app):
    (app.installed().folder() / "nvidia/data").write_bytes(bytes(300_000))
    app.packs[13] = app.pack(13, oldest_driver="580")
    result = app.set().run()
    assert (result.stdout, app.server.requests) == ("app\n", [])
    assert "pack-not-installed" in result.stderr


@pytest.mark.parametrize(
    ("name", "script", "expected", "questions"),
    [
        ("zenity", "echo Download; exit 1", "cuda13", 1),
        ("zenity", "echo No; exit 1", "app", 1),
        # It cannot open the display, or its window is closed.
        ("zenity", "exit 1", "app", 2),
        ("kdialog", "case $2 in --yesno*) exit 0;; esac; exit 1", "cuda13", 1),
        ("kdialog", "exit 1", "app", 1),
    ],
)
def test_desktop_is_asked_and_only_an_answer_is_remembered(app, name, script, expected, questions):
    log = app.desktop_program(name, script)
    assert [app.run(**DESKTOP).stdout for _ in range(2)] == [f"{expected}\n"] * 2
    assert log.read_text().count("from 127.0.0.1") == questions


def test_worker_process_opens_no_window(app):
    log = app.desktop_program("zenity", "echo Download")
    result = app.run(**DESKTOP, **WORKER)
    assert result.stdout == "app\n" and result.stderr.count("--ortbundle-gpu install") == 1
    assert app.set(gpu_pack_install="auto").run(**DESKTOP, **WORKER).stdout == "cuda13\n"
    assert not log.exists()


def test_progress_window_gets_the_numbers_and_can_cancel(app):
    app.server.rate = 1000
    script = 'read percent; read text; echo "$percent $text" >> "$0.log"; exit $ZENITY_CANCEL'
    log = app.desktop_program("zenity", script)
    assert app.set(gpu_pack_install="auto").run(**DESKTOP).stdout == "app\n"
    assert re.search(r"--progress.*\n\d+ # 0.0 MB of", log.read_text())


def test_real_xmessage_takes_the_question_and_the_progress_window(app):
    """Its time limit stands for the user, whose answer the wrapper gives."""
    real = f'{tool("xmessage")} -timeout 1 "$@" && echo shown >> "$0.log" && echo Download'
    log = app.desktop_program("xmessage", real)
    app.server.rate = 1000
    variables = [f"{name}={value}" for name, value in app.variables().items()]
    screen = (tool("xvfb-run"), "--auto-servernum", tool("env"), *variables)
    assert run(*screen, app.program, env={"PATH": os.defpath}).stdout == "app\n"
    assert log.read_text().count("\nshown") == 2 and app.server.requests


def test_failed_download_is_named_and_the_next_start_tries_again(app):
    app.server.fault = lambda request: Answer(404)
    result = app.set(gpu_pack_install="auto").run(f"{WHERE}; {PROBLEM}")
    assert result.stdout == "app\ndownload-failed\n" and "404" in result.stderr
    app.server.fault = lambda request: None
    assert app.run().stdout == "cuda13\n"


def test_start_after_a_failed_download_does_not_sit_through_the_retries_again(app):
    app.server.fault = lambda request: Answer(404)
    app.set(gpu_pack_install="auto").run()
    app.server.fault = lambda request: Answer(503)
    app.server.forget()
    result = app.run(
        before="from ortbundle._app.packs import first_use; first_use.STALL_SECONDS = 0.2"
    )
    assert result.stdout == "app\n" and "404" in result.stderr and len(app.server.requests) < 3
