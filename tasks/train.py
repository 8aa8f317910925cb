"""Fit one model, score it and predict its rows: a `[model]` job, or one step of several."""

from relight.core.result import Metrics
from relight.data.base import Dataset
from relight.job.spec import Job
from relight.supervisor.context import Context
from relight.tasks.data import keep_sample
from relight.tasks.fit import evaluate, fit, start_engine
from relight.tasks.predict import predict
from relight.tasks.refit import refit


def train_model(context: Context, job: Job, dataset: Dataset, *, profiled: bool = False) -> Metrics:
    engine = start_engine(context, job.model)
    judged, dataset = fit(context, job, engine, dataset, profiled=profiled)
    metrics = evaluate(context, engine, judged, dataset, job.test_fraction)
    model = refit(context, job, engine, judged, dataset)
    keep_sample(context, model, engine.resident.reading(dataset))
    if job.output.predictions:
        predict(context, job, engine, model, dataset, own_rows=True, judged=judged)
    engine.close()
    return metrics
