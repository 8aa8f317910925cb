"""Turn a stored model and new data into work for the supervisor, or raise InputError."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from relight.core.errors import InputError
from relight.data.base import Source
from relight.data.sources import open_for_model
from relight.job.dated_paths import day_of, fill_dates
from relight.job.file import absolute, parse_job
from relight.job.spec import Job
from relight.job.work import work_for
from relight.models.stored import load_model
from relight.store.bundle import bundle_digest
from relight.store.folder import Folder, open_folder
from relight.store.handover import whole_model
from relight.store.run_folder import check_output
from relight.supervisor.work import Work


@dataclass(frozen=True)
class Prediction:
    job: Job
    source: Source
    work: Work
    model: Folder
    digest: str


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
    job.cluster.check()
    digest = bundle_digest(folder)
    source = open_for_model(job.data, stored.schema)
    check_output(job.output.path, [*source.paths, folder.url])
    work = work_for(job, source, "predict", [digest], {"the model": digest})
    return Prediction(job, source, work, folder, digest)


def model_folder(model: str) -> Folder:
    """Where a model is stored, given its folder, its run's, `name@champion` or `name@3`."""
    folder = open_folder(absolute(model), "model")
    registered = re.fullmatch(r"(.+)@(champion|[0-9]+)", model, re.DOTALL)
    if registered and folder.local and not folder.exists():
        from relight.nightly.registry import open_registry

        with open_registry() as registry:
            return registry.folder(registry.find(*registered.groups()))
    return whole_model(folder)
