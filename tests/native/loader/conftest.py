import pytest


@pytest.fixture(autouse=True)
def _no_library_path(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
