"""A portable app's glibc floor goes by the symbol versions of its files."""

from ortbundle.env.target import Target
from ortbundle.native.binary import read
from ortbundle.plan.checks.glibc import check_glibc_floor
from support import elf, stand_ins

pytestmark = elf.needs_glibc
#: `stat` has had a symbol of its own since glibc 2.33.
SOURCE = '#include <sys/stat.h>\nint look(struct stat *s) { return stat("/", s); }'


def check(folder, named, default=(2, 28)):
    stand_ins.library(folder / "libnew.so", SOURCE, needs=["-lc"])
    binary = read(folder / "libnew.so")
    target = Target("linux", binary.machine, (3, 12), default)
    return list(check_glibc_floor({"app/libnew.so": binary}, target, named))


def test_file_that_needs_more_than_the_named_floor_is_an_error(tmp_path):
    (finding,) = check(tmp_path, "2.31")
    assert finding.severity == "error"
    assert "app/libnew.so needs 2.33" in str(finding) and "--glibc 2.33" in str(finding)


def test_default_floor_rises_with_a_note(tmp_path):
    (finding,) = check(tmp_path, "")
    assert finding.severity == "note" and "needs glibc 2.33" in finding.message


def test_floor_that_holds_is_not_reported(tmp_path):
    assert check(tmp_path, "2.33") == check(tmp_path, "", default=(2, 34)) == []
