"""What the driver tells the workers that boost together, and how it follows them."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from distributed import Client, Future, Queue

from relight.core.errors import RelightError
from relight.core.plan import Device
from relight.data.base import Schema
from relight.engines.base import CheckpointPace, Fit
from relight.engines.xgboost_link import UNREAD_REPORTS, as_step
from relight.engines.xgboost_params import Params
from relight.engines.xgboost_rows import Part
from relight.store.bundle import Bundle

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Training:
    params: Params
    schema: Schema
    device: Device
    threads: int
    rounds: int
    patience: int | None
    """Rounds without gain on the validation rows that end the fit. None: no such rows."""
    cache: Literal["disk", "host"] | None
    """Where external memory keeps its pages. None: the data is resident."""
    resume: Bundle | None
    pace: CheckpointPace
    timeout: int
    """Seconds that a worker waits for the others."""


def train(client: Client, training: Training, shares: dict[str, list[Any]]) -> Fit:
    """Boost on each worker's parts. Closing the generator ends the workers' loop."""
    workers = list(shares)
    tracker = None
    if len(workers) > 1:
        tracker = pinned(client, workers[0], _start_tracker, len(workers), training.timeout)
    reports = Queue(client=client, maxsize=UNREAD_REPORTS)
    futures = [
        pinned(client, worker, boost, training, shares[worker], rank, tracker, reports.name)
        for rank, worker in enumerate(workers)
    ]
    changed = threading.Event()
    for future in futures:
        future.add_done_callback(lambda _: changed.set())
    try:
        while True:
            changed.clear()
            ended = [future for future in futures if future.done()]
            steps = [as_step(report, training.rounds) for report in reports.get(batch=True)]
            yield from steps
            _raise_root_cause(ended)
            if len(ended) == len(futures):
                state: Bundle = futures[0].result()
                return state
            if not any(step.checkpoint for step in steps):
                changed.wait(POLL_SECONDS)
    finally:
        # Neither call waits for an answer, so a lost scheduler cannot hold them up.
        for future in futures:
            future.release()
        with suppress(Exception):
            reports.close()


def pinned(client: Client, worker: str, function: Any, *args: Any) -> Future:
    return client.submit(function, *args, workers=[worker], pure=False)


def each_finished(futures: Sequence[Future]) -> Iterator[None]:
    """Yield as each future finishes; raise the error of the first that fails."""
    finished = threading.Semaphore(0)
    failed: list[Future] = []

    def note(future: Future) -> None:
        if future.status != "finished":
            failed.append(future)
        finished.release()

    for future in futures:
        future.add_done_callback(note)
    for _ in futures:
        finished.acquire()
        _raise_root_cause(failed)
        yield


def boost(
    training: Training, parts: list[Part], rank: int, tracker: dict[str, Any] | None, queue: str
) -> Bundle | None:
    # Imported on the worker, so that the driver never loads XGBoost.
    from relight.engines.xgboost_worker import boost_in_group

    return boost_in_group(training, parts, rank, tracker, queue)


def _start_tracker(n_workers: int, timeout: int) -> dict[str, Any]:
    from relight.engines.xgboost_worker import start_tracker

    return start_tracker(n_workers, timeout)


def _raise_root_cause(futures: Sequence[Future]) -> None:
    """One worker's error makes the others fail in the collective, which says much less."""
    failed = [future for future in futures if future.status in ("error", "cancelled")]

    def is_knock_on(future: Future) -> bool:
        error = future.exception() if future.status == "error" else None
        return not isinstance(error, RelightError) and "collective" in str(error)

    if failed:
        min(failed, key=is_knock_on).result()
