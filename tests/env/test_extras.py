"""The extras of a project that the author chooses for a portable app."""

import pytest

from ortbundle.diagnostics.findings import BadInput
from ortbundle.diagnostics.remedies import Remedy

EXTRAS = """
[project.optional-dependencies]
cpu = ["slow"]
My_GPU = ["fast"]
docs = ["manual"]
all = ["app[my-gpu,docs]"]
"""
CONFLICT = "[tool.uv]\nconflicts = [[{ extra = 'cpu' }, { extra = 'my-gpu' }]]"


@pytest.fixture(autouse=True)
def published(app):
    for name in ("plain", "slow", "fast", "manual"):
        app.publish(name)


@pytest.mark.parametrize("kind", ["none", "uv.lock", "pylock.toml"])
def test_only_the_chosen_extras_ship_at_their_locked_versions(app, kind):
    app.project(["plain"], EXTRAS)
    if kind != "none":
        app.uv("lock")
    if kind == "pylock.toml":
        app.uv("export", "--all-extras", "--no-emit-project", "-o", "pylock.toml")
        (app.root / "uv.lock").unlink()
    app.publish("fast", "2")
    fast = "2" if kind == "none" else "1"
    assert app.installed(extras=("my.gpu",)) == {"plain": "1", "fast": fast}
    assert app.installed(extras=("all",)).keys() == {"plain", "fast", "manual"}
    assert app.installed().keys() == {"plain"}


def test_lock_that_marks_packages_with_their_extras_gives_the_chosen_ones(app):
    app.project(["plain"], EXTRAS)
    app.uv("export", "--all-extras", "--no-emit-project", "-o", "pylock.toml")
    marked = """name = "fast"\nmarker = '"my-gpu" in extras'"""
    app.write(
        "pylock.toml", (app.root / "pylock.toml").read_text().replace('name = "fast"', marked)
    )
    (app.root / "uv.lock").unlink()
    assert app.installed(extras=("all",)).keys() == {"plain", "fast", "manual"}
    assert app.installed().keys() == {"plain"}


def test_extras_that_conflict_are_built_one_at_a_time(app):
    app.project([], EXTRAS.replace('all = ["app[my-gpu,docs]"]', CONFLICT))
    app.uv("lock")
    assert app.installed(extras=("cpu",)).keys() == {"slow"}
    assert "incompatible" in app.refusal(extras=("cpu", "my-gpu"))


@pytest.mark.parametrize(
    ("more", "advice"), [(EXTRAS, "did you mean 'docs'"), ("", "no .project.optional-dep")]
)
def test_unknown_extra_is_refused(app, more, advice):
    app.project([], more)
    with pytest.raises(BadInput, match=f"no extra 'doc'.*{advice}"):
        app.resolve(extras=("doc",))


def test_fix_names_the_extra_that_has_what_the_app_lacks(app):
    app.project(["plain"], EXTRAS)
    installer = app.resolve().environment.managed_by
    assert installer.commands(Remedy(install=["fast>=1"])).startswith("build with --extra my-gpu\n")
    assert "--extra" not in installer.commands(Remedy(install=["other"]))
    installer = app.resolve(extras=("all",)).environment.managed_by
    assert "--extra" not in installer.commands(Remedy(install=["fast>=2"]))
