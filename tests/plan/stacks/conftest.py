import os
import shutil

import pytest

from support import stand_ins
from support.environments import install_site


@pytest.fixture(scope="session")
def small_site(session_scratch):
    site = install_site(session_scratch / "small" / "site", ["onnxruntime-gpu==1.26.0"], "linux")
    stand_ins.miniature_cuda(site)
    return site


@pytest.fixture
def site(small_site, scratch):
    """The miniature's `site-packages`, whose files a test may replace."""
    return shutil.copytree(small_site, scratch / "site", copy_function=os.link)
