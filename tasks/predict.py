"""Predict every row exactly once, in chunks, skipping those already committed."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings

from relight.compute import budget
from relight.core.errors import InputError, RelightError
from relight.core.events import ChunkDone, ModelChosen, RowsSetAside
from relight.core.plan import Device
from relight.core.result import ModelName
from relight.data.base import Batch, Dataset
from relight.data.names import Names
from relight.inference.chunks import Chunks, ExtraColumns
from relight.inference.lineage import Lineage
from relight.internals.prefect import flush_records
from relight.job.spec import Job
from relight.models.base import Engine, Model, Predictor
from relight.models.catalog import declaration_of
from relight.models.steps.model import StepsModel
from relight.store.bundle import bundle_digest
from relight.store.predictions import Predictions, RowRange, unfinished
from relight.supervisor.context import Context
from relight.supervisor.stage import stage
from relight.tasks.fit import start_engine

CHUNKS_PER_TASK, MOST_TASKS_PER_WORKER = {"cpu": 16, "gpu": 64}, 8
"""A Prefect task is too heavy to spend one on each chunk."""


def predict(
    context: Context,
    job: Job,
    engine: Engine,
    model: Model,
    dataset: Dataset,
    *,
    own_rows: bool,
    judged: Model | None = None,
    named: ModelName | None = None,
) -> None:
    """If `model` is a refit of `judged`, that still answers for the rows that it was scored on."""
    judged = judged or model
    if not declaration_of(job.model).needs(job.model).supervised:
        model = judged = judged if job.output.held_out else model  # Two fits share no axes.
    fraction = judged.extra.get("test_fraction", job.test_fraction)
    if own_rows and isinstance(model, StepsModel):
        fraction = job.test_fraction  # Its last step has answered as it was judged.
    named = named or ModelName(name=job.name, fingerprint=bundle_digest(model.folder))
    writer = PredictionWriter(context, job, dataset, fraction, named, split=judged is not model)

    def predictor_of(fitted: Model, rows: Dataset = dataset) -> Predictor:
        if isinstance(fitted, StepsModel):
            if own_rows:
                return fitted.gatherer(context.compute, context.folder)
            return fitted.predictor(context.compute, rows, predictor_of)
        own = start_engine(context, fitted.spec) if isinstance(model, StepsModel) else engine
        if job.output.contributions and declaration_of(fitted.spec).explains:
            return own.explainer(fitted, rows)
        return own.predictor(fitted, rows, own_rows=own_rows)

    if writer.left():
        predictor = predictor_of(model)
        if judged is not model:
            both = partial(_by_either, predictor.apply, predictor_of(judged).apply, fraction)
            predictor = replace(predictor, apply=both)
        writer.dataset = engine.resident.reading(dataset)
        roomy = predictor.reads_ahead and budget.reads_ahead(context.compute)
        device = context.plan.device if predictor.on_worker else "cpu"
        groups = writer.groups(
            predictor.apply,
            predictor.chunk_rows,
            None if predictor.looks_up else device,
            range(4 if roomy else 1),
        )
        with context.elastic(predictor.on_worker):
            writer.write(groups, on_workers=predictor.on_worker)
    writer.finish()


def _by_either(
    shipped: Callable[[Batch], pa.Table],
    judged: Callable[[Batch], pa.Table],
    test_fraction: float,
    batch: Batch,
) -> pa.Table:
    scored = (np.asarray(batch.split) < test_fraction) & ~np.isnan(np.asarray(batch.target))
    table = shipped(batch)
    if not scored.any():
        return table
    both = pa.concat_tables([table, judged(batch).cast(table.schema)])
    return both.take(np.arange(len(table)) + scored * len(table))


class PredictionWriter:
    """One attempt's work on the predictions."""

    def __init__(
        self,
        context: Context,
        job: Job,
        dataset: Dataset,
        test_fraction: float,
        model: ModelName,
        *,
        split: bool = False,
    ) -> None:
        context.enter("predict")
        if not context.part:
            context.send(ModelChosen(model=model))
        self._lineage = Lineage(model, dataset.files())
        self.context, self.dataset, self._asked = context, dataset, job.output.chunk_rows
        self.most_bad: int | None = None
        if job.data.kind == "files" and job.data.sets_aside:
            self.most_bad = int(job.data.max_bad_share * dataset.rows)
        carried = Names(dataset.carried, "The data")
        self._extra_columns = ExtraColumns(
            dataset.schema.id,
            list(dict.fromkeys(map(carried.spelling, job.output.keep))),
            test_fraction if job.output.held_out else None,
            split=split or job.output.held_out,
        )
        self.predictions = Predictions.claim(context.folder)
        self._finished = self.predictions.finished(with_rejected=self.most_bad is not None)
        self._counted = set(self._finished)
        self._done = sum(stop - start for start, stop in self._finished)
        self._rejected = self.predictions.set_aside(*self._finished)
        self._lock, self._first = threading.Lock(), (math.inf, 0)
        context.progress(self._done, dataset.rows, whole_step=False)

    def left(self) -> list[RowRange]:
        with self._lock:
            return unfinished([(0, self.dataset.rows)], sorted(self._counted))

    def chunks(
        self,
        wanted: Sequence[RowRange],
        apply: Callable[[Batch], pa.Table],
        device: Device | None,
        ahead: range,
    ) -> Chunks:
        blocks = [self.dataset.block(*rows) for rows in wanted]
        lineage = {rows: self._lineage.of(rows) for rows in wanted}
        return Chunks(blocks, apply, device, self._extra_columns, self.predictions, ahead, lineage)

    def groups(
        self,
        apply: Callable[[Batch], pa.Table],
        chunk_rows: int,
        device: Device | None,
        ahead: range,
    ) -> list[Chunks]:
        """What is left, as the work of a few tasks for each worker."""
        wanted = unfinished(self._ranges(chunk_rows), sorted(self._counted))
        share = max(1, math.ceil(len(wanted) / len(self.context.compute.workers)))
        tasks = math.ceil(share / CHUNKS_PER_TASK[self.context.plan.device])
        size = math.ceil(share / min(tasks, MOST_TASKS_PER_WORKER))
        groups = []
        for _, run in groupby(wanted, lambda rows: self.dataset.block(*rows).worker):
            ranges = list(run)
            for at in range(0, len(ranges), size):
                groups.append(self.chunks(ranges[at : at + size], apply, device, ahead))
        return groups

    def write(self, groups: Sequence[Chunks], *, on_workers: bool) -> None:
        if on_workers and groups:
            _write_on_workers(self, groups)
        for chunks in () if on_workers else groups:
            predict_chunks(chunks, self)

    def add(self, rows: RowRange, rejected: int) -> None:
        with self._lock:
            if rows in self._counted:
                return
            self._counted.add(rows)
            self._done, self._rejected = self._done + rows[1] - rows[0], self._rejected + rejected
            now = time.monotonic()
            began, before = self._first = min(self._first, (now, self._done))
            rate = (self._done - before) / (now - began) if now - began > 1 else None
            self.context.commit(ChunkDone(start=rows[0], stop=rows[1]))
            self.context.progress(self._done, self.dataset.rows, whole_step=True, rate=rate)

    def review(self) -> None:
        """Stops at too many bad rows. Fires the drill, once a chunk is done."""
        if self.most_bad is not None and self._rejected > self.most_bad:
            raise InputError(
                f"{self._rejected:,} of {self.dataset.rows:,} rows were set aside, more than "
                f"data.max_bad_share allows. They are listed in {self.predictions.rejected}."
            )
        if len(self._counted) > len(self._finished):
            self.context.rehearsal.reach("predict")

    def add_and_review(self, rows: RowRange, rejected: int) -> None:
        self.add(rows, rejected)
        self.review()

    def finish(self) -> None:
        finished = self.predictions.finished()
        if missing := unfinished([(0, self.dataset.rows)], finished):
            raise RelightError(
                f"Predictions for rows {missing[0]} are not in {self.predictions.folder}."
            )
        self._rejected = self.predictions.set_aside(*finished)
        self.review()
        if self._rejected:
            self.context.send(RowsSetAside(rows=self._rejected))
            self.context.notify(
                f"Set aside {self._rejected:,} row(s). They are listed in rejected/."
            )

    def _ranges(self, chunk_rows: int) -> list[RowRange]:
        asked, dataset = self._asked, self.dataset
        if asked is None or (self.context.plan.memory_scale < 1 and asked > chunk_rows):
            return [(block.start, block.stop) for block in dataset.blocks(chunk_rows)]
        return [
            (start, min(start + asked, dataset.rows)) for start in range(0, dataset.rows, asked)
        ]


@stage
def predict_chunks(chunks: Chunks, writer: PredictionWriter | None = None) -> None:
    if writer:
        chunks.write(writer.add_and_review)
    else:
        chunks.write_on_worker()


def _write_on_workers(writer: PredictionWriter, groups: Sequence[Chunks]) -> None:
    from dask.base import annotate
    from distributed import wait

    context, topic = writer.context, writer.predictions.token
    compute, client = context.compute, context.compute.client
    client.subscribe_topic(topic, lambda event: writer.add(tuple(event[1][:2]), event[1][2]))
    pending: dict[Any, tuple[Any, Chunks]] = {}
    recorded, waiting = _workers_reach_prefect(context), list(reversed(groups))

    def submit(chunks: Chunks) -> None:
        wanted = [compute.at(home)] if (home := chunks.blocks[0].worker) else compute.present
        if recorded:
            with annotate(workers=wanted):
                outcome = predict_chunks.submit(chunks)
            pending[outcome.wrapped_future] = outcome, chunks  # type: ignore[attr-defined]
        else:
            future = client.submit(chunks.write_on_worker, workers=wanted, pure=False)
            pending[future] = future, chunks

    while waiting or pending:
        # Those that may go anywhere are held back, so that a worker that joins gets its share.
        while waiting and (waiting[-1].blocks[0].worker or len(pending) <= len(compute.present)):
            submit(waiting.pop())
        with suppress(TimeoutError):
            wait(
                list(pending),
                timeout=0.05 if context.rehearsal.pending else 1,
                return_when="FIRST_COMPLETED",
            )
        for future in [future for future in pending if future.done()]:
            outcome, chunks = pending.pop(future)
            outcome.result()  # Prefect's wait() would swallow the error.
            for block in chunks.blocks:
                writer.add((block.start, block.stop), 0)
        writer.review()
    client.unsubscribe_topic(topic)
    if recorded and (flow := FlowRunContext.get()):
        runner: Any = flow.task_runner
        context.cleanup.callback(runner.client.close)
        context.cleanup.callback(context.compute.on_each_worker, flush_records, 5)


def _workers_reach_prefect(context: Context) -> bool:
    """Workers on other hosts cannot report to a server on this one's loopback."""
    host = urlsplit(get_current_settings().api.url or "").hostname or ""
    return context.work.cluster.local or not host.startswith(("127.", "localhost", "::1"))
