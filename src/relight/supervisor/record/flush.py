"""Make sure that Prefect has heard of this process's tasks."""

import threading
from contextlib import suppress

from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker


def flush_records(seconds: float) -> None:
    """Send this process's task states and logs to Prefect, which it does in the background."""

    def drain() -> None:
        with suppress(Exception):
            EventsWorker.drain_all(timeout=seconds)
            APILogWorker.drain_all(timeout=seconds)

    thread = threading.Thread(target=drain, daemon=True)
    thread.start()
    thread.join(seconds)
