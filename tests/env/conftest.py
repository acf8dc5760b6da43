import pytest

from support.resolving import App


@pytest.fixture
def app(tmp_path, monkeypatch):
    return App(tmp_path, monkeypatch)
