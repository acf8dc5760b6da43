"""What a build records of the app for its installers."""

import shutil
from pathlib import Path

import pytest

from ortbundle._app.common import manifest
from ortbundle._app.common.manifest import Product
from ortbundle.build.project.product import describe_product
from ortbundle.build.write.metadata import generate_metadata
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.source import Wheel
from ortbundle.env.target import Target
from ortbundle.plan.model import Plan
from support.environments import PROJECT
from support.projects import source_of, write

ICON = PROJECT / "examples/window/icon.png"
HEAD = '[project]\nname = "My.Tool"\nversion = "1.0rc1"\nscripts.tool = "tool:main"\n'
STATED = f"""{HEAD}description = "Größe\\n\\u0000 \\"$5\\""
authors = [{{name = "A"}}, {{name = "测试", email = "b@example.com"}}]
license = "MIT OR Apache-2.0"
[tool.ortbundle]
app-id = "com.example.tool"
display-name = " My Tool's $HOME "
icon = "Logo.PNG"
"""


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    files = {"pyproject.toml": STATED, "app.py": "", "app.spec": ""}
    monkeypatch.chdir(write(tmp_path, files))
    shutil.copy(ICON, "Logo.PNG")


def describe(path="."):
    source = source_of(path=path)
    return describe_product(source.project, source.settings())


@pytest.mark.parametrize("path", [".", "app.py", "app.spec"])
def test_project_table_and_settings_describe_every_kind_of_source(path):
    assert describe(path) == Product(
        name="My.Tool",
        version="1.0rc1",
        description='Größe "$5"',
        author="A, 测试",
        email="b@example.com",
        licence="MIT OR Apache-2.0",
        display_name="My Tool's $HOME",
        app_id="com.example.tool",
        icon="ortbundle-icon.png",
    )


def test_icon_ships_and_the_manifest_names_no_path_of_this_machine(tmp_path):
    plan = Plan(Target.of_host(), source_of().settings())
    files = generate_metadata(plan, {}, product=describe())
    assert tmp_path.name.encode() not in files[manifest.NAME]
    Path(manifest.NAME).write_bytes(files[manifest.NAME])
    assert manifest.read(".").product == describe()
    assert files[describe().icon] == ICON.read_bytes()


@pytest.mark.parametrize("path", [".", "app.spec"])
def test_icon_that_is_no_picture_stops_the_build(path):
    Path("Logo.PNG").write_text("<svg/>")
    with pytest.raises(BadInput, match=r"Logo\.PNG is not a picture"):
        describe(path)


@pytest.mark.parametrize("table", ["", "project = 3", "[project]\nname = 1\nauthors = [2]"])
def test_script_without_a_usable_table_still_builds(table):
    write(Path(), {"pyproject.toml": table})
    assert describe("app.py") == Product()


def test_dynamic_fields_come_from_the_wheel():
    write(Path(), {"pyproject.toml": HEAD})
    fields = "Version: 2.0\nSummary: Sees\nLicense-Expression: MIT\nAuthor: B\n"
    fields += 'Author-email: "Ltd, A" <a@example.com>\n'
    entry_points = "[console_scripts]\ntool = tool:main"
    info = write(Path("t-2.0.dist-info"), {"METADATA": fields, "entry_points.txt": entry_points})
    source = source_of()
    product = describe_product(source.project.with_metadata(Wheel(info)), source.settings())
    assert product == Product("My.Tool", "2.0", "Sees", "Ltd, A, B", "a@example.com", "MIT")


@pytest.mark.parametrize(
    ("lines", "licence"),
    [
        ('license.text = "Proprietary"', "Proprietary"),
        ('license.text = "The whole\\ntext"', ""),
        ('license.file = "L"\nclassifiers = ["License :: OSI Approved :: ISC"]', "ISC"),
    ],
)
def test_licence_is_recorded_by_its_name(lines, licence):
    write(Path(), {"pyproject.toml": HEAD + lines})
    assert describe().licence == licence


@pytest.mark.parametrize("name", ["two\nlines", "x" * 101])
def test_display_name_is_one_short_line(name):
    with pytest.raises(BadInput, match="display-name must be one line of up to 100"):
        source_of(display_name=name)
