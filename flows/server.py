"""The Prefect server that runs use: the configured one, `relight up`'s, or one of their own."""

import importlib
import json
import os
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from relight.cluster.process_group import ProcessGroup
from relight.core.errors import RelightError
from relight.store.home import relight_home
from relight.store.locks import queue_for

START_SECONDS = 300
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
_EMBEDDED = {
    # No UI and no scheduler: it only records this run.
    "PREFECT_UI_ENABLED": "false",
    "PREFECT__SERVER_EPHEMERAL": "1",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
}


def announcement_file() -> Path:
    """Where `relight up` writes {"url": ...}, so that runs started by hand find its server."""
    return relight_home() / "server.json"


def announced_server() -> str | None:
    with suppress(OSError, ValueError, KeyError):
        url = str(json.loads(announcement_file().read_text())["url"])
        if is_healthy(url):
            return url
    return None


def bypass_proxy_on_loopback() -> None:
    """Prefect's client would send calls for a server of our own to `http_proxy`."""
    hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if hosts != "*" and "127.0.0.1" not in hosts.split(","):
        hosts = ",".join(filter(None, [hosts, "127.0.0.1"]))
        os.environ.update(no_proxy=hosts, NO_PROXY=hosts)


def is_healthy(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", timeout=5, trust_env=False).is_success
    except httpx.HTTPError:
        return False


@contextmanager
def start_server(
    *, port: int | None = None, full: bool = False, meanwhile: Sequence[str] = ()
) -> Iterator[str]:
    """Serve on loopback, from the database under RELIGHT_HOME. Yields the API's URL.

    `full` adds the UI, schedules and automations. The modules `meanwhile` are imported while the
    server starts.
    """
    bypass_proxy_on_loopback()
    with reserved_port(port or 0) as reserved, _serve(reserved, full, meanwhile) as url:
        yield url


@contextmanager
def _serve(port: int, full: bool, meanwhile: Sequence[str]) -> Iterator[str]:
    home = relight_home() / "prefect"
    url, log = f"http://127.0.0.1:{port}/api", home / "server.log"
    defaults = {
        # Prefect's default lets any web page that is open on this machine start runs.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url.removesuffix("/api"),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    env = NO_TELEMETRY | defaults | dict(os.environ) | ({} if full else _EMBEDDED)
    env |= {"PREFECT_HOME": str(home), "PREFECT_API_URL": url, "PREFECT__SERVER_FINAL": "1"}
    command = [sys.executable, "-P", "-m", "relight.core.startup", "uvicorn", "--factory"]
    command += ["prefect.server.api.server:create_app", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--log-level", "warning", "--lifespan", "on", "--timeout-graceful-shutdown", "1"]
    with ExitStack() as stack:
        with queue_for(home / "starting.lock"):  # Two servers must not both migrate the database.
            server = stack.enter_context(ProcessGroup(command, env=env, log=log, grace=5))
            for module in meanwhile:
                importlib.import_module(module)
            deadline = time.monotonic() + START_SECONDS
            while not (is_listening(port) and is_healthy(url)):
                if server.process.poll() is not None or time.monotonic() > deadline:
                    raise RelightError(f"Prefect's server did not start. Its log is {log}.")
                time.sleep(0.1)
        yield url


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def reserved_port(port: int = 0) -> Iterator[int]:
    """A port that a server can take, but that the kernel gives to no outgoing connection."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind(("127.0.0.1", port))
        except OSError as error:
            raise RelightError(f"Cannot serve on port {port}: {error.strerror}.") from None
        yield holder.getsockname()[1]
