"""Has pip changed a vendored Python folder since its libraries were chosen?"""

import os
import posixpath
import re

from ortbundle.runtime.manifest import Manifest
from ortbundle.runtime.stored import names_in

# The nvidia wheels with libraries to vendor. Others, such as compilers and headers, change nothing.
_COMPONENTS = (
    "cublas|cuda_cupti|cuda_nvrtc|cuda_runtime|cudnn|cufft|cufile|curand|cusolver|cusparse"
    "|cusparselt|nvjitlink"
)
# What is ONNX Runtime, or brings CUDA libraries that may be newer than the vendored ones.
_WATCHED = re.compile(
    r"((onnxruntime|ort_nightly)(?!_genai|_extensions|_tools)\w*-"
    rf"|nvidia_({_COMPONENTS})(_cu\d+)?-|tensorrt\w*_libs-|torch-.*\+cu).*\.dist-info",
    re.IGNORECASE,
)


def watched(site: str | os.PathLike[str]) -> set[str]:
    """Return the `.dist-info` folders in `site` whose coming or going makes a plan stale."""
    return set(filter(_WATCHED.fullmatch, names_in(site)))


def changes(root: str, manifest: Manifest) -> list[str]:
    """Return a line for each package that has come or gone."""
    gone = [path for path in manifest.packages if not os.path.isdir(os.path.join(root, path))]
    new = [
        name
        for site in set(map(posixpath.dirname, manifest.packages))
        for name in watched(os.path.join(root, site))
        if posixpath.join(site, name) not in manifest.packages
    ]
    return [
        f"{posixpath.basename(path).removesuffix('.dist-info')} is {state}"
        for state, paths in (("gone", gone), ("new", new))
        for path in sorted(paths)
    ]
