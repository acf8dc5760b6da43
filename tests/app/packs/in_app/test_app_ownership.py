"""An app deletes only its own packs, and an old one only once the new one is known to load."""

import shutil

import pytest

from support.pack_apps import App


@pytest.fixture
def other(app):
    """Another app of the same user, with the same name and other packs."""
    return update(App(app.top, app.server, app.library, app.machine, "other app"), "other")


def update(app, version="2"):
    """Give the app a new pack, which differs from the earlier one by a small file."""
    app.packs[13] = app.pack(13, oldest_driver=version)
    return app.set()


def without_project(*apps):
    for app in apps:
        app.project = ""
        app.set()


def drop_claims(app):
    """Leave the place as the releases did that wrote no claims."""
    for path in app.place.glob(".claim-*"):
        path.unlink()


def is_installed(app, **variables):
    return app.status(**variables)["pack"]["installed"]


@pytest.mark.parametrize("has_claims", [True, False])
@pytest.mark.parametrize("shared_by", ["name", "variable"])
def test_app_leaves_the_pack_of_another_in_the_same_place(app, other, shared_by, has_claims):
    variables = {"ORTBUNDLE_GPU_DIR": app.place} if shared_by == "variable" else {}
    if shared_by == "name":
        without_project(app, other)
    else:
        other.data_folder = "other"
    app.installed(**variables)
    if not has_claims:
        drop_claims(app)
    old = other.set().installed(**variables).folder()
    update(other).installed(**variables)
    assert is_installed(app, **variables) and not old.exists()


def test_remove_deletes_this_apps_pack_and_names_the_others(app, other):
    without_project(app, other)
    app.installed(), other.installed()
    said = other.command("remove").stdout
    assert is_installed(app) and not other.folder().exists()
    assert str(app.folder()) in said and "No GPU pack is left" not in said


def test_pack_that_two_apps_use_goes_with_the_last_of_them(app, other):
    other.packs[13] = app.pack(13)
    shutil.copytree(app.contents, other.contents, dirs_exist_ok=True)
    without_project(app, other)
    shared = app.installed().folder()
    assert other.run().stdout == "cuda13\n"
    app.command("remove")
    update(app).installed()
    assert is_installed(other)
    update(other, "3").installed()
    assert not shared.exists() and is_installed(app)


def test_pack_of_unknown_origin_outlives_an_update_of_one_of_its_users(app):
    without_project(app)
    old = app.installed().folder()
    drop_claims(app)
    assert app.run().stdout == "cuda13\n"
    update(app).installed()
    assert old.is_dir()
    app.command("remove")
    assert not old.exists() and not list(app.place.glob(".claim-*"))


def test_unclaimed_pack_in_the_folder_of_a_named_project_is_its_own(app):
    old = app.installed().folder()
    drop_claims(app)
    assert update(app).run().stdout == "cuda13\n" and not old.exists()


@pytest.mark.parametrize(
    ("project", "app_id", "old_app_stays", "old_pack_stays"),
    [
        ("demo 1", "", True, True),
        ("demo 1", "", False, False),
        ("", "", False, True),
        ("", "org.example.demo", True, False),
    ],
)
def test_version_in_another_folder_cleans_up_only_after_what_is_surely_the_same_app(
    app, other, project, app_id, old_app_stays, old_pack_stays
):
    app.project = other.project = project
    app.set(app_id=app_id).installed()
    old = app.status()["pack"]["id"]
    if not old_app_stays:
        shutil.rmtree(app.program.parent)
    other.set(app_id=app_id).installed()
    assert bool(list(app.home.rglob(old))) == old_pack_stays


def test_app_that_was_moved_still_removes_its_pack(app):
    without_project(app)
    app.installed()
    app.program = app.program.parent.rename(app.top / "moved") / "app"
    app.command("remove")
    assert not app.folder().exists()


def test_app_id_names_the_folder(app, other):
    for each, app_id in ((app, "org.example.one"), (other, "org.example.two")):
        each.set(app_id=app_id).installed()
        assert f"/ortbundle/{app_id}/ortbundle-gpu/" in each.status()["pack"]["folder"]
    other.command("remove")
    assert is_installed(app) and not is_installed(other)


@pytest.mark.parametrize("project", ["demo 1", ""])
def test_pack_from_before_the_app_id_is_used_with_no_download_and_removed(app, project):
    app.project = project
    app.set().installed()
    drop_claims(app)
    result = app.set(app_id="org.example.demo").run()
    assert (result.stdout, result.stderr, app.server.requests) == ("cuda13\n", "", [])
    app.command("remove")
    assert not app.folder().exists()


def test_update_that_adds_an_app_id_takes_over_the_files_and_cleans_up(app):
    without_project(app)
    old = app.installed().folder()
    assert update(app.set(app_id="org.example.demo")).run().stdout == "cuda13\n"
    assert not old.exists() and app.server.requests == []


@pytest.mark.parametrize("fault", ["1 / 0", "len(os.sys.argv) > 1 and os.kill(os.getpid(), 9)"])
def test_old_pack_stays_unless_the_new_one_has_passed_its_trial(app, fault):
    old = app.installed().folder()
    update(app).run(IN_PACK=fault)
    assert app.folder().is_dir() and old.is_dir()


def test_install_command_deletes_the_old_pack_only_after_a_trial(app):
    old = app.installed().folder()
    update(app).command("install", IN_PACK="1 / 0", status=1)
    assert old.is_dir()
    app.command("install")
    assert not old.exists()
