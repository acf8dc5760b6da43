"""The installer against the faults of real networks."""

import base64
import itertools
import os
import socket
import time

import pytest

from ortbundle._app.common.download import network, remote, workers
from support import gpu_packs
from support.gpu_packs import CUDNN
from support.server import Answer, Cut, Server, each_transfer_once, first, make_authority

site = pytest.fixture(gpu_packs.site)
AS_SHIPPED = {"PAUSES": remote.PAUSES, "OUTAGE_SECONDS": remote.OUTAGE_SECONDS}
PORTAL = Answer(200, b"<html>Welcome to the hotel</html>")


def at(site, *bases):
    return gpu_packs.pack(gpu_packs.archive(site.server.folder / "cudnn.whl", CUDNN, *bases))


@pytest.mark.parametrize(("stall", "lengths"), [(False, True), (False, False), (True, True)])
def test_transfer_that_drops_or_stalls_goes_on_from_there(site, monkeypatch, stall, lengths):
    monkeypatch.setattr(network, "TIMEOUT", 0.5 if stall else 20)
    site.server.fault, site.server.lengths = each_transfer_once(Cut(stall=stall)), lengths
    site.install()
    assert len([request for request in site.server.requests if request.size > 100_000]) >= 4
    assert site.server.total <= 1.1 * site.size()


def test_tries_are_not_counted_while_each_brings_something(site):
    site.server.fault = first(20, Cut(0.1), larger_than=20_000)
    site.install()
    assert len(site.server.requests) > 40 and site.server.total <= 1.1 * site.size()


@pytest.mark.parametrize("lengths", [True, False])
def test_server_that_ignores_ranges_sends_each_archive_once(site, lengths):
    site.server.ranges, site.server.lengths = False, lengths
    site.install()
    assert site.server.total == site.size()


@pytest.mark.parametrize("lengths", [True, False])
@pytest.mark.parametrize("ranges_later", [True, False])
def test_early_end_with_status_200_is_not_taken_for_the_whole(site, lengths, ranges_later):
    def fault(request):
        site.server.ranges = ranges_later
        return Cut() if len(site.server.requests) == 1 else None

    site.server.ranges, site.server.lengths, site.server.fault = False, lengths, fault
    site.install(pack := gpu_packs.pack(site.cudnn))
    assert site.server.total / site.size(pack) == pytest.approx(
        1 if ranges_later else 1.5, abs=0.02
    )


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_redirect_is_followed_with_its_range_and_its_body_is_not_read(site, status):
    moved = Answer(status, itertools.repeat(bytes(1024)), [("Location", "../cudnn.whl")])
    site.server.fault = lambda request: moved if request.path.startswith("old/") else None
    site.install(pack := at(site, f"{site.server.url}/old"))
    assert site.server.sent["cudnn.whl"] <= site.size(pack) + 2
    assert all("Range" in request.headers for request in site.server.requests)


@pytest.mark.parametrize(
    ("answer", "requests", "cause"),
    [
        (Answer(403), 1, "403 Forbidden"),
        (Answer(404), 1, "404 Not Found"),
        (Answer(429), 5, "429 Too Many Requests"),
        (Answer(503), 5, "503 Service Unavailable"),
        (Cut(0), 5, "ended early"),
        (Answer(302, headers=[("Location", "/cudnn.whl")]), 11, "redirects without end"),
        (Answer(302, headers=[("Location", "gopher://127.0.0.1/")]), 1, "cannot be used"),
        (Answer(206, b"PK", [("Content-Range", "bytes 7-8/99")]), 1, "wrong part"),
    ],
)
def test_refusal_is_tried_again_only_where_that_can_help(site, answer, requests, cause):
    site.server.fault = lambda request: answer
    problem = site.problem(gpu_packs.pack(site.cudnn))
    assert problem.code == "download-failed" and len(site.server.requests) == requests
    assert cause in problem.message and "127.0.0.1" in problem.message
    assert site.cudnn.urls[0] in problem.fix


@pytest.mark.parametrize("lengths", [True, False])
def test_ranges_that_do_not_state_the_whole_size_are_accepted(site, lengths):
    pack = gpu_packs.pack(site.serve("x.whl", CUDNN, unwanted={"z": gpu_packs.noise(10**6)}))
    site.server.totals, site.server.lengths = False, lengths
    site.install(pack)
    assert any(700_000 < request.size < 900_000 for request in site.server.requests) == lengths


@pytest.fixture
def waited(site, monkeypatch):
    """The installer's pauses are as shipped, but only move its clock. Returns the seconds."""
    pauses, monotonic = [], time.monotonic
    for name, value in AS_SHIPPED.items():
        monkeypatch.setattr(remote, name, value)
    monkeypatch.setattr(workers.StopSignal, "wait", lambda _, seconds: pauses.append(seconds))
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + sum(pauses))
    return lambda: sum(pauses)


def test_download_outlasts_an_outage_of_a_minute(site, waited):
    cut = first(1, Cut(), larger_than=20_000)
    site.server.fault = lambda r: (
        Cut(0) if site.server.total > 100_000 and waited() < 60 else cut(r)
    )
    site.install(pack := gpu_packs.pack(site.cudnn))
    assert waited() >= 60 and site.server.total <= 1.02 * site.size(pack)


def test_outage_between_two_archives_is_outlasted_too(site, waited, monkeypatch):
    monkeypatch.setattr(workers, "THREADS", 1)
    site.server.fault = lambda r: Cut(0) if r.path == "cublas.whl" and waited() < 60 else None
    site.install()
    assert waited() >= 60


@pytest.mark.parametrize(("delivered", "least", "most"), [(100_000, 80, 100), (0, 5, 10)])
def test_host_that_stays_away_is_given_up_and_soon_if_it_never_delivered(
    site, waited, delivered, least, most
):
    cut = first(1, Cut(), larger_than=20_000)
    site.server.fault = lambda request: Cut(0) if site.server.total >= delivered else cut(request)
    assert site.problem(gpu_packs.pack(site.cudnn)).code == "download-failed"
    assert least < waited() < most


def test_busy_server_is_left_alone_for_as_long_as_it_asks(site):
    site.server.fault = first(1, Answer(429, headers=[("Retry-After", "1")]))
    started = time.monotonic()
    site.install()
    assert time.monotonic() - started >= 1


@pytest.mark.parametrize("answer", [Answer(404), Answer(500), PORTAL])
def test_next_address_is_tried(site, answer):
    site.server.fault = lambda request: answer if request.path.startswith("bad/") else None
    site.install(at(site, f"{site.server.url}/bad", site.server.url))
    assert site.server.requests[0].path == "bad/cudnn.whl"


def test_no_network_names_the_file_to_bring(site):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        problem = site.problem(pack := at(site, f"http://127.0.0.1:{deaf.getsockname()[1]}"))
    assert problem.code == "download-failed" and "refused" in problem.message
    assert pack.archives[0].urls[0] in problem.fix and "--ortbundle-gpu install" in problem.fix


def test_sign_in_page_is_blamed_on_the_network_and_costs_nothing_that_was_fetched(site):
    pack, cut = gpu_packs.pack(site.cudnn), [Cut()]
    site.server.fault = lambda r: (cut.pop() if r.size > 20_000 else None) if cut else PORTAL
    # The page comes in the middle of a download, and then at the start of one.
    for _ in range(2):
        problem = site.problem(pack)
        assert problem.code == "download-wrong" and "sign-in page" in problem.fix
    site.server.fault = lambda request: None
    site.install(pack)
    assert site.server.total <= 1.02 * site.size(pack)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return make_authority(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def secure(site, authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", authority[0])
    with Server(site.server.folder, tls=authority[1]) as server:
        yield server


def test_cut_transfer_goes_on_over_tls(site, secure):
    secure.fault = each_transfer_once(Cut())
    site.install(pack := at(site, secure.url))
    assert secure.total <= 1.1 * site.size(pack)


def test_certificate_of_an_unknown_authority_is_refused(site, secure, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setenv("PYTHONHTTPSVERIFY", "0")
    assert "does not trust its certificate" in site.problem(at(site, secure.url)).message
    assert secure.requests == []


def test_certificate_for_another_name_is_refused(site, secure):
    problem = site.problem(at(site, secure.url.replace("127.0.0.1", "localhost")))
    assert "does not trust its certificate" in problem.message and secure.requests == []


def test_trust_store_is_found_where_the_build_machines_path_is_absent(site, secure, monkeypatch):
    # The system's own bundle cannot be given our authority, so the list of its places is.
    monkeypatch.setattr("truststore._openssl._CA_FILE_CANDIDATES", [os.environ["SSL_CERT_FILE"]])
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(variable, str(site.place / "absent"))
    site.install(at(site, secure.url))


def test_redirect_does_not_leave_tls(site, secure):
    secure.fault = lambda request: Answer(302, headers=[("Location", site.cudnn.urls[0])])
    assert "not secure" in site.problem(at(site, secure.url)).message
    assert site.server.requests == []


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_proxy_of_the_system_is_used_with_its_password(site, secure, monkeypatch, scheme):
    origin = secure if scheme == "https" else site.server
    with Server(site.server.folder) as proxy:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv(f"{scheme}_proxy", proxy.url.replace("//", "//me:secret@"))
        site.install(at(site, origin.url))
    sent = {request.headers["Proxy-Authorization"] for request in proxy.requests}
    assert sent == {f"Basic {base64.b64encode(b'me:secret').decode()}"}
    assert len(origin.requests) == (len(proxy.requests) if scheme == "https" else 0)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_dead_proxy_is_named_in_place_of_the_host(site, secure, monkeypatch, scheme):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv(f"{scheme}_proxy", f"me:top/secret@{address}")
        problem = site.problem(at(site, secure.url if scheme == "https" else site.server.url))
    assert f"downloaded: the proxy {address} cannot be reached" in problem.message
    assert "proxy settings" in problem.fix and "secret" not in repr(problem)


def test_proxy_that_wants_a_password_is_named(site, monkeypatch):
    with Server(site.server.folder) as proxy:
        proxy.fault = lambda request: Answer(407)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", proxy.url)
        assert f"the proxy {proxy.url.removeprefix('http://')} refused" in site.problem().message


def test_password_of_a_malformed_proxy_stays_out_of_the_message(site, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", "http:/me:secret@127.0.0.1")
    problem = site.problem()
    assert "proxy" in problem.message and "secret" not in repr(problem)
