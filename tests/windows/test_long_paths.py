import pytest

from ortbundle._app.common import host

DEEP = "d" * 250


@pytest.mark.parametrize(
    ("path", "spelled"),
    [
        (r"C:\app\a.dll", r"C:\app\a.dll"),
        (rf"C:\{DEEP}/bin\..\a.dll", rf"\\?\C:\{DEEP}\a.dll"),
        (rf"\\server\share\{DEEP}", rf"\\?\UNC\server\share\{DEEP}"),
        (rf"\\?\C:\{DEEP}", rf"\\?\C:\{DEEP}"),
    ],
    ids=["short", "drive", "share", "already"],
)
def test_only_a_long_path_gets_the_prefix_that_lifts_the_limit(monkeypatch, path, spelled):
    monkeypatch.setattr(host, "OS", "windows")
    assert host.lift_path_limit(path) == spelled
