"""Fit a model in segments, resuming from whatever the run's folder holds; then score it."""

import time
from collections.abc import Callable
from typing import Any

from relight.core.errors import StorageError
from relight.core.fingerprints import fingerprint
from relight.core.result import Metrics
from relight.data.base import Dataset, Schema
from relight.data.sources import open_for_model
from relight.engines.base import CheckpointPace, Engine, Fit, FitRequest, Model
from relight.engines.catalog import load_model, save_model
from relight.store.bundle import MANIFEST, Bundle
from relight.store.checkpoints import Checkpoint, Checkpoints
from relight.store.generations import stamp_of
from relight.store.written import CHECKPOINTS, MODEL
from relight.tasks.data import load
from relight.tasks.stage import Site, stage

CHECKPOINT_SECONDS = 30.0
SEGMENT_SECONDS = 20.0


def fit(
    site: Site,
    engine: Engine,
    dataset: Dataset,
    *,
    adjust: Callable[[Bundle], Bundle] = lambda state: state,
    extra: dict[str, Any] | None = None,
) -> tuple[Model, Dataset]:
    """The stored model, fitted now unless an earlier run finished it, and its view of the data."""
    site.enter("fit")
    folder = site.folder / MODEL
    if folder.exists(MANIFEST):
        model = load_model(folder)
        site.link.send("resumed", step=model.extra["steps"])
        if _reading(model.schema) != _reading(dataset.schema):  # Another release fitted it.
            return model, load(site, open_for_model(site.job.data, model.schema))
        if model.schema.id != dataset.schema.id:
            model = save_model(folder, model.spec, dataset.schema, model.state, model.extra)
        return model, dataset
    stamp = stamp_of(site.folder)
    fitting = _Fitting(site, engine, dataset, stamp)
    while fitting.state is None:
        fit_segment(fitting)
    site.rehearse("fit")
    extra = {**(extra or {}), "fingerprint": stamp, "steps": fitting.step}
    return save_model(folder, site.job.model, dataset.schema, adjust(fitting.state), extra), dataset


class _Fitting:
    def __init__(self, site: Site, engine: Engine, dataset: Dataset, stamp: str) -> None:
        self.site, self.engine, self.dataset = site, engine, dataset
        self.checkpoints = Checkpoints(site.folder / CHECKPOINTS, stamp, _reading(dataset.schema))
        self.steps: Fit | None = None
        self.step = 0
        self.state: Bundle | None = None

    def start(self) -> Fit:
        site, job = self.site, self.site.job
        unchanged = not self.dataset.schema.new_readings
        checkpoint = self.checkpoints.latest(site.notify, read_as_in_format_1=unchanged)
        if checkpoint:
            self.step = checkpoint.step
            site.link.send("resumed", step=checkpoint.step)
        # A drill fires at a checkpoint, and should not have to wait for one.
        drilled = site.drill and site.drill.moment == "fit"
        pace = CheckpointPace(job.recovery.checkpoint_every, 0 if drilled else CHECKPOINT_SECONDS)
        resume = checkpoint.state if checkpoint else None
        folder = site.folder / MODEL
        return self.engine.fit(
            FitRequest(job.model, self.dataset, job.test_fraction, resume, pace, folder)
        )


@stage
def fit_segment(fitting: _Fitting) -> None:
    """Run to a checkpoint, or to the end. A retry starts again from the last checkpoint."""
    site, began = fitting.site, time.monotonic()
    steps, fitting.steps = fitting.steps or fitting.start(), None
    while True:
        try:
            step = next(steps)
        except StopIteration as end:
            fitting.state = end.value
            return
        advanced, fitting.step = step.number > fitting.step, step.number
        site.progress(step.number, step.total, whole_step=advanced, loss=step.loss)
        if step.checkpoint:
            try:
                fitting.checkpoints.save(Checkpoint(step.number, step.checkpoint))
            except (OSError, StorageError):
                steps.close()
                raise
            site.link.send("checkpoint", step=step.number)
            if step.number > 0:
                site.rehearse("fit")
            if time.monotonic() - began >= SEGMENT_SECONDS:
                fitting.steps = steps
                return


@stage
def evaluate(site: Site, engine: Engine, model: Model, dataset: Dataset) -> Metrics:
    site.enter("evaluate")
    return engine.evaluate(model, dataset, site.job.test_fraction)


def _reading(schema: Schema) -> str:
    """Changes with the matrix that the files become."""
    return fingerprint(schema.model_dump(exclude={"id", "new_readings"}, exclude_defaults=True))
