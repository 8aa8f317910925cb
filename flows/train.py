"""The train flow."""

from typing import Any

from prefect import flow

from relight.core.data_spec import BlobsData, DataSpec
from relight.core.dated_paths import fill_dates
from relight.core.job import ClusterSpec, OutputSpec, RecoverySpec
from relight.core.job_file import parse_job
from relight.core.model_spec import KMeansSpec, ModelSpec
from relight.core.result import Result
from relight.flows.prepare import prepare_drill, prepare_training, unless_prepared
from relight.flows.record.outcome import Outcome, explain_crash, scheduled_day
from relight.flows.supervisor import supervise


# Prefect's own validation would end a run with a mistake in it without our message.
@flow(validate_parameters=False, persist_result=False, on_crashed=[explain_crash])
def train(
    data: DataSpec = BlobsData(),
    model: ModelSpec = KMeansSpec(n_clusters=5),
    cluster: ClusterSpec = ClusterSpec(),
    recovery: RecoverySpec = RecoverySpec(),
    output: OutputSpec = OutputSpec(),
    name: str = "job",
    overrides: dict[str, Any] | None = None,
    drill: str | None = None,
) -> Result:
    """Fit a model, score it, and predict every row.

    Args:
        data: What to learn from.
        model: What to learn.
        cluster: Where to run.
        recovery: How hard to try.
        output: Where results go.
        name: Names the run's folder, unless output has a path.
        overrides: Single values to change, such as {"model.n_clusters": 8}.
        drill: A fault to rehearse, such as kill-worker.
    """
    tables = {"data": data, "model": model, "cluster": cluster, "recovery": recovery}
    with Outcome(name) as outcome:
        job = parse_job({**tables, "output": output, "name": name}, overrides)
        outcome.name = job.name
        work = unless_prepared(lambda: prepare_training(fill_dates(job, scheduled_day(job))))
        return supervise(work, prepare_drill(drill, job))
