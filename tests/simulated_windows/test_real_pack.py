"""A GPU pack of the real Windows wheels is installed and meets the simulated loader."""

import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from ortbundle.build.packs import plan_pack
from ortbundle.build.write import gpu_packs
from ortbundle.build.write.copying import copy_and_hash
from ortbundle.build.write.metadata import generate_metadata
from ortbundle.config.settings import Settings
from ortbundle.env.environment import Environment
from ortbundle.plan.model import Role
from ortbundle.plan.planner import make_plan
from support import pe
from support.server import Server
from support.simulated_windows.folders import AWKWARD, with_python
from support.simulated_windows.internals import module
from support.windows import lane
from support.windows.folders import CAPI, MODULE

RELEASES = [pytest.param("1.26", marks=pytest.mark.slow), "1.32"]
pytestmark = [pytest.mark.wheels, pytest.mark.parametrize("release", RELEASES)]


def hashed(files):
    return {file: copy_and_hash(file.source, None) for file in files}


@pytest.fixture
def server(scratch):
    (scratch / "served").mkdir()
    with Server(scratch / "served") as server:
        yield server


@pytest.fixture
def frozen(windows, real_site, release, server):
    """Lay the app out as a build would, as PyInstaller cannot. Return it and the pack's DLLs."""
    site, app = real_site(release, "windows"), windows.top / AWKWARD
    environment = replace(
        Environment.of([site]), dll_folders=(lane.msvc_runtime(lane.NEW_RUNTIME),)
    )
    settings = Settings(gpu_pack=True, gpu_pack_url=(server.url,), gpu_pack_install="manual")
    planned = plan_pack(environment, settings)
    pack, _, shipped = gpu_packs.describe(planned, hashed(planned.files + planned.package), None)
    for archive in filter(lambda archive: archive.urls, pack.archives):
        # Stored, as deflating them would take a minute.
        with zipfile.ZipFile(server.folder / archive.name, "w") as zip_file:
            for member in archive.members:
                zip_file.write(site / member.path, member.path)

    plan = make_plan(environment, settings, role=Role.APP_WITH_PACKS)
    files = (
        generate_metadata(plan, hashed(plan.files), (), (pack,), "demo")
        | shipped
        | {"base_library.zip": b""}
    )
    files |= {file.path: file.source.read_bytes() for file in plan.files}
    files[f"{CAPI}/{MODULE}"] = (site / CAPI / MODULE).read_bytes()
    for path, content in files.items():
        (app / "_internal" / path).parent.mkdir(parents=True, exist_ok=True)
        (app / "_internal" / path).write_bytes(content)
    with_python(app / "_internal", site)
    (app / "_internal/python.exe").rename(app / "app.exe")
    decoy = pe.dll(windows.top / "decoy.dll")
    for folder in (windows.system32, windows.on_path, windows.current):
        for file in planned.files + plan.files:
            shutil.copy(decoy, folder / file.name)
    shutil.copy(decoy, windows.system32 / "nvml.dll")
    return app, [file.name for file in planned.files]


def test_pack_installs_holds_closure_and_wins_over_decoys(windows, frozen):
    app, names = frozen
    process = windows.start(app / "app.exe")
    process.functions.gpus = [86]
    process.as_frozen(app / "_internal", "_app.packs.startup")
    process.loader.load(str(app / "_internal/python311.dll"))
    assert process.runtime.install_gpu_pack().installed

    # The import of the package is what chooses, and its Python module cannot run here.
    libraries = module("_app.boot.libraries").packs.choose()
    pack = Path(libraries.root)
    assert pack.is_relative_to(windows.local_app_data)
    process.import_extension(pack / CAPI / MODULE)
    assert libraries.load(), libraries.bad_files
    process.use_provider(pack / CAPI, names)
    assert {path.name for path in process.loaded if path.is_relative_to(pack)} == {MODULE, *names}
    others = [p for p in process.loaded if not (p.is_relative_to(pack) or p.is_relative_to(app))]
    assert others == [windows.system32 / "nvml.dll"]
    assert len(names) > 15 and not list(pack.rglob("msvcp*"))

    report = windows.verify(app)
    assert [each["level"] for each in report["packs"]] == ["closure"] == [report["level"]]
