from ctypes.util import find_library

import pytest

from support.environments import from_conda_forge
from support.prerequisites import unavailable
from support.providers import SOFTWARE


@pytest.fixture(scope="module")
def lavapipe(module_scratch):
    """The variables for Mesa's Vulkan driver that runs on the CPU. Debian 12's is too old."""
    # `verify` keeps only the system's folders on the search path, so conda's loader would not do.
    if not find_library("vulkan"):
        unavailable("Vulkan's loader is not installed; Debian has it in libvulkan1")
    prefix = from_conda_forge(module_scratch / "mesa", "mesa-lavapipe")
    (description,) = map(str, prefix.rglob("lvp_icd*.json"))
    return {**SOFTWARE, "VK_ICD_FILENAMES": description, "VK_DRIVER_FILES": description}
