"""A web server for a folder, on loopback, with the faults of real networks. It is a proxy too."""

import contextlib
import math
import re
import select
import socket
import ssl
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from support.prerequisites import tool
from support.process import run

_BLOCK = 1 << 16


class Request(NamedTuple):
    #: With no slash in front. For a tunnel, its host and port.
    path: str
    headers: dict
    #: How many bytes a sound server would send.
    size: int = 0


class Answer(NamedTuple):
    """A fault: this in place of the file. The body is bytes, or an iterable of them."""

    status: int
    body: object = b""
    headers: tuple = ()


class Cut(NamedTuple):
    """A fault: the connection ends, or goes silent, after a part of the body."""

    fraction: float = 0.5
    stall: bool = False


def first(count, fault, larger_than=-1):
    """For `Server.fault`: spoil the first `count` requests for each file."""
    seen = Counter()

    def choose(request):
        if request.size <= larger_than:
            return None
        seen[request.path] += 1
        return fault if seen[request.path] <= count else None

    return choose


def each_transfer_once(fault, larger_than=20_000):
    """For `Server.fault`: spoil each request, but not the one that asks for its rest."""
    seen = set()

    def choose(request):
        key = request.path, request.headers.get("Range", "").partition("-")[2]
        if request.size <= larger_than or key in seen:
            return None
        seen.add(key)
        return fault

    return choose


def make_authority(folder):
    """A company's certificate authority, and the context of a server that it vouches for."""
    new = (tool("openssl"), "req", "-x509", "-nodes", "-newkey", "ec")
    new += ("-pkeyopt", "ec_paramgen_curve:P-256")
    usage = ("-addext", "keyUsage=critical,keyCertSign")
    run(*new, *usage, "-subj", "/CN=Company", "-keyout", "ca.key", "-out", "ca.pem", cwd=folder)
    signed = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    # Python 3.13 and later refuse a server's certificate that claims to be an authority's.
    signed += ("-addext", "basicConstraints=CA:FALSE")
    run(*new, *signed, "-subj", "/CN=server", "-keyout", "key", "-out", "pem", cwd=folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "pem", folder / "key")
    return str(folder / "ca.pem"), context


class Server:
    """`with Server(folder) as server` serves at `server.url`. `tls` is an `ssl.SSLContext`."""

    def __init__(self, folder, tls=None):
        self.folder, self._tls = Path(folder), tls
        self.requests = []
        #: The bytes of bodies, by path.
        self.sent = Counter()
        #: Whether it heeds `Range`, and whether it states `Content-Length`.
        self.ranges = self.lengths = True
        #: Whether `Content-Range` has the size of the whole file, and not a `*`.
        self.totals = True
        #: Bytes a second, for each connection.
        self.rate = None
        #: Nothing is sent while `total` is at least this.
        self.pause_at = math.inf
        #: Given each `Request`, it returns an `Answer`, a `Cut` or None.
        self.fault = lambda request: None
        self._closing, self._lock = threading.Event(), threading.Lock()

    @property
    def total(self):
        return sum(list(self.sent.values()))

    def forget(self):
        self.requests.clear()
        self.sent.clear()

    def __enter__(self):
        self._server = _Listener(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        scheme = "https" if self._tls else "http"
        self.url = f"{scheme}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 64

    def finish_request(self, request, address):
        # Clients are killed, and refuse certificates.
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            # What lies in this buffer counts as sent, and a real server's would not have been.
            request.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * _BLOCK)
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls := self.owner._tls:
                request = stack.enter_context(tls.wrap_socket(request, server_side=True))
            super().finish_request(request, address)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        owner, name = self.server.owner, unquote(urlsplit(self.path).path).lstrip("/")
        path = owner.folder / name
        found = ".." not in name.split("/") and path.is_file()
        size = path.stat().st_size if found else 0
        start, end, status, headers = 0, size, 200, []
        if (asked := self.headers["Range"]) and owner.ranges:
            # Some large hosts refuse suffix ranges in this way.
            status = 501
            if match := re.fullmatch(r"bytes=(\d+)-(\d*)", asked):
                start, end = int(match[1]), min(int(match[2] or size) + 1, size)
                status = 206 if start < end else 416
                total = size if owner.totals else "*"
                headers = [("Content-Range", f"bytes {start}-{end - 1}/{total}")]
        with owner._lock:
            owner.requests.append(request := Request(name, dict(self.headers), end - start))
            fault = owner.fault(request)
        if not isinstance(fault, Answer) and (not found or status > 206):
            fault = Answer(status if found else 404)
        if isinstance(fault, Answer):
            whole = isinstance(fault.body, bytes)
            self._begin(fault.status, fault.headers, len(fault.body) if whole else None)
            return self._send(name, [fault.body] if whole else fault.body)
        self._begin(status, headers, end - start)
        if fault:
            end = start + int((end - start) * fault.fraction)
        with path.open("rb") as file:
            file.seek(start)
            # A block counts as sent even if the client has just died, so slow ones are small.
            step = _BLOCK // 8 if owner.rate else _BLOCK
            self._send(name, (file.read(min(step, end - at)) for at in range(start, end, step)))
        return fault and fault.stall and owner._closing.wait()

    def _begin(self, status, headers, length):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        if length is not None and self.server.owner.lengths:
            self.send_header("Content-Length", length)
        self.end_headers()

    def _send(self, name, blocks):
        owner = self.server.owner
        for block in blocks:
            while owner.total >= owner.pause_at and not owner._closing.is_set():
                time.sleep(0.002)
            with owner._lock:
                owner.sent[name] += len(block)
            self.wfile.write(block)
            if owner.rate:
                time.sleep(len(block) / owner.rate)

    def do_CONNECT(self):
        """Tunnel to a port of this machine, whatever host is named."""
        self.server.owner.requests.append(Request(self.path, dict(self.headers)))
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self._begin(200, (), None)
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(_BLOCK):
                other[ready].sendall(data)
