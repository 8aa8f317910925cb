"""Fit a model in segments, resuming from whatever the run's folder holds; then score it."""

import time
from collections.abc import Callable
from typing import Any

from relight.core.errors import InputError
from relight.core.result import Metrics
from relight.data.base import Dataset
from relight.engines.base import CheckpointPace, Engine, Fit, FitRequest, Model
from relight.engines.catalog import load_model, save_model
from relight.store.bundle import MANIFEST, Bundle
from relight.store.checkpoints import Checkpoint, Checkpoints
from relight.tasks.stage import Site, stage

CHECKPOINT_SECONDS = 30.0
SEGMENT_SECONDS = 20.0


def fit(
    site: Site,
    engine: Engine,
    dataset: Dataset,
    fingerprint: str,
    *,
    adjust: Callable[[Bundle], Bundle] = lambda state: state,
    extra: dict[str, Any] | None = None,
) -> Model:
    """The stored model, fitted now unless an earlier attempt finished it."""
    site.enter("fit")
    if model := _finished_model(site, fingerprint):
        site.link.send("resumed", step=model.extra["steps"])
        return model
    site.folder.remove("predictions")  # They came from a model that is gone.
    fitting = _Fitting(site, engine, dataset, fingerprint)
    while fitting.state is None:
        fit_segment(fitting)
    site.rehearse("fit")
    extra = {**(extra or {}), "fingerprint": fingerprint, "steps": fitting.step}
    return save_model(
        site.folder / "model", site.job.model, dataset.schema, adjust(fitting.state), extra
    )


class _Fitting:
    def __init__(self, site: Site, engine: Engine, dataset: Dataset, fingerprint: str) -> None:
        self.site, self.engine, self.dataset = site, engine, dataset
        self.checkpoints = Checkpoints(site.folder / "checkpoints", fingerprint)
        self.steps: Fit | None = None
        self.step = 0
        self.state: Bundle | None = None

    def start(self) -> Fit:
        site, job = self.site, self.site.job
        checkpoint = self.checkpoints.latest(site.notify)
        if checkpoint:
            self.step = checkpoint.step
            site.link.send("resumed", step=checkpoint.step)
        # A drill fires at a checkpoint, and should not have to wait for one.
        drilled = site.drill and site.drill.moment == "fit"
        pace = CheckpointPace(job.recovery.checkpoint_every, 0 if drilled else CHECKPOINT_SECONDS)
        resume = checkpoint.state if checkpoint else None
        folder = site.folder / "model"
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
            except OSError:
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


def _finished_model(site: Site, fingerprint: str) -> Model | None:
    folder = site.folder / "model"
    if not folder.exists(MANIFEST):
        return None
    try:
        model = load_model(folder)
        if model.extra.get("fingerprint") == fingerprint:
            return model
    except InputError as error:
        site.notify(f"Fitting again: {error}")
    folder.remove(MANIFEST)
    return None
