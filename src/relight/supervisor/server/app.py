"""Prefect's server as Relight runs it: a module that takes `PORT GATE FULL`."""

import os
import sys
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from relight.internals.prefect_server import create_database, poll_rarely
from relight.supervisor.server.child import LOOPBACK_NAMES
from relight.supervisor.server.pages import with_pages
from relight.supervisor.server.troubles import DATABASE


def create_app(*, full: bool) -> ASGIApp:
    """Without `full` it has no scheduler, and only records runs."""
    from prefect.server.api import server
    from prefect.settings import get_current_settings

    os.umask(0o077)  # Its database holds every job.
    settings = get_current_settings().server.api
    password = settings.auth_string.get_secret_value() if settings.auth_string else None
    app = with_pages(server.create_app(ephemeral=not full, final=True), password)
    allowed = settings.cors_allowed_origins.split(",")

    async def refuse_other_sites(scope: Scope, receive: Receive, send: Send) -> None:
        """Browsers apply CORS to requests, but leave WebSockets to the server."""
        foreign = scope["type"] == "websocket" and _is_foreign(Headers(scope=scope), allowed)
        await (WebSocketClose() if foreign else app)(scope, receive, send)

    return refuse_other_sites


def _is_foreign(headers: Headers, allowed: Collection[str]) -> bool:
    origin = headers.get("origin")
    if origin is None or origin in allowed or "*" in allowed:
        return False
    # An SSH tunnel serves the UI on another port. Any site can point its own name at loopback.
    page = urlsplit(origin)
    return page.netloc != headers.get("host") or page.hostname not in LOOPBACK_NAMES


def main(port: int, gate: int, full: int) -> None:
    os.chdir(os.environ["PREFECT_HOME"])  # Away from the user's .env and prefect.toml.
    if not full:
        poll_rarely()
    app = create_app(full=bool(full))
    if os.read(gate, 1):
        if not (database := Path(DATABASE)).exists():
            create_database(database)
        uvicorn.run(
            app,
            host="127.0.0.1",
            port=port,
            log_level="warning",
            lifespan="on",
            timeout_graceful_shutdown=1,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
