"""Complete what a bundle's manifest says of its product and its programs.

Only `ortbundle build` records them, and its first release did not.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from packaging.version import InvalidVersion, Version

from ortbundle._app.common import store
from ortbundle._app.common.manifest import Product, Program
from ortbundle.build.project.product import to_one_line
from ortbundle.build.project.project import FILE_NAME
from ortbundle.bundle.files import get_launcher_path
from ortbundle.bundle.model import Bundle
from ortbundle.diagnostics.findings import BadInput
from ortbundle.native.binary import try_read
from ortbundle.release.checks import CheckedApp

_STATE_THEM = (
    'state both under [project] in a pyproject.toml, as in name = "my-app" and version = "1.0", '
    "and run 'ortbundle build' or 'ortbundle vendor' again from there"
)
_WINDOWS_GUI = 2


def complete_product(bundle: Bundle) -> Product:
    manifest = bundle.manifest
    name, _, version = manifest.app.rpartition(" ")
    display_name = manifest.settings.get("display-name")
    defaults = Product(
        name,
        version,
        display_name=display_name if isinstance(display_name, str) else "",
        app_id=store.get_app_id(manifest),
    )
    texts = (own or default for own, default in zip(manifest.product, defaults, strict=True))
    product = Product(*map(to_one_line, texts))
    # An installer replaces an earlier one by these two, so a guess could remove another app.
    if not (product.name and product.version):
        raise BadInput(
            f"an installer needs the app's name and version, which {bundle.top} does not record; "
            f"{_STATE_THEM}"
        )
    if not re.fullmatch(FILE_NAME, product.name):
        raise BadInput(f"the project's name {product.name!r} cannot name a file; change it")
    try:
        version = str(Version(product.version))
    except InvalidVersion:
        problem = f"{product.version!r} is not a valid version"
        raise BadInput(f'{problem}; under [project], write one such as: version = "1.0"') from None
    return product._replace(version=version, display_name=product.display_name or product.name)


def list_programs(app: CheckedApp, user: str = "an installer to offer") -> tuple[Program, ...]:
    """`user` says what needs them, for the message that there are none."""
    top, suffix = app.bundle.top, ".exe" if app.system == "windows" else ""
    # A spec may move or delete a program after the manifest has been written.
    recorded = (p for p in app.bundle.manifest.programs if "/" not in p.name)
    programs = tuple(p for p in recorded if os.path.isfile(top / f"{p.name}{suffix}"))
    if not (programs := programs or tuple(_find_programs(app, suffix))):
        raise BadInput(
            f"{top} has no program at its top for {user}; name the app's programs "
            "under [project.scripts], and make the folder with 'ortbundle build'"
        )
    return programs


def _find_programs(app: CheckedApp, suffix: str) -> Iterator[Program]:
    bundle = app.bundle
    # The programs at the top of a vendored Python are Python's, and not the app's.
    if bundle.manifest.interpreter:
        return
    names = sorted(entry.path_in_app for entry in app.entries if entry.kind == "file")
    for path in (bundle.top / name for name in names if "/" not in name):
        binary = try_read(path) if path.name.endswith(suffix) else None
        if binary and binary.executable and binary.os == app.system and ".so" not in path.suffixes:
            yield Program(path.name.removesuffix(suffix), bool(suffix) and _is_windowed(path))


def find_start_file(bundle: Bundle, program: Program) -> Path:
    """Return the file that starts a Linux program. `vendor` may have given it a launcher."""
    path = bundle.top / program.name
    launcher = get_launcher_path(path)
    return launcher if bundle.manifest.launcher_path and launcher.is_file() else path


def _is_windowed(program: Path) -> bool:
    import pefile

    with pefile.PE(program, fast_load=True) as image:
        return bool(image.OPTIONAL_HEADER.Subsystem == _WINDOWS_GUI)
