"""Locks that a killed holder cannot keep."""

import fcntl
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from relight.core.errors import StorageError
from relight.store.folder import Folder, explain_write_errors

LOCK = ".lock"
POLL_SECONDS = 0.2
LEASE_SECONDS = 60.0
TEARDOWN_SECONDS = 60.0
"""How long a killed run's cluster may take to go, and its lock with it."""


@contextmanager
def queue_for(path: Path, while_waiting: Callable[[], None] = lambda: None) -> Iterator[int]:
    """Wait for a file's lock. It lasts while any process has the yielded descriptor open."""
    with explain_write_errors(str(path)):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                while_waiting()
                time.sleep(POLL_SECONDS)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def hold_folder(folder: Folder) -> Iterator[list[int]]:
    """Become the folder's only writer, or raise. Yields the descriptors that keep the lock."""
    if not folder.local:
        with _lease(folder):
            yield []
        return
    deadline = time.monotonic() + TEARDOWN_SECONDS

    def refuse_if_in_use() -> None:
        holder = _holder(folder)
        if (holder and not _known_dead(holder)) or time.monotonic() > deadline:
            raise _in_use(folder, holder)

    with queue_for(Path(folder.path(LOCK)), refuse_if_in_use) as descriptor:
        with explain_write_errors(str(folder)):
            os.pwrite(descriptor, _claim().ljust(512), 0)
        yield [descriptor]


@contextmanager
def _lease(folder: Folder) -> Iterator[None]:
    """An object store has no locks: the holder keeps a file fresh instead."""
    holder = _holder(folder)
    if holder and not _known_dead(holder) and time.time() - holder["time"] < LEASE_SECONDS:
        raise _in_use(folder, holder)
    token = uuid.uuid4().hex
    folder.write(LOCK, _claim(token))
    time.sleep(1)  # Of two runs that claim at once, the later write wins and the other sees it.
    if (holder := _holder(folder)).get("token") != token:
        raise _in_use(folder, holder)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with suppress(Exception):
                folder.write(LOCK, _claim(token))

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        folder.remove(LOCK)


def _claim(token: str = "") -> bytes:
    claim = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time(), "token": token}
    return json.dumps(claim).encode()


def _holder(folder: Folder) -> dict[str, Any]:
    try:
        return dict(json.loads(folder.read(LOCK)))
    except (FileNotFoundError, ValueError):
        return {}


def _known_dead(holder: dict[str, Any]) -> bool:
    if holder["host"] != socket.gethostname():
        return False
    try:
        return bool(psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


def _in_use(folder: Folder, holder: dict[str, Any]) -> StorageError:
    who = f" (process {holder['pid']} on {holder['host']})" if holder else ""
    return StorageError(
        f"Another run{who} is writing {folder}. Wait for it, or choose another output folder."
    )
