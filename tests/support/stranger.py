"""What another user of the machine can do with the ports of processes that a test has started."""

import asyncio
import json
import ssl
from contextlib import suppress

import httpx
import psutil
from distributed import Security
from distributed.comm import connect
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect as open_websocket

DASK_PAGES = [
    *("/status", "/status/ws", "/sitemap.json", "/metrics", "/json/identity.json"),
    *("/info/main/workers.html", "/info/main/logs.html"),
]
PREFECT_QUERIES = [f"/api/{kind}/filter" for kind in ("flow_runs", "deployments", "logs", "events")]
PREFECT_SOCKETS = ["/api/events/in", "/api/events/out", "/api/logs/out"]


def ports_of(processes):
    listening = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            listening |= {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
    assert {address.ip for address in listening} == {"127.0.0.1"}
    return sorted(address.port for address in listening)


def open_doors(ports):
    """Each way in that needed no credentials."""
    found = [f"dask on {port}" for port in ports if asyncio.run(_dask_answers(port))]
    with httpx.Client(trust_env=False, timeout=120) as http:
        for port in ports:
            with suppress(httpx.TransportError):
                found += [f"{path} on {port}" for path in _pages_shown(http, port)]
            found += [f"{path} on {port}" for path in PREFECT_SOCKETS if socket_admits(port, path)]
    return found


def socket_admits(port, path, token=None, origin=None):
    url = f"ws://127.0.0.1:{port}{path}"
    with (
        suppress(OSError, EOFError, WebSocketException),
        open_websocket(url, subprotocols=["prefect"], origin=origin, proxy=None) as socket,
    ):
        socket.send(json.dumps({"type": "auth", "token": token}))
        return json.loads(socket.recv(120))["type"] == "auth_success"
    return False


def _pages_shown(http, port):
    site = f"http://127.0.0.1:{port}"
    shown = [path for path in PREFECT_QUERIES if http.post(site + path, json={}).is_success]
    if http.get(f"{site}/api/health").is_success:
        return shown  # Prefect's UI answers any other path with the same empty page.
    return shown + [path for path in DASK_PAGES if http.get(site + path).is_success]


async def _dask_answers(port):
    """Whoever may ask a scheduler, worker or nanny who it is may also have it run code."""
    with_own_key = Security.temporary().get_connection_args("client")["ssl_context"]
    with_own_key.verify_mode = ssl.CERT_NONE
    without_key = ssl.create_default_context()
    without_key.check_hostname, without_key.verify_mode = False, ssl.CERT_NONE

    async def ask(scheme, **options):
        with suppress(OSError):
            async with asyncio.timeout(2):
                comm = await connect(f"{scheme}://127.0.0.1:{port}", 2, **options)
                try:
                    await comm.write({"op": "identity", "reply": True})
                    return bool(await comm.read())
                finally:
                    comm.abort()
        return False

    over_tls = [ask("tls", ssl_context=context) for context in (with_own_key, without_key)]
    return any(await asyncio.gather(ask("tcp"), *over_tls))
