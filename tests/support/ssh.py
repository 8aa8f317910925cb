"""An SSH server on loopback that runs commands as this user, for the holder of one key."""

import asyncio
import os
import signal
import threading
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, PIPE

import pytest

asyncssh = pytest.importorskip("asyncssh")


async def _run_command(session):
    child = await asyncio.create_subprocess_shell(
        session.command, stdin=PIPE, stdout=DEVNULL, stderr=PIPE, start_new_session=True
    )
    await session.redirect(stdin=child.stdin)
    closed = asyncio.ensure_future(session.wait_closed())
    closed.add_done_callback(lambda _: _end(child))
    with suppress(BrokenPipeError):
        async for line in child.stderr:
            session.stderr.write(line.decode())
    session.exit(await child.wait())


def _end(child):
    if child.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


@contextmanager
def ssh_server():
    """Yields the options that connect to it."""
    key = asyncssh.generate_private_key("ssh-ed25519")

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_host_keys=[key],
            authorized_client_keys=asyncssh.import_authorized_keys(
                key.export_public_key().decode()
            ),
            process_factory=_run_command,
        )

    async def close():
        server.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    server = asyncio.run_coroutine_threadsafe(listen(), loop).result()
    try:
        yield {
            "port": server.get_port(),
            "client_keys": [key],
            "known_hosts": ([key.convert_to_public()], [], []),
            "config": None,
            "agent_path": None,
        }
    finally:
        asyncio.run_coroutine_threadsafe(close(), loop).result(60)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
