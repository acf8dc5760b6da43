import hashlib
import json
from dataclasses import replace

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from ortbundle._app.common.content import Content
from ortbundle._app.common.manifest import NAME, SBOM
from ortbundle._app.common.stored import stays_inside
from ortbundle.build.write.copying import Hashes, copy_and_hash
from ortbundle.build.write.licences import check_licences
from ortbundle.build.write.metadata import generate_metadata
from ortbundle.catalog.licences import find_grant
from ortbundle.catalog.nvidia import Stack
from ortbundle.config.settings import Settings
from ortbundle.env.environment import Environment
from ortbundle.env.folders import find_in_conda
from ortbundle.env.index import Sources
from ortbundle.env.source import LibrarySource
from ortbundle.plan.model import Plan, PlannedFile
from ortbundle.plan.planner import make_plan
from support import stand_ins
from support.plans import target


def write(path, text="code"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def planned(source, path):
    file = write(source.root / path)
    return PlannedFile(file, path, 4, source.name, source.version, "linked", origin=source)


def wheel(site, name="zeta", library="libzeta.so.1", metadata="", listed=()):
    info = site / f"{name}-1.0.dist-info"
    write(info / "METADATA", f"Name: {name}\n{metadata}\n")
    write(info / "RECORD", "".join(f"{path},,\n" for path in listed))
    return planned(Sources([site]).wheel(name), f"{name}/{library}"), info


def plan_of(*files, os="linux"):
    return Plan(target(os), Settings(), stack=Stack(12, 9), files=files)


def notices(plan, hashes=None):
    files = generate_metadata(
        plan, hashes or {file: copy_and_hash(file.source, None) for file in plan.files}
    )
    del files[NAME]
    return files


def written(plan, hashes=None):
    """Return the texts, and the SBOM's components once it has passed the schema."""
    files = notices(plan, hashes)
    assert all(map(stays_inside, files))
    text = files.pop(SBOM).decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    components = {component["name"]: component for component in json.loads(text)["components"]}
    references = (r for c in components.values() for r in c.get("externalReferences", ()))
    assert {reference["url"] for reference in references} == set(files)
    return {path.partition("/")[2]: content for path, content in files.items()}, components


def findings(plan):
    return {finding.code: finding.details for finding in check_licences(plan)}


@pytest.mark.wheels
@pytest.mark.parametrize(("release", "os"), [("1.26", "linux"), ("1.32", "windows")])
def test_every_real_wheel_has_its_text_and_may_be_passed_on(real_site, release, os):
    plan = make_plan(Environment.of([real_site(release, os)]), Settings())
    texts, components = written(plan, dict.fromkeys(plan.files, Hashes(Content(1, "0" * 64), "")))
    wheels = {(file.wheel, file.version) for file in plan.files}
    assert {c["purl"] for c in components.values()} == {f"pkg:pypi/{n}@{v}" for n, v in wheels}
    for name, version in wheels:
        text = b"".join(t for path, t in texts.items() if path.startswith(f"{name}-{version}/"))
        assert (b"distributable" if name.startswith("nvidia") else b"MIT License") in text
    assert any(path.endswith("/ThirdPartyNotices.txt") for path in texts)
    listed = [file["name"] for c in components.values() for file in c["components"]]
    assert sorted(listed) == sorted(file.path for file in plan.files)
    assert findings(plan) == {}


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("cublasLt64_12.dll", True),
        ("nvJitLink_120_0.dll", True),
        ("nvrtc64_120_0.alt.dll", True),
        ("cupti64_2025.2.1.dll", True),
        ("libcudnn_novel.so.9", True),
        ("MSVCP140.dll", True),
        ("msvcp140d.dll", False),
        ("libcublasMp.so.0", False),
        ("libcusolverMg.so.11", False),
        ("libnvperf_host.so", False),
        ("libnvinfer.so.10", False),
    ],
)
def test_a_grant_covers_only_the_libraries_that_it_names(name, known):
    assert (find_grant(name) is not None) == known


def test_unknown_library_and_absent_text_are_warned_of(tmp_path):
    zeta, info = wheel(tmp_path)
    write(info / "licenses/terms.md", "terms")
    cublas, _ = wheel(tmp_path, "blas", "libcublas.so.12")
    assert findings(plan_of(zeta, cublas)) == {
        "licence-unknown": ("zeta 1.0: libzeta.so.1",),
        "licence-text-missing": ("blas 1.0",),
    }


def test_notices_depend_on_neither_the_machine_nor_the_order(tmp_path):
    results = []
    for place, step in (("here", 1), ("there", -1)):
        files = [wheel(tmp_path / place, name) for name in ("alpha", "zeta")]
        write(files[0][1] / "LICENSE", "terms")
        plan = plan_of(*[file for file, _ in files][::step])
        results.append(list(notices(plan).items()))
    assert results[0] == results[1]


def test_texts_of_one_name_are_all_kept_and_none_comes_from_outside(tmp_path):
    listed = ["zeta/a/LICENSE", "zeta/b/license", "zeta/c/LICENSE", "zeta/license.py", "../LICENSE"]
    file, _ = wheel(tmp_path / "site", listed=listed, metadata="License-Expression: MIT")
    for path, text in zip(listed, ("one", "two", "one", "code", "private"), strict=True):
        write(tmp_path / "site" / path, text)
    texts, components = written(plan_of(file))
    assert texts == {"zeta-1.0/LICENSE": b"one", "zeta-1.0/2-license": b"two"}
    assert components["zeta"]["licenses"] == [{"expression": "MIT"}]


def test_folder_gives_its_vendors_text_and_not_the_projects(tmp_path):
    write(tmp_path / "toolkit/EULA.txt", "NVIDIA's terms")
    write(tmp_path / "project/LICENSE", "my terms")
    plan = plan_of(
        planned(LibrarySource("cublas", "12.9", tmp_path / "toolkit/lib64"), "libcublas.so.12"),
        planned(LibrarySource("cudnn", "", tmp_path / "project"), "lib/libcudnn.so.9"),
    )
    texts, components = written(plan)
    assert texts == {"cublas-12.9/EULA.txt": b"NVIDIA's terms"}
    assert "purl" not in components["cublas"]
    assert findings(plan) == {"licence-text-missing": ("cudnn",)}


def test_conda_package_gives_the_text_in_its_cache(tmp_path):
    write(tmp_path / "pkgs/libcublas/info/licenses/LICENSE", "terms")
    record = {"extracted_package_dir": str(tmp_path / "pkgs/libcublas")}
    record |= {"name": "libcublas", "version": "1.0", "files": ["lib/libcublas.so.12"]}
    write(tmp_path / "env/conda-meta/libcublas-1.0-h0.json", json.dumps(record))
    stand_ins.library(tmp_path / "env/lib/libcublas.so.12")
    (package,) = find_in_conda(tmp_path / "env", nvidias=True)
    texts, components = written(plan_of(planned(package, "lib/libcublas.so.12")))
    assert texts == {"libcublas-1.0/LICENSE": b"terms"}
    assert components["libcublas"]["purl"] == "pkg:conda/libcublas@1.0"


def test_name_from_a_file_does_not_lead_out_of_the_folder(tmp_path):
    write(tmp_path / "LICENSE", "terms")
    texts, _ = written(plan_of(planned(LibrarySource("../..", "/c:\\", tmp_path), "libzeta.so")))
    assert [path.count("/") for path in texts] == [1]


def test_only_a_hash_of_the_whole_file_is_called_its_hash(tmp_path):
    file, _ = wheel(tmp_path)
    linux, windows = (written(plan_of(file, os=os))[1]["zeta"] for os in ("linux", "windows"))
    assert linux["components"][0]["hashes"][0]["content"] == hashlib.sha256(b"code").hexdigest()
    assert "hashes" not in windows["components"][0]


def test_msvc_runtime_is_listed_without_a_warning(tmp_path):
    file = replace(planned(LibrarySource("", "14.44", tmp_path), "msvcp140.dll"), origin=None)
    plan = plan_of(file, os="windows")
    assert written(plan)[1]["msvc-runtime"]["version"] == "14.44"
    assert findings(plan) == {}
