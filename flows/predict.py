"""The predict flow."""

from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from relight.core.data_spec import BlobsData, DataSpec
from relight.core.job import ClusterSpec, OutputSpec, RecoverySpec
from relight.core.result import Result
from relight.flows.prepare import prepare_prediction, unless_prepared
from relight.flows.record.outcome import Outcome, explain_crash
from relight.flows.supervisor import supervise


@flow(validate_parameters=False, persist_result=False, on_crashed=[explain_crash])
def predict(
    model: str = "example@champion",
    data: DataSpec = BlobsData(),
    cluster: ClusterSpec = ClusterSpec(),
    recovery: RecoverySpec = RecoverySpec(),
    output: OutputSpec = OutputSpec(),
    overrides: dict[str, Any] | None = None,
) -> Result:
    """Apply a stored model to new data.

    Args:
        model: A model's folder, name@champion, or name@3 for a version.
        data: The rows to predict. Columns are matched by name.
        cluster: Where to run.
        recovery: How hard to try.
        output: Where the predictions go.
        overrides: Single values to change, such as {"data.path": "/data/today"}.
    """
    tables = {"data": data, "cluster": cluster, "recovery": recovery, "output": output}
    with Outcome("predictions"):
        moment = flow_run.get_scheduled_start_time()
        work = unless_prepared(lambda: prepare_prediction(str(model), tables, overrides, moment))
        return supervise(work)
