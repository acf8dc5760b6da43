"""The manual, held to the real flags, settings, codes and files."""

import ast
import re
import runpy

import pytest

from ortbundle._app.common.manifest import Manifest
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.codes import CODES
from support.environments import PROJECT
from support.process import ortbundle

PAGES = {
    path: path.read_text("utf-8")
    for pattern in ("README.md", "CHANGELOG.md", "docs/*.md", "examples/**/README.md")
    for path in PROJECT.glob(pattern)
}
MANUAL = "\n".join(PAGES.values())
SOURCE = "\n".join(
    path.read_text("utf-8") for path in (PROJECT / "src").rglob("*.py") if path.name != "codes.py"
)
COMMANDS = ("build", "deps", "doctor", "explain", "pack", "run", "uv-set", "vendor", "verify")


def flags(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text))


def first_column(header):
    """Return the words in backticks that begin the rows of each table with this first heading."""
    tables = re.findall(rf"^\| {header} \|.*\n\|[-|]+\n((?:\|.*\n)+)", MANUAL, re.MULTILINE)
    cells = (row.split("|")[1] for table in tables for row in table.splitlines())
    return {word for cell in cells for word in re.findall("`(.+?)`", cell)}


def test_the_commands_are_those_of_the_program():
    assert (
        tuple(re.findall(r"^    ([\w-]+) ", ortbundle("--help").stdout, re.MULTILINE)) == COMMANDS
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_manual_has_every_flag_and_uses_no_other(command):
    _, options = ortbundle(command, "--help").stdout.split("\noptions:\n")
    options, examples = options.split("examples:")
    real = flags("\n".join(re.findall(r"^  -.*", options, re.MULTILINE))) - {"--help"}
    sections = PAGES[PROJECT / "docs/commands.md"].split("\n## ")
    (section,) = (text for text in sections if text.startswith(f"{command}\n"))
    assert real == flags(" ".join(re.findall(r"(?m)^\| `(.*?)` \|", section)))
    uses = re.findall(rf"ortbundle {command} ([^`\n|]*)", MANUAL + examples)
    assert uses
    assert {flag for use in uses for flag in flags(re.split(r"-- |&&", use)[0])} <= real


def test_codes_in_the_manual_are_those_of_the_source():
    calls = (
        node
        for path in (PROJECT / "src").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("diagnose", "Problem")
    )
    codes = {c.args[0].value for c in calls if c.args and isinstance(c.args[0], ast.Constant)}
    assert "onefile" in codes
    assert codes <= first_column("code") == set(CODES)
    assert [code for code in CODES if f'"{code}"' not in SOURCE] == []


def test_reference_pages_are_those_that_the_code_gives():
    expected = runpy.run_path(PROJECT / "tools/reference_pages.py")["render_pages"]()
    stale = [page.name for page, text in expected.items() if page.read_text("utf-8") != text]
    assert stale == [], "run: python tools/reference_pages.py"


def test_manual_has_every_setting_and_every_field_of_the_manifest():
    not_recorded = ("icon", "add-data", "smoke", "smoke-env", "sign")
    not_recorded += ("portable", "target", "python", "extras")
    assert first_column("setting") == {*Settings().to_json(), *not_recorded}
    assert first_column("field") >= set(Manifest._fields)


def test_links_lead_to_pages_and_headings_that_exist():
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), (page.name, name)
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in ("", *anchors), (page.name, name, anchor)


def test_each_entry_can_be_read_without_the_manual():
    assert [code for code, (_, text) in CODES.items() if re.search(r"\]\(|\.md\b", text)] == []


def test_pages_name_only_test_files_that_exist():
    paths = re.findall(r"\btests/[\w/]+\.py", MANUAL)
    assert paths
    assert [path for path in paths if not (PROJECT / path).is_file()] == []


def test_page_for_contributors_names_only_source_files_that_exist():
    page = PAGES[PROJECT / "docs/contributing.md"]
    paths = re.findall(r"`(?!tests/)(\w+/(?:[\w/]+(?:/|\.py))?)`", page)
    assert "build/pipeline.py" in paths
    assert [path for path in paths if not (PROJECT / "src/ortbundle" / path).exists()] == []
