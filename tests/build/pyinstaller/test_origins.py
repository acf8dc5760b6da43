"""Which package each file of a frozen app is said to come from."""

import json
import os
import platform
import sys
from pathlib import Path

import pytest

from ortbundle.build.collect.pyinstaller.origins import find_origins
from ortbundle.build.write.licences import describe_origins
from ortbundle.env.index import Sources
from ortbundle.env.origins import OwnDistribution
from support.environments import PROJECT
from support.prerequisites import tool
from support.process import run
from support.projects import write


@pytest.fixture
def site(tmp_path):
    files = {}
    for name, paths in {
        "alpha": ["alpha/__init__.py", "alpha/data.txt", "alpha/libQt6Core.so.6"],
        "zeta": ["zeta.py"],
    }.items():
        files |= dict.fromkeys(paths, "")
        files[f"{name}-1.0.dist-info/RECORD"] = "".join(f"{path},,\n" for path in paths)
    return write(tmp_path / "site-packages", files)


def describe(site, *entries):
    rows = [(name, str(source), kind) for name, source, kind in entries]
    return describe_origins(find_origins(rows, Sources([site]), site.parent / "build"))


def names(site, *entries):
    return [str(o) if o.is_known else f"unknown {o}" for o in describe(site, *entries)]


@pytest.mark.parametrize(
    ("path", "kind", "expected"),
    [
        ("alpha/__init__.py", "PYMODULE", ["alpha 1.0"]),
        ("alpha/data.txt", "DATA", ["alpha 1.0"]),
        ("alpha/libQt6Core.so.6", "BINARY", ["alpha 1.0", "Qt"]),
    ],
)
def test_only_wheels_and_libraries_with_a_shipped_file_are_listed(site, path, kind, expected):
    assert names(site, (path, site / path, kind)) == expected


def test_module_that_ships_as_a_compiled_file_counts_for_its_wheel(site, tmp_path):
    work = write(tmp_path / "build", {"zeta.pyc": ""})
    assert names(site, ("zeta.pyc", work / "zeta.pyc", "DATA")) == ["zeta 1.0"]


def test_standard_library_counts_for_python(site):
    (python,) = describe(site, ("json", json.__file__, "PYMODULE"))
    assert (python.name, python.version) == ("python", platform.python_version())


def test_stray_library_or_installed_module_is_unknown_and_the_authors_code_is_not(site, tmp_path):
    write(
        tmp_path, dict.fromkeys(["app.py", "libfoo.so", "build/own.so", "site-packages/x/y.py"], "")
    )
    assert names(
        site,
        ("app", tmp_path / "app.py", "PYSOURCE"),
        ("own.so", tmp_path / "build/own.so", "EXTENSION"),
        ("lib/libfoo.so", tmp_path / "libfoo.so", "BINARY"),
        ("x.y", site / "x/y.py", "PYMODULE"),
    ) == ["unknown libfoo.so", "unknown x"]


def test_editable_install_owns_the_modules_in_its_folder(site):
    address = {"url": PROJECT.as_uri(), "dir_info": {"editable": True}}
    write(site, {"ours-2.0.dist-info/direct_url.json": json.dumps(address)})
    assert names(site, ("m", PROJECT / "src/ortbundle/__init__.py", "PYMODULE")) == ["ours 2.0"]


def test_own_project_gives_only_the_texts_of_its_metadata_and_no_registry(tmp_path):
    info = "demo-1.0.dist-info"
    files = {f"{info}/licenses/LICENSE": "terms", "demo/license_codes.txt": "private"}
    write(tmp_path, files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in files)})
    (origin,) = describe_origins([OwnDistribution(tmp_path / info)])
    assert (origin.texts, origin.licence.registry) == ({"LICENSE": b"terms"}, "")


def test_library_of_conda_has_its_packages_text(site, tmp_path, monkeypatch):
    record = {"name": "libffi", "version": "3.4", "files": ["lib/libffi.so.8"]}
    record["extracted_package_dir"] = str(write(tmp_path / "pkg", {"info/licenses/LICENSE": "MIT"}))
    prefix = write(
        tmp_path / "env", {"conda-meta/a.json": json.dumps(record), "lib/libffi.so.8": ""}
    )
    monkeypatch.setattr(sys, "prefix", str(prefix))
    (origin,) = describe(site, ("libffi.so.8", prefix / "conda-meta/../lib/libffi.so.8", "BINARY"))
    assert (str(origin), origin.texts) == ("libffi 3.4", {"LICENSE": b"MIT"})


@pytest.mark.skipif(not os.path.exists("/etc/debian_version"), reason="needs Debian's packages")
def test_library_of_debian_has_its_copyright_file_and_the_texts_that_it_refers_to(site):
    listed = run(tool("dpkg-query"), "--listfiles", "libgcc-s1").stdout.splitlines()
    library = Path(next(path for path in listed if path.endswith("/libgcc_s.so.1")))
    for path in (library, library.resolve()):
        (origin,) = describe(site, (library.name, path, "BINARY"))
        assert origin.name == "libgcc-s1" and origin.licence.registry.startswith("deb/")
        assert b"GCC RUNTIME LIBRARY EXCEPTION" in origin.texts["copyright"]
        assert any(name.startswith("GPL") for name in origin.texts)
