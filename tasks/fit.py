"""Fit a model in segments, resuming from whatever the run's folder holds; then score it."""

import json
import time
from dataclasses import replace
from typing import Any

from relight import old_formats
from relight.compute.resident import ResidentRows
from relight.core.errors import StorageError
from relight.core.events import Resumed, Tuned
from relight.core.fingerprints import fingerprint
from relight.core.result import Metrics
from relight.data.base import Dataset, Schema
from relight.data.sources import open_for_model
from relight.job.spec import Job
from relight.job.tune_spec import tuned
from relight.models.base import CheckpointPace, Engine, Fit, FitRequest, Model
from relight.models.catalog import declaration_of
from relight.models.declaration import Spec
from relight.models.stored import engine_for, load_model, model_from, save_model
from relight.nightly.gate import unjudged
from relight.store.bundle import MANIFEST, Bundle, bundle_files
from relight.store.folder import Folder
from relight.store.generations import stamp_of
from relight.store.own_files import CURVES, JUDGED, MODEL, claim_files, is_manifest
from relight.supervisor.context import Context
from relight.supervisor.stage import stage
from relight.tasks.data import load
from relight.tasks.drift import profile
from relight.tasks.tune import tune

SEGMENT_SECONDS = 20.0


def start_engine(context: Context, spec: Spec) -> Engine:
    compute = context.compute
    if (name := declaration_of(spec).engine_on(spec, compute.plan).name) != compute.plan.engine:
        compute = replace(compute, plan=compute.plan.model_copy(update={"engine": name}))
    engine = engine_for(compute, spec, context.shared(ResidentRows))
    context.cleanup.callback(engine.resident.release)
    context.cleanup.callback(engine.close)
    return engine


def fit(
    context: Context,
    job: Job,
    engine: Engine,
    dataset: Dataset,
    *,
    predecessor: Model | None = None,
    extra: dict[str, Any] | None = None,
    first_trial: dict[str, Any] | None = None,
    profiled: bool = False,
) -> tuple[Model, Dataset]:
    """The model to judge, fitted now unless an earlier run did, and its view of the data.

    If `profiled`, it stores what later data is held against for drift.
    """
    folder, extra = _place_judged_model(context.folder / MODEL, job), dict(extra or {})
    if folder.exists(MANIFEST):
        context.enter("fit")
        model = load_model(folder)
        if "search" in model.extra:
            context.send(Tuned(search=model.extra["search"]))
        if not job.refits or (context.folder / MODEL).exists(MANIFEST):
            context.send(Resumed(step=model.extra["steps"]))
        if reading_of(model.schema) != reading_of(dataset.schema):  # It reads as it learnt to.
            return model, load(context, open_for_model(job.data, model.schema, job.output.keep))
        if model.schema.id != dataset.schema.id:
            model = save_model(folder, model.spec, dataset.schema, model.state, model.extra)
        return model, dataset
    reading = reading_of(dataset.schema)
    if job.tune.space:
        search = tune(context, job, engine, dataset, reading, first_trial or {})
        context.send(Tuned(search=search))
        job = job.model_copy(update={"model": tuned(job.model, search.best_params)})
        extra["search"], reading = search.model_dump(), fingerprint(reading, search.best_params)
    context.enter("fit")
    fitting = Fitting(context, job, engine, dataset, job.test_fraction, folder, reading)
    state = fitting.finish()
    if predecessor and predecessor.kind == job.model.kind:
        state = predecessor.pass_on(state, dataset.schema)
    if profiled:
        fitted = model_from(folder, job.model, dataset.schema, state, {})
        extra["profile"] = profile(context, engine.resident.reading(dataset), fitted)
    context.rehearsal.reach("fit")
    extra |= {"fingerprint": stamp_of(context.folder), "steps": fitting.step}
    return save_model(folder, job.model, dataset.schema, state, extra), dataset


def _place_judged_model(shipped: Folder, job: Job) -> Folder:
    """Its folder. A run with the other `model.refit` may have left it in the other one."""
    other, own = (shipped, shipped / JUDGED) if job.refits else (shipped / JUDGED, shipped)
    if other.exists(MANIFEST) and not (model := load_model(other)).extra.get("refit"):
        save_model(own, model.spec, model.schema, model.state, model.extra)
        other.remove(*sorted(bundle_files(other), key=is_manifest, reverse=True))
    return own


class Fitting:
    """A plain class, so that Prefect does not search it for futures."""

    def __init__(
        self,
        context: Context,
        job: Job,
        engine: Engine,
        dataset: Dataset,
        test_fraction: float,
        folder: Folder,
        reading: str,
        series: str = "",
    ) -> None:
        self.context, self.job, self.engine, self.dataset = context, job, engine, dataset
        self.test_fraction, self.folder = test_fraction, folder
        self.reading, self.series = reading, series
        self.steps: Fit | None = None
        self.step = 0
        self.state: Bundle | None = None

    def start(self) -> Fit:
        context, job, schema = self.context, self.job, self.dataset.schema
        saved = context.restore(self.reading, series=self.series, new_readings=schema.new_readings)
        self.step, resume = (saved.step, saved.state) if saved else (0, None)
        if resume and schema.target:
            classes = schema.target.classes or ()
            resume.files = old_formats.upgrade_fit_files(resume.meta, resume.files, classes)
        claim_files(self.folder, declaration_of(job.model).own_files)
        pace = CheckpointPace(job.recovery.checkpoint_every, context.checkpoint_seconds)
        return self.engine.fit(
            FitRequest(job.model, self.dataset, self.test_fraction, resume, pace, self.folder)
        )

    def finish(self) -> Bundle:
        while self.state is None:
            fit_segment(self)
        return self.state


@stage
def fit_segment(fitting: Fitting) -> None:
    """Run to a checkpoint, or to the end. A retry starts again from the last checkpoint."""
    context, began = fitting.context, time.monotonic()
    steps, fitting.steps = fitting.steps or fitting.start(), None
    while True:
        try:
            step = next(steps)
        except StopIteration as end:
            fitting.state = end.value
            return
        advanced, fitting.step = step.number > fitting.step, step.number
        context.progress(
            step.number, step.total, whole_step=advanced, loss=step.loss, longest=step.longest
        )
        if step.checkpoint:
            try:
                context.checkpoint(step.number, step.checkpoint, series=fitting.series)
            except (OSError, StorageError):
                steps.close()
                raise
            if time.monotonic() - began >= SEGMENT_SECONDS:
                fitting.steps = steps
                return


@stage
def evaluate(
    context: Context, engine: Engine, model: Model, dataset: Dataset, test_fraction: float
) -> Metrics:
    context.enter("evaluate")
    return reported(context, engine, engine.evaluate(model, dataset, test_fraction))


def reported(context: Context, engine: Engine, metrics: Metrics) -> Metrics:
    """Keep the curves of what the engine has just scored. Scores that mean nothing are dropped."""
    if why := unjudged(metrics):
        context.notify(why)
        return {}
    if engine.curves:
        context.folder.write(CURVES, json.dumps(engine.curves))
    return metrics


def reading_of(schema: Schema) -> str:
    """Changes with the matrix that the files become."""
    others = {"id": True, "new_readings": True} | old_formats.NEVER_HASHED
    return fingerprint(schema.model_dump(exclude=others, exclude_defaults=True))
