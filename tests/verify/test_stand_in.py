import sys

import pytest

from ortbundle.native.binary import read
from ortbundle.verify import driver_stand_in
from support import elf, stand_ins
from support.process import run

pytestmark = elf.needs_glibc
CALL_ALL = """import ctypes, sys
driver = ctypes.CDLL(sys.argv[1])
print({getattr(driver, name)() for name in sys.argv[2:]}, hasattr(driver, "other"))"""


@pytest.mark.parametrize("count", [1, 3000])
def test_every_function_of_the_stand_in_driver_finds_no_device(tmp_path, count):
    names = [f"cuFunction{number}" for number in range(count)]
    driver = stand_ins.library(tmp_path / "link/libcuda.so.1")
    calls = "".join(f"int {name}(); void *to_{name} = {name};" for name in (*names, "other"))
    provider = stand_ins.library(tmp_path / "provider.so", calls, needs=[driver])
    (path,) = driver_stand_in.write_stand_ins(tmp_path, [read(provider)])
    assert read(path).soname == "libcuda.so.1"
    # In a child, as this process would keep it for its driver.
    assert run(sys.executable, "-c", CALL_ALL, path, *names).stdout == "{100} False\n"
