"""The doctor flow."""

from typing import Any

from prefect import flow

from relight.core.data_spec import BlobsData, DataSpec
from relight.core.job import ClusterSpec, OutputSpec
from relight.core.job_file import parse_job
from relight.core.model_spec import KMeansSpec, ModelSpec
from relight.core.result import Result
from relight.flows.prepare import prepare_checkup, unless_prepared
from relight.flows.record.outcome import Outcome, explain_crash
from relight.flows.supervisor import supervise


@flow(validate_parameters=False, persist_result=False, on_crashed=[explain_crash])
def doctor(
    cluster: ClusterSpec = ClusterSpec(),
    data: DataSpec = BlobsData(),
    model: ModelSpec = KMeansSpec(),
    output: OutputSpec = OutputSpec(),
    overrides: dict[str, Any] | None = None,
) -> Result:
    """Run every health check on a cluster. The run fails if a check does.

    Args:
        cluster: The cluster to check.
        data: Files that every worker must see.
        model: The model, whose engine decides which failures matter.
        output: A folder that every worker must be able to write.
        overrides: Single values to change, such as {"cluster.protocol": "ucx"}.
    """
    tables = {"cluster": cluster, "data": data, "model": model, "output": output}
    with Outcome("doctor"):
        job = parse_job(tables, overrides)
        return supervise(unless_prepared(lambda: prepare_checkup(job)))
