"""Turn a job into one night's work, or raise InputError. No cluster and no server is needed."""

from dataclasses import replace
from datetime import date

from relight.core.dated_paths import fill_dates, reads_by_date
from relight.core.errors import InputError
from relight.core.fingerprints import fingerprint
from relight.core.job import Job
from relight.core.promotion import check_gate
from relight.data.base import Schema
from relight.engines.catalog import check_against_data, load_model
from relight.flows.prepare import prepare_training
from relight.flows.retraining import Retraining
from relight.store.home import default_run_folder
from relight.store.registry import Origin, Registry, open_registry

TEST_FRACTION = 0.1
"""For KMeans and PCA, which otherwise hold nothing out."""


def parse_day(given: str) -> date:
    try:
        return date.fromisoformat(str(given))
    except ValueError:
        raise InputError(f"date: {given!r:.80} is not a date, such as 2026-01-31.") from None


def check_nightly(job: Job) -> None:
    """What can be known of a job before its data is there."""
    check_gate(job)
    if job.data.test_fraction == 0 and job.model.kind != "knn":
        raise InputError("data.test_fraction: retraining compares on held-out rows, so not 0.")


def prepare_night(job: Job, day: date) -> Retraining:
    check_nightly(job)
    data_date = day.isoformat() if reads_by_date(job) else ""
    if job.data.test_fraction is None and job.model.kind in ("kmeans", "pca"):
        data = job.data.model_copy(update={"test_fraction": TEST_FRACTION})
        job = job.model_copy(update={"data": data})
    training = prepare_training(fill_dates(job, day), _champion_schema(job.name))
    check_against_data(job, training.source.schema)
    job, gate = training.job, job.promotion.model_dump(exclude_defaults=True)
    origin = Origin(
        kind=job.model.kind,
        fingerprint=fingerprint(training.fingerprint, gate),
        data_fingerprint=training.source.fingerprint,
        data_date=data_date,
    )
    # Named for what it computes, so that a retry resumes, and so does the same command.
    folder = job.output.path or default_run_folder(job.name, origin.fingerprint[:12])
    job = job.model_copy(update={"output": job.output.model_copy(update={"path": folder})})
    return Retraining(job, training.source, origin)


def _champion_schema(name: str) -> Schema | None:
    with open_registry() as registry:
        champion = registry.champion(name)
        return load_model(registry.folder(champion)).schema if champion else None


def reason_to_skip(night: Retraining, registry: Registry, flow_run_id: str) -> str | None:
    settled = [each for each in registry.versions(night.job.name) if each.decision is not None]
    for version in settled:
        if version.origin.flow_run_id == flow_run_id:
            return f"This run has already registered {version}."
    same = settled and settled[-1].origin.fingerprint == night.origin.fingerprint
    if same and not registry.is_gone(settled[-1]):
        return f"The data and the job are unchanged since {settled[-1]}."
    return None


def with_champion(night: Retraining, registry: Registry) -> Retraining:
    champion = registry.champion(night.job.name)
    if champion and night.left_unsettled(champion):
        # This night was killed just after it moved the alias: it meets its old rival again.
        champion = registry.find(champion.name, champion.replaced) if champion.replaced else None
    if not champion:
        return night
    return replace(night, champion=champion, champion_folder=registry.folder(champion))
