"""A search's trials, as MLflow runs."""

from typing import Any

from relight.core.fingerprints import fingerprint
from relight.core.result import Result
from relight.nightly.versions import TAG, registered_name


def log_search(client: Any, experiment: str, result: Result) -> None:
    """As a run for the search, with a run below it for each trial."""
    from mlflow.entities import Metric, Param

    name = registered_name(result.name)
    identity = fingerprint(name, [each.model_dump() for each in result.trials])
    if client.search_runs([experiment], f"tags.`{TAG}search` = '{identity}'", max_results=1):
        return  # The same command was run again.
    search = client.create_run(experiment, run_name=f"{name}-search").info.run_id
    for trial in result.trials:
        tags = {"mlflow.parentRunId": search, f"{TAG}trial": trial.state}
        run = client.create_run(experiment, tags=tags, run_name=f"{name}-trial-{trial.number}").info
        scores = {str(result.tuned_for): trial.value, "seconds": trial.seconds}
        client.log_batch(
            run.run_id,
            metrics=[Metric(k, v, run.start_time, 0) for k, v in scores.items() if v is not None],
            params=[Param(key, str(value)) for key, value in trial.params.items()],
        )
        ending = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}[trial.state]
        client.set_terminated(run.run_id, ending)
    client.log_batch(
        search, params=[Param(k, str(v)) for k, v in (result.best_params or {}).items()]
    )
    client.set_tag(search, f"{TAG}search", identity)
    client.set_terminated(search)
