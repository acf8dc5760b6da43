"""A package that uses ONNX Runtime's C library gets that of the pack, or else the app's."""

import pytest

from ortbundle._app.common import manifest
from ortbundle._app.common.manifest import CApiUser
from ortbundle._app.common.pack import OWN_ARCHIVES
from support import gpu_packs, pack_apps, stand_ins
from support.released.inputs import write

PLACE = "onnxruntime/capi/libonnxruntime.so.1.26.0"
ROW = CApiUser("speech", PLACE, preload=True, is_shared=True)
#: It finds the library by its soname, and as GenAI does.
SPEECH = f"""import ctypes, importlib.util
folder = importlib.util.find_spec("onnxruntime").submodule_search_locations[0]
for name in ("libonnxruntime.so.1", folder + "/../{PLACE}"):
    print(ctypes.c_char_p.in_dll(ctypes.CDLL(name), "where").value.decode())"""


@pytest.fixture
def offer(app, tmp_path):
    def library(where):
        source = f'const char *where = "{where}";'
        return stand_ins.library(tmp_path / "libonnxruntime.so.1", source).read_bytes()

    def offer(*, with_library, install="auto"):
        target, rows = manifest.BuiltFor("linux", "x86_64", 13, 9), (ROW,) * with_library
        own = manifest.Manifest(target, {}, *[()] * 5, layout="pack", c_api_users=rows)
        served = pack_apps.package("cuda13", "IN_PACK")
        served |= {PLACE: library("pack")} if with_library else {}
        content = {manifest.NAME: own.dumps().encode()}
        app.packs = {
            13: gpu_packs.pack(
                gpu_packs.archive(app.contents / OWN_ARCHIVES / "own.zip", content),
                gpu_packs.archive(app.server.folder / "pack.whl", served, app.server.url),
                gpus=tuple(manifest.GpuSupport(*row) for row in pack_apps.GPUS[13]),
                cuda=13,
            )
        }
        app.set(gpu_pack_install=install)
        found = manifest.read(app.contents)._replace(c_api_users=(ROW,))
        files = {manifest.NAME: found.dumps().encode(), PLACE: library("app")}
        write(app.contents, files | {"speech/__init__.py": SPEECH.encode()})
        return app

    return offer


def test_its_import_chooses_the_pack_and_gets_the_library_there(offer):
    assert offer(with_library=True).run("import speech").stdout == "pack\npack\n"


def test_without_a_pack_it_gets_the_apps_library(offer):
    assert offer(with_library=True, install="manual").run("import speech").stdout == "app\napp\n"


def test_pack_that_lacks_the_library_leaves_it_the_apps(offer):
    result = offer(with_library=False).run(f"{pack_apps.WHERE}; import speech")
    assert result.stdout == "cuda13\napp\napp\n"
