"""Build portable apps, and compare their folders."""

import os

from ortbundle.native.binary.fingerprint import sha256_of
from support.process import ortbundle

#: The smallest real dependency that a build accepts. It needs `--no-cuda`.
CPU_RUNTIME = "onnxruntime==1.26.0"


def build(folder, *arguments, **options):
    """Build in `folder`, from an environment that has no ONNX Runtime."""
    return ortbundle("build", "--portable", *arguments, cwd=folder, timeout=1500, **options)


def read_tree(top):
    """Return the hash and the mode of each file, and the text of each link, by their paths."""
    paths = (path for path in top.rglob("*") if path.is_symlink() or path.is_file())
    return {
        path.relative_to(top).as_posix(): (
            os.readlink(path) if path.is_symlink() else (sha256_of(path), path.stat().st_mode)
        )
        for path in paths
    }


def find_site(app):
    return next((app / "_internal").glob("[Ll]ib/**/site-packages"))
