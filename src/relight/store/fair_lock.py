"""Give a lock to those who wait for it in the order that they came."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from relight.store.locks import POLL_SECONDS, queue_for

STALE_SECONDS = 15.0
"""A waiter renews its ticket, so one that is killed or frozen holds up the rest only this long."""


@contextmanager
def queue_in_order(path: Path, while_waiting: Callable[[], None]) -> Iterator[int]:
    """Like `queue_for`. The lock alone excludes: a ticket that is lost costs only a place."""
    ticket = path.with_name(f"{path.name}.waiting") / f"{time.time_ns():020}-{uuid.uuid4().hex}"

    def keep_place() -> None:
        with suppress(OSError):
            ticket.parent.mkdir(exist_ok=True)
            ticket.touch()
        while_waiting()

    with ExitStack() as stack:
        try:
            while _someone_is_ahead(ticket):
                keep_place()
                time.sleep(POLL_SECONDS)
            descriptor = stack.enter_context(queue_for(path, keep_place))
        finally:
            with suppress(OSError):
                ticket.unlink()
        yield descriptor


def _someone_is_ahead(ticket: Path) -> bool:
    for other in ticket.parent.glob("*"):
        if other.name < ticket.name:
            with suppress(OSError):
                # In both directions, since the clock may have been set back.
                if abs(time.time() - other.stat().st_mtime) < STALE_SECONDS:
                    return True
                other.unlink()
    return False
