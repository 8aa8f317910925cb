"""A real S3 server on loopback, behind a proxy that fails on purpose."""

import http.client
import os
import shutil
import socket
import subprocess
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import fsspec
import httpx
import pytest
from tenacity import Retrying, stop_after_delay, wait_fixed

KEY, SECRET = "testing", "testing-secret"
CODES = {403: "AccessDenied", 500: "InternalError", 501: "NotImplemented", 429: "SlowDown"}


class Proxy(ThreadingHTTPServer):
    """Passes requests on to a port, but for those that `fail` or `intercept` picks."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.url = port, f"http://127.0.0.1:{self.server_port}"
        self.failures = 0
        self.heal()

    def intercept(self, decide):
        """`decide(method, path, headers)` may block. It returns a status, "drop", or None."""
        self.decide = decide

    def fail(self, status=503, times=None, when=lambda method, path: True):
        last = None if times is None else self.failures + times

        def decide(method, path, _headers):
            return status if when(method, path) and (last is None or self.failures < last) else None

        self.intercept(decide)

    def heal(self):
        self.intercept(lambda *_: None)

    def handle_error(self, request, client_address):
        """Clients that are killed or time out are what these tests are for."""


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if status := self.server.decide(self.command, self.path, self.headers):
            self.server.failures += 1
            if status == "drop":
                self.close_connection = True
                return
            code = CODES.get(status, "ServiceUnavailable")
            text = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
            self.answer(status, [("Content-Length", str(len(text)))], text)
            return
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        response = upstream.getresponse()
        content = response.read()
        headers = [each for each in response.getheaders() if each[0] != "Transfer-Encoding"]
        if response.chunked:
            headers.append(("Content-Length", str(len(content))))
        upstream.close()
        self.answer(response.status, headers, content)

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@dataclass
class Bucket:
    url: str
    options: dict
    """Storage options that go through the proxy, as the AWS_ variables do."""
    fs: Any
    """Goes straight to the server."""
    proxy: Proxy


@contextmanager
def proxy_to(port):
    with Proxy(port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("needs MinIO: install conda-forge's minio-server")
    with minio_in(tmp_path_factory.mktemp("minio")) as port:
        yield port


@contextmanager
def minio_in(home):
    """The port of a MinIO server, which looks for no update and calls no one."""
    minio = shutil.which("minio")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "CI_CD": "on"}
    settings |= dict.fromkeys(("UPDATE", "BROWSER", "CALLHOME_ENABLE"), "off")
    server = subprocess.Popen(
        [minio, "server", "--quiet", "--address", f"127.0.0.1:{port}", home / "data"],
        env={"HOME": str(home), "PATH": os.defpath}
        | {f"MINIO_{name}": value for name, value in settings.items()},
        stdout=subprocess.DEVNULL,
    )
    try:
        for attempt in Retrying(stop=stop_after_delay(120), wait=wait_fixed(0.1), reraise=True):
            with attempt:
                health = f"http://127.0.0.1:{port}/minio/health/cluster"
                httpx.get(health, trust_env=False).raise_for_status()
        yield port
    finally:
        server.kill()
        server.wait()


@contextmanager
def bucket_on(port):
    """A new bucket, and the variables that lead a process to it through its proxy."""
    login = {"key": KEY, "secret": SECRET}
    fs = fsspec.filesystem(
        "s3", endpoint_url=f"http://127.0.0.1:{port}", use_listings_cache=False, **login
    )
    fs.mkdir(name := f"bucket-{uuid.uuid4().hex[:12]}")
    with proxy_to(port) as proxy:
        variables = {
            "AWS_ENDPOINT_URL": proxy.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "NO_PROXY": "127.0.0.1",
        }
        yield Bucket(f"s3://{name}", {"endpoint_url": proxy.url, **login}, fs, proxy), variables


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A new bucket, which every process finds through its environment."""
    with bucket_on(s3_server) as (bucket, variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        bucket.fs.clear_instance_cache()
        yield bucket
    bucket.fs.clear_instance_cache()
