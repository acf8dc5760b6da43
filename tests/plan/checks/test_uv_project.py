"""In a uv project, a printed fix runs as it is, and the next `uv run` does not undo it."""

import sys
import sysconfig
import tarfile

import pytest

from support import elf
from support.process import ortbundle
from support.uv_projects import Project, make_index, wheel

pytestmark = elf.needs_glibc
GPU_12, GPU_13 = (f"onnxruntime-gpu[cuda,cudnn]=={v}" for v in ("1.26.0", "1.32.0"))
LINUX = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
WINDOWS, LOCK = "py3-none-win_amd64", "lock-not-for-windows"
PASCAL = '[tool.ortbundle]\ngpu = ["GTX 1080"]'
newer_python = pytest.mark.skipif(sys.version_info < (3, 11), reason="the advice is for 3.11")


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    index = make_index(tmp_path_factory.mktemp("index"))
    wheel(index, "ocr", requires=["onnxruntime"])
    wheel(index, "pinning", requires=["nvidia-cudnn-cu12==9.29.0"])
    wheel(index, "helper", requires=["late; extra == 'more'", "never; sys_platform == 'linux'"])
    wheel(index, "for-windows", requires=["never; sys_platform == 'win32'"])
    wheel(index, "never", tag=LINUX)
    for name, tag in {"late": "", "other-python": "cp399-cp399-win_amd64"}.items():
        for version, tags in {"1": (LINUX, WINDOWS), "2": (LINUX, tag)}.items():
            for each in filter(None, tags):
                wheel(index, name, version, tag=each)
    return index


def errors(findings):
    return {code for code, finding in findings.items() if finding["severity"] == "error"}


def cure(project, code, flags="", key="fix"):
    before = project.findings(flags)
    project.shell(before[code][key])
    assert errors(project.findings(flags)) == set(), before[code][key]
    # A colleague's fresh checkout is cured too.
    installed = project.installed()
    project.shell("rm -r .venv")
    assert errors(project.findings(f"--locked {flags}")) == set()
    assert project.installed().items() <= installed.items()
    return project.installed()


CASES = {
    "a dependency brings only the CPU wheel": (["ocr"], "", "no-cuda-provider"),
    "the project names both": (["onnxruntime", GPU_12], "", "mixed-onnxruntime"),
    "no nvidia wheels": (["onnxruntime-gpu==1.26.0"], "", "wheels-missing"),
    "wheels of CUDA 13": (
        ["onnxruntime-gpu==1.26.0", "nvidia-cublas", "nvidia-cuda-runtime", "nvidia-cudnn-cu13"],
        "",
        "wrong-cuda-major",
    ),
    "cuDNN is too new for a card": ([GPU_12], PASCAL, "gpu-not-served"),
    "and a dependency pins it": ([GPU_12, "pinning"], PASCAL, "gpu-not-served"),
    "CUDA is too new for a card": pytest.param(
        [GPU_13], PASCAL, "gpu-not-served", marks=newer_python
    ),
}


def test_cpu_wheel_of_a_dependency_stays_away(index, tmp_path):
    installed = cure(Project(tmp_path, index, ["ocr", GPU_12]), "mixed-onnxruntime")
    assert "ocr" in installed and "onnxruntime" not in installed


@pytest.mark.slow
@pytest.mark.parametrize(("dependencies", "more", "code"), CASES.values(), ids=CASES)
def test_fix_lasts(index, tmp_path, dependencies, more, code):
    installed = cure(Project(tmp_path / "my app", index, dependencies, more), code)
    assert installed["onnxruntime-gpu"] == "1.26.0"
    assert installed["nvidia-cudnn-cu12"] == ("9.10.2" if more else "9.29.0")
    assert {"onnxruntime", "nvidia-cudnn-cu13"}.isdisjoint(installed)
    assert {"ocr", "pinning"}.intersection(dependencies) <= set(installed)


@pytest.mark.slow
def test_other_way_out_of_a_wrong_major_lasts(index, tmp_path):
    wheels = [f"nvidia-{name}-cu12" for name in ("cublas", "cuda-runtime", "cudnn")]
    project = Project(tmp_path, index, ["onnxruntime-gpu==1.32.0", *wheels])
    assert cure(project, "wrong-cuda-major", key="alternative")["onnxruntime-gpu"] == "1.26.0"


@pytest.mark.slow
def test_fix_stays_within_the_extra_and_the_platform(index, tmp_path):
    gpu = "onnxruntime-gpu==1.26.0; sys_platform != 'darwin'"
    extra = f'[project.optional-dependencies]\ngpu = ["{gpu}"]'
    project = Project(tmp_path, index, ["ocr", "onnxruntime; sys_platform == 'darwin'"], extra)
    cure(project, "mixed-onnxruntime", "--extra gpu")
    on_mac = project.shell("uv tree --python-platform macos").stdout
    assert "onnxruntime v" in on_mac and "nvidia" not in on_mac
    project.shell("uv sync")
    assert not [name for name in project.installed() if name.startswith("nvidia")]


@pytest.mark.slow
def test_fix_goes_to_the_member_of_a_workspace_from_any_folder(index, tmp_path):
    member = Project(tmp_path / "member", index, ["ocr", "onnxruntime-gpu==1.26.0"])
    text = member.file.read_text().partition("[tool.uv]")[0]
    member.file.write_text(text.replace('"app"', '"member"'))
    Project(tmp_path, index, [], uv='workspace.members = ["member"]')
    fix = member.findings()["mixed-onnxruntime"]["fix"]
    member.shell(fix)
    assert errors(member.findings()) == set()
    assert "nvidia-cudnn" in member.file.read_text()
    assert "exclude-dependencies" in (tmp_path / "pyproject.toml").read_text()


def test_damaged_wheel_is_restored_and_the_project_stays_as_it_is(index, tmp_path):
    project = Project(tmp_path, index, [GPU_12, "nvidia-cudnn-cu12<9.11"])
    project.shell("uv sync; rm .venv/lib/*/site-packages/nvidia/cudnn/lib/libcudnn_ops.so.9")
    before = project.file.read_text()
    cure(project, "wheel-damaged")
    assert project.file.read_text() == before


def installs_on_windows(project, flags=""):
    command = f"uv sync --locked --dry-run --python-platform x86_64-pc-windows-msvc {flags}"
    return project.shell(command, status=None).returncode == 0


EXTRA = '[project.optional-dependencies]\nmore = ["late"]'


@pytest.mark.parametrize(
    ("dependency", "more", "flags", "named"),
    [
        ("late", "", "", "late 2"),
        pytest.param("helper[more]", "", "", "late 2", marks=pytest.mark.slow),
        pytest.param("other-python", "", "", "other-python 2", marks=pytest.mark.slow),
        pytest.param("helper", EXTRA, "--extra more", "late 2", marks=pytest.mark.slow),
        pytest.param("helper", EXTRA, "", None, marks=pytest.mark.slow),
        pytest.param("late<2", "", "", None, marks=pytest.mark.slow),
        ("late; sys_platform == 'linux'", "", "", None),
    ],
)
def test_lock_is_reported_if_uv_cannot_install_it_on_windows(
    index, tmp_path, dependency, more, flags, named
):
    project = Project(tmp_path, index, [GPU_12, dependency], more)
    warning = project.findings(flags).get(LOCK)
    assert installs_on_windows(project, flags) == (named is None) == (warning is None)
    if named:
        assert [line.partition(" has")[0] for line in warning["details"]] == [named]
        project.shell(warning["fix"])
        assert LOCK not in project.findings(flags)
        assert installs_on_windows(project, flags)


@pytest.mark.slow
def test_lock_is_not_reported_if_the_project_is_not_for_windows(index, tmp_path):
    only_linux = "environments = [\"sys_platform == 'linux'\"]"
    assert LOCK not in Project(tmp_path, index, [GPU_12, "late"], uv=only_linux).findings()


def test_project_still_runs_if_no_release_is_for_windows(index, tmp_path):
    project = Project(tmp_path, index, [GPU_12, "for-windows"])
    before, fix = project.file.read_text(), project.findings()[LOCK]["fix"]
    assert not installs_on_windows(project)
    assert "is left as it was" in project.shell(fix, status=2).stderr
    assert project.file.read_text() == before
    assert LOCK in project.findings("--locked")


@pytest.mark.slow
def test_lock_is_not_reported_for_a_package_that_windows_can_build(index, tmp_path):
    wheel(index, "with-source", tag=LINUX)
    with tarfile.open(index / "with_source-1.tar.gz", "w:gz"):
        pass
    project = Project(tmp_path, index, [GPU_12, "with-source"])
    assert LOCK not in project.findings()
    assert installs_on_windows(project)


@pytest.mark.parametrize(("mark", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_uv_set_changes_only_its_lists(tmp_path, mark, ending):
    def saved(rules):
        text = f"{mark}# mine\n[tool.uv]\n{rules}\n[project]\nname = 'é'  # too\n"
        return text.replace("\n", ending).encode()

    file = tmp_path / "pyproject.toml"
    file.write_bytes(saved('override-dependencies = ["a<2", "ONNXRuntime>1"]\n'))
    for _ in range(2):
        ortbundle("uv-set", "--exclude-dependencies", "onnxruntime", cwd=tmp_path)
        rules = 'override-dependencies = ["a<2"]\nexclude-dependencies = ["onnxruntime"]\n'
        assert file.read_bytes() == saved(rules)


@pytest.mark.parametrize(
    "content", [b"[tool", b"tool = 1", b"\xff\xfe", b"tool.uv.exclude-dependencies = 'a'"]
)
def test_uv_set_leaves_a_file_that_it_cannot_read(tmp_path, content):
    (tmp_path / "pyproject.toml").write_bytes(content)
    result = ortbundle("uv-set", "--exclude-dependencies", "a", cwd=tmp_path, status=2)
    assert "is left as it was" in result.stderr
    assert (tmp_path / "pyproject.toml").read_bytes() == content
