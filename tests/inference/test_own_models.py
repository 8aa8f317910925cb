"""Whole runs with models of the user's own."""

import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from support.runs import Command

pytestmark = pytest.mark.usefixtures("prefect_url")
TWO = ["--set=cluster.n_workers=2", "--set=cluster.device=cpu"]

TOUCHY = """
import ctypes, os
import numpy as np

class Touchy:
    def __init__(self):
        with open(os.path.join(os.path.dirname(__file__), "loads"), "a") as loads:
            loads.write("x")

    def __call__(self, frame):
        if (frame.text == "poison").any():
            raise ValueError("cannot take poison")
        if (frame.text == "dynamite").any():
            ctypes.string_at(0)
        return {"length": frame.text.str.len(), "vector": np.outer(frame.x, [1, 2])}
"""


def test_one_raising_and_one_crashing_row_among_twenty_thousand(tmp_path):
    frame = pd.DataFrame({"key": [f"{n:06}" for n in range(20_000)], "x": np.arange(20_000) / 2})
    frame["text"] = frame.key.str.lstrip("0") + " words"
    frame.loc[[12_345, 17_000], "text"] = ["poison", "dynamite"]
    frame.to_csv(data := tmp_path / "rows.csv", index=False)
    (tmp_path / "touchy.py").write_text(TOUCHY)
    arguments = [
        "predict",
        f"python:{tmp_path}/touchy.py:Touchy",
        data,
        "--set=output.keep=['key']",
    ]
    arguments += ["--set=cluster.n_workers=1", "--set=output.chunk_rows=4000"]

    stopped = Command(*arguments, out=tmp_path / "out").finish(1)
    assert f"{data}, line 12,347" in stopped.stderr and "Column 'text'" in stopped.stderr
    assert stopped.causes == ["user-code"] and (tmp_path / "loads").read_text() == "x"
    kept = {path: path.stat().st_mtime_ns for path in stopped.out.glob("predictions/*")}
    run = Command(*arguments, "--set=data.bad_rows=set-aside", out=tmp_path / "out").finish()

    assert len(kept) == 3 and {path: path.stat().st_mtime_ns for path in kept} == kept
    rejected = pd.read_parquet(run.out / "rejected").set_index("row").reason
    assert rejected.index.tolist() == [12_345, 17_000] and run.result["rejected"] == 2
    assert "cannot take poison" in rejected[12_345] and "SIGSEGV" in rejected[17_000]
    found, good = run.predictions(), frame.drop(rejected.index)
    assert found.key.tolist() == frame.key.tolist() and found.length[rejected.index].isna().all()
    assert found.length[good.index].tolist() == good.text.str.len().tolist()
    assert np.stack(found.vector[good.index])[:, 1].tolist() == (2 * good.x).tolist()
    assert run.causes == [None]
    run.assert_left_nothing()


REGISTER = """
import mlflow, pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

frame = pd.read_parquet("rows.parquet")
encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
pipeline = make_pipeline(encode, LogisticRegression()).fit(frame, frame.x + (frame.kind == "a") > 1)
how = {"pip_requirements": [], "serialization_format": "cloudpickle"}
mlflow.sklearn.save_model(pipeline, "model", **how)
client = mlflow.MlflowClient()
client.create_registered_model("churn")
client.create_model_version("churn", __import__("os").path.abspath("model"))
client.set_registered_model_alias("churn", "live", "1")
pd.DataFrame({"expected": pipeline.predict(frame)}).to_parquet("expected.parquet")
"""


def test_an_mlflow_pipeline_equals_its_own_predict_though_a_worker_is_killed(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"kind": rng.choice(list("abc"), 30_000), "x": rng.normal(size=30_000)})
    frame.to_parquet(tmp_path / "rows.parquet")
    env = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    subprocess.run([sys.executable, "-c", REGISTER], cwd=tmp_path, env=os.environ | env, check=True)

    arguments = [
        "mlflow:models:/churn@live",
        tmp_path / "rows.parquet",
        "--set=output.chunk_rows=100",
    ]
    run = Command("predict", *arguments, *TWO, out=tmp_path / "out", env=env)
    workers = run.await_event("cluster-up")["workers"]
    run.await_event("chunk-done", lambda _: len(run.events("chunk-done")) >= 10)
    os.kill(workers[0]["pid"], signal.SIGKILL)
    run.finish()

    assert run.causes == [None] and len(run.events("worker-lost")) == 1
    assert "This run uses mlflow:models:/churn/1." in run.result["notices"]
    expected = pd.read_parquet(tmp_path / "expected.parquet").expected
    assert run.predictions().prediction.tolist() == expected.tolist()
    run.assert_left_nothing()
