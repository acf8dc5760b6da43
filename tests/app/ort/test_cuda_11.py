"""With no driver, 1.17 would raise and 1.18 would crash."""

import pytest

from support import real
from support.fallback import assert_old_release_falls_back

pytestmark = [
    *real.MARKS,
    pytest.mark.slow,
    pytest.mark.skipif(real.has_gpu(), reason="needs a machine with no GPU"),
]


@pytest.mark.parametrize("release", ["1.17", "1.18"])
def test_app_runs_on_the_cpu_and_says_why_once(session_scratch, scratch, release):
    assert_old_release_falls_back(release, session_scratch, scratch)
