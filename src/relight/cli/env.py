"""`relight env`."""

import os
import shlex
import sys
from argparse import Namespace

from relight.core.errors import RelightError
from relight.store.home import relight_home
from relight.supervisor.server import process as server
from relight.supervisor.server.passwords import given_password, kept_password


def env(_: Namespace) -> int:
    if not (url := server.announced_server()):
        raise RelightError(f"No `relight up` serves {relight_home()}. Start one first.")
    password = given_password() or kept_password()
    if not server.accepts(url, password):
        raise RelightError(
            f"The server at {url} has another password. Set PREFECT_API_AUTH_STRING to the one "
            "that `relight up` was started with, or unset it if that had none."
        )
    exports = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": password}
    if any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        server.bypass_proxy_on_loopback()
        exports |= {
            name: os.environ[name] for name in ("no_proxy", "NO_PROXY") if name in os.environ
        }
    for name, value in exports.items():
        sys.stdout.write(f"export {name}={shlex.quote(value)}\n")  # `say` would mask the password.
    return 0
