"""The retrain flow."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

from prefect import flow
from prefect.runtime import flow_run
from prefect.states import Completed, State

from relight.core.data_spec import BlobsData, DataSpec
from relight.core.job import ClusterSpec, OutputSpec, RecoverySpec
from relight.core.job_file import load_job, parse_job
from relight.core.job_secrets import secrets_of
from relight.core.model_spec import KMeansSpec, ModelSpec
from relight.core.nightly_spec import PromotionSpec, ScheduleSpec
from relight.core.result import Result
from relight.flows.night import parse_day, prepare_night
from relight.flows.outcome import Outcome, scheduled_day, tell
from relight.flows.prepare import prepare_drill
from relight.flows.prepared import unless_prepared
from relight.flows.retraining import Retraining
from relight.flows.supervisor import supervise
from relight.flows.ui import publish
from relight.store.home import relight_home
from relight.store.locks import queue_for
from relight.store.registry import Version, open_registry, registered_name


@flow(validate_parameters=False, persist_result=False)
def retrain(
    name: str = "example",
    data: DataSpec = BlobsData(),
    model: ModelSpec = KMeansSpec(n_clusters=5),
    cluster: ClusterSpec = ClusterSpec(),
    recovery: RecoverySpec = RecoverySpec(),
    output: OutputSpec = OutputSpec(),
    schedule: ScheduleSpec = ScheduleSpec(),
    promotion: PromotionSpec = PromotionSpec(),
    overrides: dict[str, Any] | None = None,
    date: str | None = None,
    secrets_from: str | None = None,
    drill: str | None = None,
) -> Result | State[Result]:
    """Train a challenger, promote it if it passes the gate, and predict with the champion.

    Args:
        name: The model's name in the registry.
        data: What to learn from. Its path may hold {date}.
        model: What to learn.
        cluster: Where to run.
        recovery: How hard to try.
        output: Where results go.
        schedule: Its time zone decides the run's date.
        promotion: When the challenger replaces the champion.
        overrides: Single values to change, such as {"model.n_clusters": 8}.
        date: The day to run for, such as 2026-01-31. Default: the day it was scheduled for.
        secrets_from: A job file that holds data.storage_options and cluster.options.
        drill: A fault to rehearse, such as kill-worker.
    """
    tables = {"name": name, "data": data, "model": model, "cluster": cluster, "output": output}
    tables |= {"recovery": recovery, "schedule": schedule, "promotion": promotion}
    with Outcome(name) as outcome:
        job = parse_job(tables, overrides)
        if secrets_from:
            job = parse_job(dict(job), secrets_of(load_job(secrets_from)))
        outcome.name, lock = job.name, registered_name(job.name)
        waiting = cache(partial(tell, "queued", "Waiting for another night of this model."))
        # Each night must meet the champion that the one before it left.
        with queue_for(relight_home() / "locks" / f"model-{lock}", waiting):
            day = parse_day(date) if date else scheduled_day(job)
            night = unless_prepared(lambda: prepare_night(job, day))
            with open_registry() as registry:
                versions = registry.versions(job.name)
                if why := _nothing_to_do(night, versions):
                    return _skip(job.name, why)
                champion = registry.champion(job.name)
                if champion and champion.decision is None and champion.replaced:
                    # Its night was killed between moving the alias and saying so.
                    same = champion.origin.fingerprint == night.origin.fingerprint
                    champion = registry.find(job.name, champion.replaced) if same else champion
                if champion:
                    folder = registry.folder(champion)
                    night = replace(night, champion=champion, champion_folder=folder)
            return supervise(night, prepare_drill(drill, job))


def _nothing_to_do(night: Retraining, versions: list[Version]) -> str | None:
    settled = [version for version in versions if version.decision is not None]
    for version in settled:
        if version.origin.flow_run_id == flow_run.get_id():
            return f"This run has already registered {version}."
    if settled and settled[-1].origin.fingerprint == night.origin.fingerprint:
        return f"The data and the job are unchanged since {settled[-1]}."
    return None


def _skip(name: str, why: str) -> State[Result]:
    tell("notice", why)
    result = Result(
        name=name, status="completed", path="", notices=[why], flow_run_id=flow_run.get_id()
    )
    publish(result.model_dump(mode="json"))
    return Completed(name="Skipped", message=why, data=result)
