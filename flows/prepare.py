"""Turn what was asked for into Work, or raise InputError. No cluster and no server is needed."""

import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import datetime
from typing import Any, TypeVar, cast

from relight.core.dated_paths import day_of, fill_dates
from relight.core.drill import Drill
from relight.core.errors import InputError
from relight.core.job import Job, OutputSpec
from relight.core.job_file import absolute, parse_job
from relight.core.model_spec import XGBoostSpec
from relight.data.base import Schema
from relight.data.sources import open_for_model, open_source
from relight.engines.catalog import load_model
from relight.engines.xgboost_params import check_params
from relight.flows.work import Checkup, Prediction, Training, Work
from relight.store.bundle import bundle_digest
from relight.store.folder import Folder, open_folder
from relight.store.handover import whole_model
from relight.store.run_folder import check_output

W = TypeVar("W", bound=Work)

prepared: ContextVar[Work | None] = ContextVar("prepared", default=None)
"""Work that a flow's caller made from the same parameters, before it started a server."""


def unless_prepared(prepare: Callable[[], W]) -> W:
    return cast(W | None, prepared.get()) or prepare()


def prepare_training(job: Job, precedent: Schema | None = None) -> Training:
    job = fill_dates(job)
    _check_cluster(job)
    if isinstance(job.model, XGBoostSpec):
        check_params(job.model)
    source = open_source(job, precedent)
    check_output(job.output.path, source.paths)
    return Training(job, source)


def prepare_prediction(
    model: str,
    tables: Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    moment: datetime | None = None,
) -> Prediction:
    """`tables` are a job's, less its model. Dates in its paths are those of `moment`, or today."""
    folder = model_folder(model)
    stored = load_model(folder)
    spec = stored.spec.model_copy(update={"engine": "auto"})
    job = parse_job({"name": "predictions", **tables, "model": spec}, overrides)
    job = fill_dates(job, day_of(job, moment))
    if job.model.model_copy(update={"engine": "auto"}) != spec:
        raise InputError("model: a stored model's parameters cannot be changed, only its engine.")
    _check_cluster(job)
    digest = bundle_digest(folder)
    source = open_for_model(job.data, stored.schema)
    check_output(job.output.path, [*source.paths, folder.url])
    return Prediction(job, source, folder, digest)


def prepare_checkup(job: Job) -> Checkup:
    """The job's own output is checked, but the findings go to a folder of their own."""
    job = fill_dates(job)
    _check_cluster(job)
    once = job.recovery.model_copy(update={"max_attempts": 1})
    checkup = job.model_copy(update={"name": "doctor", "recovery": once, "output": OutputSpec()})
    return Checkup(checkup, open_source(job), job.output.path)


def prepare_drill(text: str | None, job: Job) -> Drill | None:
    if text and job.cluster.attached:
        raise InputError("drill: Relight harms no cluster that it did not start.")
    return Drill.parse(text) if text else None


def model_folder(model: str) -> Folder:
    """Where a model is stored, given its folder, its run's, `name@champion` or `name@3`."""
    folder = open_folder(absolute(model), "model")
    registered = re.fullmatch(r"(.+)@(champion|[0-9]+)", model, re.DOTALL)
    if registered and folder.local and not folder.exists():
        from relight.store.registry import open_registry

        with open_registry() as registry:
            return registry.folder(registry.find(*registered.groups()))
    return whole_model(folder)


def _check_cluster(job: Job) -> None:
    if not job.cluster.local:
        from relight.cluster.remote import check_cluster_spec

        check_cluster_spec(job.cluster)
