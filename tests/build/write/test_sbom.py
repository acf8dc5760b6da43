"""The licence texts and the SBOM of the packages that ship besides the plan's."""

import json
import re

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from ortbundle._app.common.manifest import NAME, SBOM
from ortbundle.build.write.copying import copy_and_hash
from ortbundle.build.write.licences import check_origins, describe_origins
from ortbundle.build.write.metadata import generate_metadata
from ortbundle.build.write.sbom import generate_notices
from ortbundle.catalog.standard_licences import STANDARD_LICENCES
from ortbundle.config.settings import Settings
from ortbundle.env.index import Sources
from ortbundle.env.origins import Python, UnknownSource
from ortbundle.plan.model import Plan, PlannedFile
from support.environments import install_site
from support.plans import target
from support.projects import write

STANDARD = {row.name: row.path.read_bytes() for row in STANDARD_LICENCES}


def wheel(site, name, metadata="", files=(), version="1.0"):
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    files = dict(files)
    record = "".join(f"{path},,\n" for path in files)
    write(site, files | {f"{info}/METADATA": f"{metadata}\n\nText", f"{info}/RECORD": record})
    return Sources([site]).wheel(name)


class Notices:
    def __init__(self, *sources, files=(), complete=True):
        plan = Plan(target("linux"), Settings(app="demo 2.0"), files=files)
        hashes = {file: copy_and_hash(file.source, None) for file in files}
        origins = describe_origins(sources)
        self.files = generate_metadata(plan, hashes, origins=origins, complete=complete)
        self.findings = list(check_origins(origins, plan, "My_Demo"))
        text = self.files[SBOM].decode()
        assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
        self.sbom = json.loads(text)
        self.components = {component["name"]: component for component in self.sbom["components"]}
        assert len(self.components) == len(self.sbom["components"])
        self.aggregate = self.sbom["compositions"][0]["aggregate"]

    def texts(self, name):
        urls = (r["url"] for r in self.components[name].get("externalReferences", ()))
        return {url.rpartition("/")[2]: self.files[url] for url in urls}


def test_package_with_a_planned_file_is_listed_once(tmp_path):
    zeta = wheel(tmp_path, "zeta", files={"zeta/LICENSE": "terms", "zeta/libzeta.so": "code"})
    file = PlannedFile(
        tmp_path / "zeta/libzeta.so", "libzeta.so", 4, "zeta", "1.0", "", origin=zeta
    )
    notices = Notices(zeta, zeta, files=(file,))
    assert notices.texts("zeta") == {"LICENSE": b"terms"}
    assert [part["name"] for part in notices.components["zeta"]["components"]] == ["libzeta.so"]


def test_licence_key_is_not_taken_for_a_licence_text(tmp_path):
    zeta = wheel(
        tmp_path, "zeta", files={"zeta/LICENSE.BSD": "terms", "zeta/license.key": "secret"}
    )
    assert Notices(zeta).texts("zeta") == {"LICENSE.BSD": b"terms"}


def test_app_with_no_planned_file_has_an_sbom_that_names_python():
    notices = Notices(Python.running())
    assert b"PYTHON SOFTWARE FOUNDATION LICENSE" in notices.texts("python")["LICENSE.txt"]
    app = notices.sbom["metadata"]["component"]
    assert (app["name"], app["version"]) == ("demo", "2.0")
    assert notices.sbom["compositions"][0] == {
        "aggregate": "complete",
        "assemblies": [app["bom-ref"]],
    }


def test_sbom_is_complete_only_if_every_file_was_seen_and_has_a_known_origin():
    assert Notices(Python.running(), complete=False).aggregate == "incomplete"
    notices = Notices(Python.running(), UnknownSource("libfoo.so.1"))
    assert notices.aggregate == "incomplete"
    assert notices.components["libfoo.so.1"]["properties"][0]["value"] == "unknown"


def test_sbom_of_an_app_with_no_manifest_is_not_taken_for_a_sign_of_one():
    files = generate_notices(describe_origins([Python.running()]), None, complete=True)
    assert not {SBOM, NAME} & set(files)
    text = files[f"ortbundle-licences/{SBOM}"].decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None


def test_all_packages_with_no_text_share_one_note_that_spares_the_authors_own(tmp_path):
    wheels = [wheel(tmp_path, name, "License: MIT") for name in ("zeta", "alpha", "my-demo")]
    (note,) = Notices(*wheels, UnknownSource("libfoo.so"), Python.running()).findings
    assert (note.code, note.severity) == ("licence-text-missing", "note")
    assert note.details == ("alpha 1.0", "libfoo.so, of unknown origin", "zeta 1.0")


def test_notices_depend_on_neither_the_machine_nor_the_order(tmp_path):
    results = []
    for place, step in (("here", 1), ("there", -1)):
        wheels = [wheel(tmp_path / place, n, files={f"{n}/COPYING": n}) for n in ("alpha", "zeta")]
        results.append(list(Notices(*wheels[::step]).files.items()))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("metadata", "added"),
    [
        ("License: LGPL v3", ["GPL-3.0", "LGPL-3.0"]),
        ("License-Expression: LGPL-2.1-or-later AND MPL-2.0", ["LGPL-2.1", "MPL-2.0"]),
        ("License-Expression: GPL-2.0-only", ["GPL-2.0"]),
        ("Classifier: License :: OSI Approved :: Apache Software License", ["Apache-2.0"]),
        ("License-Expression: AGPL-3.0-only OR Apache-1.1", []),
    ],
)
def test_declared_standard_licence_gets_its_text(tmp_path, metadata, added):
    texts = Notices(wheel(tmp_path, "zeta", metadata)).texts("zeta")
    assert texts == {f"{name}.txt": STANDARD[name] for name in added}


@pytest.mark.parametrize("row", STANDARD_LICENCES, ids=lambda row: row.name)
def test_standard_text_is_told_from_every_other(row):
    assert [name for name, text in STANDARD.items() if re.search(row.heading, text)] == [row.name]


@pytest.mark.parametrize(
    ("name", "library", "version"),
    [
        ("pyside6-essentials", "PySide6/Qt6Core.dll", "6.8.1"),
        ("pyqt6-qt6", "PyQt6/Qt6/lib/libQt6Core.so.6", "6.8.1"),
        ("opencv-python", "opencv_python.libs/libQt5Core-104e39d9.so.5.15.16", "5.15.16"),
    ],
)
def test_qt_is_named_with_its_own_version_and_both_texts(tmp_path, name, library, version):
    notices = Notices(wheel(tmp_path, name, files={library: ""}, version="6.8.1"))
    assert notices.components["Qt"]["version"] == version
    assert {"LGPL-3.0.txt", "GPL-3.0.txt"} <= set(notices.texts("Qt"))


@pytest.mark.wheels
@pytest.mark.slow
@pytest.mark.parametrize("platform", ["linux", "windows"])
@pytest.mark.parametrize("binding", ["PySide6-Essentials", "PyQt6"])
def test_real_qt_wheels_get_the_texts_that_they_lack(scratch, binding, platform):
    notices = Notices(*Sources([install_site(scratch, [binding], platform)]).wheels)
    assert notices.findings == []
    assert notices.components["Qt"]["version"].startswith("6.")
    assert ("ICU" in notices.components) == (platform == "linux")
    assert ("FFmpeg" in notices.components) == (binding == "PyQt6")
    for name in ("Qt", "pyqt6-qt6" if binding == "PyQt6" else "shiboken6"):
        text = b"".join(notices.texts(name).values())
        assert b"GNU LESSER GENERAL PUBLIC LICENSE" in text and STANDARD["GPL-3.0"] in text


@pytest.mark.parametrize(
    ("terms", "noted"), [("blessing", False), ("Unlicense", False), ("CC0-1.0 AND MIT", True)]
)
def test_package_in_the_public_domain_needs_no_text(tmp_path, terms, noted):
    notices = Notices(wheel(tmp_path, "zeta", f"License-Expression: {terms}"))
    assert bool(notices.findings) == noted and "zeta" in notices.components
