"""A newer ortbundle makes the same GPU pack of the same wheels, so installed packs stay in use."""

import pytest

from ortbundle.build.packs import plan_pack
from ortbundle.build.write import gpu_packs
from ortbundle.build.write.copying import copy_and_hash
from ortbundle.config.settings import Settings
from ortbundle.env.environment import Environment
from support.released import inputs

#: The id that commit 404309d gives the pack of `inputs.site`. It is a hash of all the pack's files,
#: so it changes with any byte of the pack's manifest, such as a new field or a reworded reason.
RELEASED_ID = "cuda12-5b4fc84b17d21544"


@pytest.mark.parametrize(
    "settings",
    [Settings(), Settings(app="demo 2.0", app_id="org.example.demo", telemetry=True)],
    ids=["defaults", "settings of the app"],
)
def test_pack_has_the_id_that_the_released_version_gave_it(settings, tmp_path):
    plan = plan_pack(Environment.of([inputs.site(tmp_path)]), settings)
    hashes = {file: copy_and_hash(file.source, None) for file in (*plan.files, *plan.package)}
    assert gpu_packs.describe(plan, hashes, None).pack.id == RELEASED_ID


@pytest.mark.parametrize(
    ("project", "output", "folder"),
    [("my-demo", "viewer-1.2.exe", "viewer-ca260a58"), ("", "main", "main-c98712e4")],
)
def test_packs_are_looked_for_where_the_released_version_put_them(project, output, folder):
    assert gpu_packs.name_data_folder(Settings(project=project), output) == folder
