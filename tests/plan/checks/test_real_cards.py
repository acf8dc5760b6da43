"""Cards by name, from each command, with the real wheels."""

from support import real

pytestmark = real.MARKS

LACKING = "common cards not served: GTX 10 series, GTX 900 series, V100, P100; name one, as in "


def test_build_and_verify_name_the_cards(real_bundle):
    bundle = real_bundle("1.26")
    assert f'{LACKING}--gpu "GTX 1080"' in bundle.build_output
    command = ("ortbundle", "verify", bundle.folder, "--gpu", "GTX 1080", "--gpu", "RTX 3060 Ti")
    result = bundle.machines.environment.run(*command, status=1)
    assert "cannot run on GTX 1080 (sm_61, Pascal)\n" in result.stdout + result.stderr
    assert LACKING in result.stdout


def test_doctor_names_the_cards_unless_other_packs_may_serve_them(real_bundle, tmp_path):
    def doctor(settings, status=0):
        (tmp_path / "pyproject.toml").write_text(f"[tool.ortbundle]\n{settings}")
        environment = real_bundle("1.26").machines.environment
        return environment.run("ortbundle", "doctor", cwd=tmp_path, status=status).stdout

    assert f'{LACKING}ortbundle build --gpu "GTX 1080"' in doctor("")
    assert "cannot run on GTX 1080" in doctor('gpu = ["GTX 1080"]', 1)
    assert "GTX" not in doctor('gpu = ["GTX 1080"]\ngpu-pack = true')
