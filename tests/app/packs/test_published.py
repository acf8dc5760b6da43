"""Which addresses of wheels may go into an app, and what a message shows of them."""

from types import SimpleNamespace

import pytest
from uv import find_uv_bin

from ortbundle.env import installer, published
from ortbundle.env.environment import Environment
from support import gpu_packs, stand_ins
from support.server import Answer, Server

WHEEL = "demo-1.0-py3-none-any.whl"
FILES = {"demo/lib.so": b"code", "demo-1.0.dist-info/RECORD": b"demo/lib.so,,4\n"}


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    """The lock file has a mirror's address. Another server stands for the public index."""
    (library := tmp_path / "site/demo/lib.so").parent.mkdir(parents=True)
    library.write_bytes(b"code")
    stand_ins.record(tmp_path / "site", "demo", "1.0", [library])
    environment = Environment.of([tmp_path / "site"])
    wheel = environment.sources.wheel("demo")
    for name, value in {"UV": find_uv_bin(), "UV_NO_INDEX": "1", "no_proxy": "*"}.items():
        monkeypatch.setenv(name, value)

    def look_up(*hosts):
        found = published.Published([wheel], environment, tmp_path, hosts)
        return [url for a in found.archives[wheel] for url in a.urls], found.causes[wheel]

    with Server(tmp_path / "mirror") as mirror, Server(tmp_path / "public") as public:
        monkeypatch.setattr(published, "PUBLIC_INDEX", f"{public.url}/simple/")
        gpu_packs.archive(mirror.folder / "TOKEN" / WHEEL, FILES)
        gpu_packs.archive(public.folder / "files" / WHEEL, FILES)
        page = Answer(200, f'<a href="../../files/{WHEEL}#sha256=00">{WHEEL}</a>'.encode())
        public.fault = lambda request: page if request.path == "simple/demo/" else None
        (tmp_path / "uv.lock").write_text(f'url = "{mirror.url}/TOKEN/{WHEEL}"')
        yield SimpleNamespace(mirror=mirror, public=public, look_up=look_up)


def test_wheel_of_a_mirror_gets_the_address_of_the_public_index(indexes):
    urls, _ = indexes.look_up()
    assert urls == [f"{indexes.public.url}/files/{WHEEL}"] and indexes.mirror.requests == []


def test_wheel_that_only_a_mirror_has_gets_no_address_and_the_way_to_allow_it(indexes):
    indexes.public.fault = lambda request: Answer(404)
    urls, cause = indexes.look_up()
    assert urls == [] and "--gpu-pack-wheel-host 127.0.0.1" in cause and "TOKEN" not in cause


def test_address_of_a_host_that_the_author_names_is_recorded(indexes):
    urls, _ = indexes.look_up("127.0.0.1")
    assert urls == [f"{indexes.mirror.url}/TOKEN/{WHEEL}"] and indexes.public.requests == []


def test_address_that_fails_is_named_without_its_folders(indexes):
    indexes.mirror.fault = lambda request: Answer(403)
    _, cause = indexes.look_up("127.0.0.1")
    assert WHEEL in cause and "403" in cause and "TOKEN" not in cause


def test_installers_error_shows_no_token_of_the_index(indexes, tmp_path, monkeypatch):
    indexes.mirror.fault = lambda request: Answer(400)
    monkeypatch.delenv("UV_NO_INDEX")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{indexes.mirror.url}/TOKEN/simple?key=TOKEN")
    with pytest.raises(installer.InstallerFailed) as caught:
        installer.resolve_urls(["demo==1.0"], Environment.of([tmp_path / "site"]), tmp_path)
    assert indexes.mirror.url in str(caught.value) and "TOKEN" not in str(caught.value)
