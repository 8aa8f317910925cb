"""The Prefect server that runs use: the configured one, `relight up`'s, or one of their own."""

import base64
import json
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import httpx
import psutil

from relight.cluster.processes.group import ProcessGroup
from relight.core.errors import RelightError
from relight.store.folder import Folder, explain_write_errors
from relight.store.home import relight_home
from relight.store.locks import queue_for
from relight.supervisor.server.passwords import make_home

START_SECONDS = 300
ANNOUNCEMENT = "server.json"
LOOPBACK_NAMES = ("127.0.0.1", "localhost")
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
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",  # It would import every plug-in.
}


@contextmanager
def announced(url: str) -> Iterator[None]:
    """Let the commands that share RELIGHT_HOME find this process's server."""
    home = Folder(relight_home())
    home.write(ANNOUNCEMENT, json.dumps({"url": url, "pid": os.getpid()}))
    try:
        yield
    finally:
        home.remove(ANNOUNCEMENT)


def announced_server() -> str | None:
    """The URL of a running `relight up`'s server."""
    note = relight_home() / ANNOUNCEMENT
    with suppress(OSError, ValueError, KeyError, psutil.Error):
        said = json.loads(note.read_text())
        # Once its writer is gone, anybody may have taken the port, and would be sent the password.
        writer_lives = psutil.Process(said["pid"]).uids().effective == note.stat().st_uid
        if writer_lives and is_healthy(said["url"]):
            return str(said["url"])
    return None


def loopback_port(url: str | None) -> int | None:
    """The port, if a server that Relight starts could have this URL."""
    with suppress(ValueError):
        parts = urlsplit(url or "")
        if parts.scheme == "http" and parts.hostname in LOOPBACK_NAMES:
            return parts.port
    return None


def bypass_proxy_on_loopback() -> None:
    """Prefect's client would send calls for a server of our own to `http_proxy`."""
    hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if hosts != "*" and "127.0.0.1" not in hosts.split(","):
        hosts = ",".join(filter(None, [hosts, "127.0.0.1"]))
        os.environ.update(no_proxy=hosts, NO_PROXY=hosts)


def accepts(url: str, password: str) -> bool:
    headers = {"Authorization": f"Basic {base64.b64encode(password.encode()).decode()}"}
    try:
        return httpx.get(f"{url}/hello", headers=headers, timeout=60, trust_env=False).is_success
    except httpx.HTTPError:
        return False


def is_healthy(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", timeout=5, trust_env=False).is_success
    except httpx.HTTPError:
        return False


@contextmanager
def start_server(
    *,
    password: str | None = None,
    port: int | None = None,
    full: bool = False,
    meanwhile: Callable[[str], object] = lambda url: None,
) -> Iterator[str]:
    """Serve on loopback, from the database under RELIGHT_HOME. Yields the API's URL.

    `full` adds the UI, schedules and automations. `meanwhile` gets the URL while the server starts.
    """
    bypass_proxy_on_loopback()
    with reserved_port(port or 0) as reserved, _serve(reserved, password, full, meanwhile) as url:
        yield url


@contextmanager
def _serve(
    port: int, password: str | None, full: bool, meanwhile: Callable[[str], object]
) -> Iterator[str]:
    make_home()
    home = relight_home() / "prefect"
    with explain_write_errors(str(home)):
        home.mkdir(0o700, exist_ok=True)
        home.chmod(0o700)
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
    if password:
        env |= dict.fromkeys(
            ["PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING"], password
        )
    command = [sys.executable, "-P", "-m", "relight.core.startup", "uvicorn", "--factory"]
    command += [
        "relight.supervisor.server.app:create_app",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    command += ["--log-level", "warning", "--lifespan", "on", "--timeout-graceful-shutdown", "1"]
    with ExitStack() as stack:
        with queue_for(home / "starting.lock"):  # Two servers must not both migrate the database.
            server = ProcessGroup(command, env=env, log=log, grace=5, rotate=True)
            stack.enter_context(server)
            meanwhile(url)
            deadline = time.monotonic() + START_SECONDS
            while not (_listens(server.process.pid, port) and is_healthy(url)):
                if server.process.poll() is not None or time.monotonic() > deadline:
                    raise RelightError(f"Prefect's server did not start. Its log is {log}.")
                time.sleep(0.05)
        yield url


def _listens(pid: int, port: int) -> bool:
    """Another user could take the port while the server starts, and would be sent the job."""
    with suppress(psutil.Error):
        sockets = psutil.Process(pid).net_connections("tcp4")
        return any(
            each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in sockets
        )
    return False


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
