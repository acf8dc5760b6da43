"""Start an app that has GPU packs. The driver and the user are not asked anything yet."""

import sys

from ortbundle._app import startup
from ortbundle._app.boot import libraries
from ortbundle._app.common.manifest import DOCTOR, PROBE, ManifestError
from ortbundle._app.common.pack import FLAG
from ortbundle._app.packs import child
from ortbundle._app.packs.manager import Packs


def start(root: str) -> None:
    """Set up the app whose contents folder is `root`, before the runtime's own hook or after it."""
    startup.start(root)
    run_requested_task(set_up(root))


def set_up(root: str) -> Packs | None:
    app = libraries.current
    try:
        libraries.packs = packs = Packs(app) if app and app.manifest.packs else None
    except ManifestError as error:
        startup.report_start_error(root, error)
        return None
    return packs


def run_requested_task(packs: Packs | None) -> None:
    """If the program's first argument is one of ours, do what it asks for and exit."""
    flag = "".join(sys.argv[1:2])
    if packs is None:
        if flag in (FLAG, child.FLAG, PROBE, DOCTOR):
            sys.exit(1)
    elif flag == FLAG:
        from ortbundle._app.packs import command

        sys.exit(command.run(packs, sys.argv[2:]))
    elif flag == child.FLAG and len(sys.argv) == 4:
        child.serve_task(packs, *sys.argv[2:])
    else:
        startup.run_doctor_or_probe(packs.app)
