import pytest

from support import folders


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """Tiny wheels to vendor from. Do not change them."""
    return folders.small_site(tmp_path_factory.mktemp("wheels"))


@pytest.fixture(scope="session")
def _program(site, tmp_path_factory):
    return folders.small_program(tmp_path_factory.mktemp("program"), site)


@pytest.fixture
def program(_program, tmp_path):
    """The folder of a C program, with ONNX Runtime's library and no provider."""
    return folders.linked_copy(_program, tmp_path / "app")
