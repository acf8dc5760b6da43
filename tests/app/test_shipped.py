"""What a vendored Python folder gets of the app's code."""

import io
import zipfile

from ortbundle.build.write import startup_files


def test_vendored_folder_ships_neither_the_packs_nor_the_downloader():
    with zipfile.ZipFile(io.BytesIO(startup_files._zip_runtime(0, (0, 0)))) as archive:
        names = archive.namelist()
    assert {"ortbundle/_app/startup.py", "ortbundle/runtime/folder.py"} < set(names)
    assert [name for name in names if "/packs/" in name or "/download/" in name] == []
