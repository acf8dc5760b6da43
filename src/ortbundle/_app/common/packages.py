"""Detect that pip has changed a vendored Python folder since its libraries were chosen."""

import os
import posixpath
import re

from ortbundle._app.common.manifest import Manifest
from ortbundle._app.common.stored import list_folder

# The nvidia wheels with libraries to vendor. Others, such as compilers and headers, change nothing.
_COMPONENTS = (
    "cublas|cuda_cupti|cuda_nvrtc|cuda_runtime|cudnn|cufft|cufile|curand|cusolver|cusparse"
    "|cusparselt|nvjitlink"
)
# ONNX Runtime itself, and packages whose CUDA libraries may be newer than the vendored ones.
_WATCHED = re.compile(
    r"((onnxruntime|ort_nightly)(?!_genai|_extensions|_tools)\w*-"
    rf"|nvidia_({_COMPONENTS})(_cu\d+)?-|tensorrt\w*_libs-|torch-.*\+cu).*\.dist-info",
    re.IGNORECASE,
)


def list_watched(site: str | os.PathLike[str]) -> set[str]:
    """Return the `.dist-info` folders in `site` whose coming or going makes a plan stale."""
    return set(filter(_WATCHED.fullmatch, list_folder(site)))


def list_changes(root: str, manifest: Manifest) -> list[str]:
    """Return a line for each package that has come or gone."""
    gone = [path for path in manifest.packages if not os.path.isdir(os.path.join(root, path))]
    new = [
        name
        for site in set(map(posixpath.dirname, manifest.packages))
        for name in list_watched(os.path.join(root, site))
        if posixpath.join(site, name) not in manifest.packages
    ]
    return [
        f"{posixpath.basename(path).removesuffix('.dist-info')} is {state}"
        for state, paths in (("gone", gone), ("new", new))
        for path in sorted(paths)
    ]
