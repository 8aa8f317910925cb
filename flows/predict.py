"""The predict flow."""

from typing import Any

from prefect import flow

from relight.core.data_spec import DataSpec
from relight.core.job import ClusterSpec, OutputSpec, RecoverySpec
from relight.core.result import Result
from relight.flows.prepare import prepare_prediction
from relight.flows.prepared import unless_prepared
from relight.flows.supervisor import supervise


@flow(validate_parameters=False, persist_result=False)
def predict(
    model: str,
    data: DataSpec,
    cluster: ClusterSpec = ClusterSpec(),
    recovery: RecoverySpec = RecoverySpec(),
    output: OutputSpec = OutputSpec(),
    overrides: dict[str, Any] | None = None,
) -> Result:
    """Apply a stored model to new data.

    Args:
        model: A model's folder, or name@champion.
        data: The rows to predict. Columns are matched by name.
        cluster: Where to run.
        recovery: How hard to try.
        output: Where the predictions go.
        overrides: Single values to change, such as {"data.path": "/data/today"}.
    """
    tables = {"data": data, "cluster": cluster, "recovery": recovery, "output": output}
    return supervise(unless_prepared(lambda: prepare_prediction(model, tables, overrides)))
