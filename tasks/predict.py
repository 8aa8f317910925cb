"""Predict every row exactly once, in chunks, skipping those already committed."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any
from urllib.parse import urlsplit

from prefect.context import FlowRunContext
from prefect.settings import get_current_settings

from relight.compute import budget
from relight.core.errors import RelightError
from relight.core.events import ChunkDone
from relight.data.base import Dataset
from relight.inference.chunks import Chunks
from relight.job.spec import OutputSpec
from relight.models.base import Engine, Model, Predictor
from relight.store.predictions import Predictions, Rows, unfinished
from relight.supervisor.context import Context
from relight.supervisor.record.flush import flush_records
from relight.supervisor.stage import stage

CHUNKS_PER_TASK, MOST_TASKS_PER_WORKER = 16, 8
"""A Prefect task is too heavy to spend one on each chunk."""


def predict(
    context: Context,
    output: OutputSpec,
    engine: Engine,
    model: Model,
    dataset: Dataset,
    *,
    own_rows: bool,
) -> None:
    context.enter("predict")
    predictions = Predictions.claim(context.folder)
    everything = [(0, dataset.rows)]
    finished = predictions.finished()
    tally = _Tally(context, dataset.rows, finished)
    if not unfinished(everything, finished):
        return
    predictor = engine.predictor(model, dataset, own_rows=own_rows)
    dataset = engine.reading(dataset)
    wanted = unfinished(_ranges(context, output.chunk_rows, dataset, predictor), finished)
    device = context.plan.device if predictor.on_worker else "cpu"
    share = math.ceil(len(wanted) / len(context.compute.workers))
    size = math.ceil(share / min(math.ceil(share / CHUNKS_PER_TASK), MOST_TASKS_PER_WORKER))
    roomy, groups = budget.reads_ahead(context.compute), []
    for _, run in groupby((dataset.block(*rows) for rows in wanted), lambda block: block.worker):
        blocks = list(run)
        groups += [
            Chunks(
                blocks[at : at + size],
                predictor.apply,
                device,
                dataset.schema.id,
                predictions,
                roomy,
            )
            for at in range(0, len(blocks), size)
        ]
    if predictor.on_worker:
        _write_on_workers(context, groups, tally)
    else:
        for chunks in groups:
            predict_chunks(chunks, tally)
    if missing := unfinished(everything, predictions.finished()):
        raise RelightError(f"Predictions for rows {missing[0]} are not in {predictions.folder}.")


class _Tally:
    def __init__(self, context: Context, total: int, finished: list[Rows]) -> None:
        self._context, self._total = context, total
        self._seen: set[Rows] = set()
        self._done = sum(stop - start for start, stop in finished)
        self._lock = threading.Lock()
        context.progress(self._done, total, whole_step=False)

    def add(self, rows: Rows) -> None:
        with self._lock:
            if rows in self._seen:
                return
            self._seen.add(rows)
            self._done += rows[1] - rows[0]
            self._context.send(ChunkDone(start=rows[0], stop=rows[1]))
            self._context.progress(self._done, self._total, whole_step=True)

    def rehearse(self, *more: Rows) -> None:
        """Add these chunks; then fire the drill, if any chunk is done."""
        for rows in more:
            self.add(rows)
        if self._seen:
            self._context.rehearse("predict")


@stage
def predict_chunks(chunks: Chunks, tally: _Tally | None = None) -> None:
    if tally:
        chunks.write(tally.rehearse)
    else:
        chunks.write_on_worker()


def _write_on_workers(context: Context, groups: Sequence[Chunks], tally: _Tally) -> None:
    from dask.base import annotate
    from distributed import wait

    client, workers = context.compute.client, context.compute.workers
    topic = groups[0].predictions.token
    client.subscribe_topic(topic, lambda event: tally.add((event[1][0], event[1][1])))
    pending: dict[Any, tuple[Any, Chunks]] = {}
    recorded = _workers_reach_prefect(context)
    for chunks in groups:
        wanted = [home] if (home := chunks.blocks[0].worker) else workers
        if recorded:
            with annotate(workers=wanted):
                outcome = predict_chunks.submit(chunks)
            pending[outcome.wrapped_future] = outcome, chunks  # type: ignore[attr-defined]
        else:
            future = client.submit(chunks.write_on_worker, workers=wanted, pure=False)
            pending[future] = future, chunks
    if recorded and (flow := FlowRunContext.get()):
        runner: Any = flow.task_runner
        context.cleanup.callback(runner.client.close)
        context.cleanup.callback(client.run, flush_records, 5, workers=workers, on_error="ignore")
    while pending:
        with suppress(TimeoutError):
            wait(
                list(pending),
                timeout=0.05 if context.drill else None,
                return_when="FIRST_COMPLETED",
            )
        tally.rehearse()
        for future in [future for future in pending if future.done()]:
            outcome, chunks = pending.pop(future)
            outcome.result()  # Prefect's wait() would swallow the error.
            tally.rehearse(*((block.start, block.stop) for block in chunks.blocks))
    client.unsubscribe_topic(topic)


def _workers_reach_prefect(context: Context) -> bool:
    """Workers on other hosts cannot report to a server on this one's loopback."""
    host = urlsplit(get_current_settings().api.url or "").hostname or ""
    return context.work.cluster.local or not host.startswith(("127.", "localhost", "::1"))


def _ranges(
    context: Context, asked: int | None, dataset: Dataset, predictor: Predictor
) -> list[Rows]:
    if asked is None or (context.plan.memory_scale < 1 and asked > predictor.chunk_rows):
        return [(block.start, block.stop) for block in dataset.blocks(predictor.chunk_rows)]
    return [(start, min(start + asked, dataset.rows)) for start in range(0, dataset.rows, asked)]
