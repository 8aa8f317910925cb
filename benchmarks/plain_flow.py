"""What `relight run` is timed against: an XGBoost job in plain Prefect and Dask.

python benchmarks/plain_flow.py DATA OUT ROUNDS
"""

import json
import sys
from pathlib import Path

import numpy as np
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect_dask import DaskTaskRunner

WORKERS = 2
PARAMS = {"max_depth": 6, "eta": 0.1}

step = task(cache_policy=NO_CACHE)


@step
def load(path):
    import dask.dataframe as dd

    return dd.read_parquet(path, split_row_groups=False).persist()


@step
def train(client, rows, rounds):
    from xgboost import dask as dxgb

    matrix = dxgb.DaskQuantileDMatrix(client, rows.drop(columns="y"), rows["y"])
    params = {"objective": "binary:logistic", **PARAMS}
    return dxgb.train(client, params, matrix, num_boost_round=rounds)["booster"]


def probabilities(client, booster, rows):
    from xgboost import dask as dxgb

    return dxgb.inplace_predict(client, booster, rows.drop(columns="y"))


@step
def score(client, booster, rows):
    chance, y = client.compute([probabilities(client, booster, rows), rows["y"]], sync=True)
    likelihood = np.where(y, chance, 1 - chance).clip(1e-7)
    return {
        "accuracy": float((likelihood > 0.5).mean()),
        "log_loss": float(-np.log(likelihood).mean()),
    }


@step
def predict(client, booster, rows, path):
    table = probabilities(client, booster, rows).to_frame("probability")
    table.assign(prediction=table["probability"] > 0.5).to_parquet(path)


LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
RUNNER = DaskTaskRunner(
    cluster_kwargs={"n_workers": WORKERS, **LOOPBACK}, client_kwargs={"set_as_default": True}
)


@flow(task_runner=RUNNER)
def plain(data: str, out: Path, rounds: int):
    client = FlowRunContext.get().task_runner.client
    out.mkdir()
    rows = load(data)
    training, held_out = rows.random_split([0.8, 0.2], random_state=0)
    booster = train(client, training, rounds)
    booster.save_model(out / "booster.ubj")
    (out / "result.json").write_text(json.dumps({"metrics": score(client, booster, held_out)}))
    predict(client, booster, rows, out / "predictions")


if __name__ == "__main__":
    plain(*sys.argv[1:])
