"""The retrain flow."""

from functools import cache, partial
from typing import Any

from prefect import State, flow
from prefect.runtime import flow_run
from prefect.states import Completed

from relight.core.data_spec import BlobsData, DataSpec
from relight.core.job import ClusterSpec, OutputSpec, RecoverySpec
from relight.core.job_file import load_job, parse_job
from relight.core.job_secrets import secrets_for
from relight.core.model_spec import KMeansSpec, ModelSpec
from relight.core.nightly_spec import PromotionSpec, ScheduleSpec
from relight.core.result import Result
from relight.flows.night import parse_day, prepare_night, reason_to_skip, with_champion
from relight.flows.prepare import prepare_drill, unless_prepared
from relight.flows.record.outcome import Outcome, explain_crash, scheduled_day, tell
from relight.flows.record.ui import publish
from relight.flows.supervisor import supervise
from relight.store.home import relight_home
from relight.store.registry import open_registry, registered_name
from relight.store.tickets import queue_in_order


@flow(validate_parameters=False, persist_result=False, on_crashed=[explain_crash])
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
        secrets_from: A job file that holds the options and the credentials of URLs.
        drill: A fault to rehearse, such as kill-worker.
    """
    tables: dict[str, Any] = {"name": name, "data": data, "model": model, "cluster": cluster}
    tables |= {"recovery": recovery, "output": output, "schedule": schedule, "promotion": promotion}
    with Outcome(name) as outcome:
        job = parse_job(tables, overrides)
        if secrets_from:
            job = parse_job(dict(job), secrets_for(job, load_job(secrets_from)))
        outcome.name, lock = job.name, registered_name(job.name)
        waiting = cache(partial(tell, "queued", "Waiting for another night of this model."))
        # Each night must meet the champion that the one before it left.
        with queue_in_order(relight_home() / "locks" / f"model-{lock}", waiting):
            day = parse_day(date) if date else scheduled_day(job)
            night = unless_prepared(lambda: prepare_night(job, day))
            with open_registry() as registry:
                if why := reason_to_skip(night, registry, str(flow_run.get_id())):
                    return _skip(job.name, why)
                night = with_champion(night, registry)
            return supervise(night, prepare_drill(drill, job))


def _skip(name: str, why: str) -> State[Result]:
    tell("notice", why)
    result = Result(
        name=name, status="completed", path="", notices=[why], flow_run_id=flow_run.get_id()
    )
    publish(result.model_dump(mode="json"))
    return Completed(name="Skipped", message=why, data=result)
