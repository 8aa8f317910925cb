"""Hand a cluster's key to the hosts of an SSHCluster, which need not share our files."""

import asyncio
from contextlib import ExitStack, suppress
from pathlib import Path
from shlex import quote
from typing import Any

SSH_SECONDS = 30


def lend_key(key: Path, options: dict[str, Any], cleanup: ExitStack) -> None:
    """Copy the key to the same path on each host that lacks it, until `cleanup` closes."""
    hosts, connecting = options.get("hosts") or [], options.get("connect_options") or {}
    each = connecting if isinstance(connecting, list) else [connecting] * len(hosts)
    logins = dict(zip(hosts, each, strict=False))  # SSHCluster explains a mismatch.
    file, folder, parent = (quote(str(path)) for path in (key, key.parent, key.parent.parent))
    lent = quote(f"{key}.lent")

    def take_back() -> None:
        with suppress(Exception):  # A key that is left behind opens nothing any more.
            _run_on_all(logins, f"test ! -O {lent} || {{ rm {lent} {file}; rmdir {folder}; }}")

    cleanup.callback(take_back)
    # `mkdir` fails on a folder that somebody else has made.
    copy = f"umask 077 && mkdir -p {parent} && mkdir {folder} && touch {lent} && cat > {file}"
    _run_on_all(logins, f"test -O {folder} || {{ {copy}; }} || test -O {folder}", key.read_text())


def _run_on_all(logins: dict[str, dict[str, Any]], script: str, stdin: str | None = None) -> None:
    import asyncssh

    async def run(host: str) -> None:
        async with asyncssh.connect(host, **logins[host]) as connection:
            done = await connection.run(f"sh -c {quote(script)}", input=stdin)
        if done.exit_status:
            raise OSError(f"Cannot put the cluster's key on {host}: {done.stderr!s}")

    async def everywhere() -> None:
        async with asyncio.timeout(SSH_SECONDS):
            await asyncio.gather(*map(run, logins))

    asyncio.run(everywhere())
