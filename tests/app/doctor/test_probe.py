from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common import manifest
from ortbundle._app.doctor import probe
from support import stand_ins


def test_cudnn_is_not_asked_for_a_part_that_was_left_out(tmp_path):
    checks = (f"int cudnn{part}VersionCheck() {{ return 0; }}" for part in ("Ops", "Cnn", "Adv"))
    stand_ins.library(tmp_path / "libcudnn.so.9", "".join(checks))
    target = manifest.BuiltFor("linux", "x86_64", 12, 9)
    left_out = (manifest.LeftOut("libcudnn_adv.so.9", "excluded", trimmed=True),)
    content = manifest.Manifest(target, {}, (), ("libcudnn.so.9",), (), (), left_out)
    assert probe._check_cudnn(Libraries(str(tmp_path), content)) == {"Ops": 0, "Cnn": 0}
