import pytest

from ortbundle.catalog import ort


@pytest.mark.parametrize(
    ("version", "release"),
    [("1.23.2", (1, 23)), ("1.24rc1", (1, 24)), ("2", (2, 0)), ("", ()), ("9" * 5000, ())],
    ids=lambda value: str(value)[:10],
)
def test_release_is_the_major_and_minor_or_nothing(version, release):
    assert ort.parse_release(version) == release
