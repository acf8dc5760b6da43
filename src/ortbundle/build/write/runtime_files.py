"""The source files of ortbundle that ship with a real Python."""

from pathlib import Path

import ortbundle


def list_runtime_sources(*, with_packs: bool) -> dict[str, Path]:
    """Return the code that runs in the app, by its paths from `site-packages`."""
    package = Path(ortbundle.__file__).parent
    shipped = [*package.glob("runtime/*.py"), *package.glob("_app/**/*.py")]
    unwanted = set() if with_packs else {package / "_app/packs", package / "_app/common/download"}
    sources = [package / "__init__.py", *(p for p in shipped if unwanted.isdisjoint(p.parents))]
    return {path.relative_to(package.parent).as_posix(): path for path in sorted(sources)}
