"""Whole jobs on a real GPU, with real failures."""

import json
import signal

import numpy as np
import pandas as pd
import pytest

import relight
from relight.job.as_work import open_source
from relight.job.spec import Job
from support.losses import kill_after_checkpoints, slow_checkpoints
from support.machine import ROOT
from support.runs import Command, assert_same_but_for_rounding, write_job

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("prefect_url")]

SMALL_SHARE = {"device": "gpu", "gpu_memory_limit": "6GiB"}
BLOBS = {"kind": "blobs", "n_samples": 200_000, "n_features": 16, "cluster_std": 1.0}


def run(folder, *flags, env=None, cluster=None, **tables):
    folder.mkdir(exist_ok=True)
    job = write_job(folder / "job.toml", cluster=SMALL_SHARE | (cluster or {}), **tables)
    command = Command("run", job, *flags, out=folder / "out", env=env).finish()
    command.assert_left_nothing()
    print(command.stdout, [(each["cause"], each["plan"]) for each in command.result["attempts"]])
    return command


def clean_run(folder, **tables):
    """With no memory of the fallback that another run found."""
    return run(folder / "clean", env={"RELIGHT_HOME": str(folder / "other-home")}, **tables)


def final_plan(command):
    plan = command.result["attempts"][-1]["plan"]
    return plan["engine"], plan["device"], plan["protocol"]


@pytest.fixture
def digits(tmp_path):
    from sklearn.datasets import load_digits

    load_digits(as_frame=True).frame.to_parquet(tmp_path / "digits.parquet")
    return {"path": tmp_path / "digits.parquet", "target": "target"}


@pytest.mark.parametrize(
    ("engine", "protocol"), [("cuml", "tcp"), ("blockwise", "tcp"), ("cuml", "ucx")]
)
def test_demo(tmp_path, engine, protocol):
    settings = [f"model.engine={engine}", f"cluster.protocol={protocol}"]
    flags = [f"--set={each}" for each in (*settings, "cluster.gpu_memory_limit=6GiB")]
    demo = Command("demo", *flags, out=tmp_path / "out").finish()
    print(demo.stdout, demo.events("cluster-up"))
    assert demo.causes == [None], demo.stderr
    assert final_plan(demo) == (engine, "gpu", protocol)
    assert demo.result["metrics"]["adjusted_rand"] >= 0.99
    assert len(demo.predictions()) == 1_000_000
    demo.assert_left_nothing()


def test_xgboost_learns_digits(tmp_path, digits):
    trained = run(tmp_path, data=digits, model={"kind": "xgboost"})
    assert trained.causes == [None], trained.stderr
    assert final_plan(trained) == ("xgboost", "gpu", "tcp")
    assert trained.result["metrics"]["accuracy"] >= 0.93
    on_cpu = relight.load_model(trained.out).predict(pd.read_parquet(digits["path"]))
    assert on_cpu["prediction"].tolist() == trained.predictions()["prediction"].tolist()


def test_a_better_challenger_replaces_the_champion(tmp_path, digits):
    for rounds in (2, 30):
        model, out = {"kind": "xgboost", "rounds": rounds}, tmp_path / f"{rounds}-rounds"
        job = write_job(tmp_path / "job.toml", cluster=SMALL_SHARE, data=digits, model=model)
        night = Command("retrain", job, out=out).finish()
        assert final_plan(night) == ("xgboost", "gpu", "tcp")
        night.assert_left_nothing()
    gate = json.loads((out / "promotion.json").read_text())
    assert (gate["promoted"], gate["version"], gate["champion_version"]) == (True, 2, 1)


def test_cuml_falls_back_when_nccl_refuses_two_workers_on_one_card(tmp_path):
    model = {"kind": "kmeans", "n_clusters": 5, "engine": "cuml"}
    trained = run(tmp_path, data=BLOBS, model=model, cluster={"n_workers": 2})
    assert set(trained.causes[:-1]) == {"nccl"}
    assert final_plan(trained) == ("blockwise", "gpu", "tcp")
    assert trained.result["metrics"]["adjusted_rand"] >= 0.99
    assert "Fallback" in trained.stdout
    clean = clean_run(tmp_path, data=BLOBS, model=model | {"engine": "blockwise"})
    assert_same_but_for_rounding(trained, clean)


def test_xgboost_falls_back_to_one_worker_on_one_card(tmp_path, digits):
    trained = run(tmp_path, data=digits, model={"kind": "xgboost"}, cluster={"n_workers": 2})
    assert set(trained.causes[:-1]) == {"nccl"}
    assert final_plan(trained) == ("xgboost", "gpu", "tcp")
    assert trained.result["attempts"][-1]["plan"]["n_workers"] == 1
    assert trained.result["metrics"]["accuracy"] >= 0.93
    clean = clean_run(tmp_path, data=digits, model={"kind": "xgboost"})
    pd.testing.assert_frame_equal(trained.predictions(), clean.predictions(), check_exact=True)


def test_a_pool_too_small_for_the_data_shrinks_the_plan(tmp_path):
    """Relight plans for 6 GiB and is not told of the pool's limit, so allocation really fails."""
    data = BLOBS | {"n_samples": 8_000_000, "n_features": 64}
    tables = {"data": data, "model": {"kind": "kmeans", "n_clusters": 5}}
    trained = run(tmp_path, cluster={"options": {"rmm_maximum_pool_size": "1500MiB"}}, **tables)
    assert set(trained.causes[:-1]) == {"device-memory"}
    assert final_plan(trained) == ("blockwise", "gpu", "tcp")
    assert trained.result["metrics"]["adjusted_rand"] >= 0.99
    assert_same_but_for_rounding(trained, clean_run(tmp_path, **tables))


def test_the_gpu_memory_drill_is_survived(tmp_path):
    model = {"kind": "kmeans", "n_clusters": 5}
    trained = run(tmp_path, "--drill=exhaust-gpu-memory", data=BLOBS, model=model)
    assert trained.causes == ["device-memory", None]
    assert trained.result["metrics"]["adjusted_rand"] >= 0.99
    assert_same_but_for_rounding(trained, clean_run(tmp_path, data=BLOBS, model=model))


@pytest.mark.parametrize(
    ("model", "metric"),
    [({"kind": "kmeans", "n_clusters": 5}, "inertia"), ({"kind": "knn"}, "mean_distance")],
)
def test_data_of_four_times_the_gpus_share_is_streamed(tmp_path, model, metric):
    data = BLOBS | {"n_samples": 4_000_000, "n_features": 256}
    tables = {"data": data, "model": model, "output": {"predictions": False}}
    streamed = run(tmp_path, cluster={"gpu_memory_limit": "1GiB"}, **tables)
    resident = clean_run(tmp_path, cluster={"gpu_memory_limit": "16GiB"}, **tables)
    assert streamed.causes == resident.causes == [None]
    assert final_plan(streamed) == ("blockwise", "gpu", "tcp")
    scores = [each.result["metrics"][metric] for each in (streamed, resident)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-5)


@pytest.mark.parametrize("limit", ["32GiB", "8GiB"])
@pytest.mark.parametrize("kind", ["kmeans", "xgboost"])
def test_answers_are_right_past_two_billion_values(tmp_path, kind, limit):
    data = BLOBS | {"n_samples": 43_000_000, "n_features": 64, "centers": 2}
    model = {"kind": kind} | ({"n_clusters": 2} if kind == "kmeans" else {"rounds": 3})
    done = run(tmp_path, data=data, model=model, cluster={"gpu_memory_limit": limit})
    assert done.causes == [None] and not [
        n for n in done.events("notice") if "external" in n["text"]
    ]
    last = open_source(Job(data=data, model=model)).block(42_990_000, 43_000_000).read().target
    found = pd.read_parquet(done.out / "predictions", filters=[("row", ">=", 42_990_000)])
    assert (
        len(set(zip(found["prediction"], last, strict=True))) == found["prediction"].nunique() == 2
    )
    metrics = done.result["metrics"]
    if kind == "kmeans":
        assert metrics["inertia"] == pytest.approx(43_000_000 * 64, rel=1e-3)
    assert metrics["adjusted_rand" if kind == "kmeans" else "accuracy"] > 0.9999


def test_missing_ucx_restarts_on_tcp(tmp_path, without_ucx):
    model = {"kind": "pca", "n_components": 3, "engine": "cuml"}
    trained = run(tmp_path, data=BLOBS, model=model, cluster={"protocol": "ucx"}, env=without_ucx)
    assert trained.causes == ["ucx", None]
    assert final_plan(trained) == ("cuml", "gpu", "tcp")
    clean = clean_run(tmp_path, data=BLOBS, model=model | {"engine": "blockwise"})
    np.testing.assert_allclose(
        trained.result["metrics"]["explained_variance"],
        clean.result["metrics"]["explained_variance"],
        rtol=1e-4,
    )


def test_cuml_neighbours_with_broken_ucx_finish_on_blockwise(tmp_path):
    data, model = BLOBS | {"n_samples": 20_000}, {"kind": "knn", "engine": "cuml"}
    broken = run(tmp_path, data=data, model=model, env={"UCX_NET_DEVICES": "nosuchdevice0"})
    assert set(broken.causes[:-1]) == {"ucx"}
    assert final_plan(broken) == ("blockwise", "gpu", "tcp")
    healthy = clean_run(tmp_path, data=data, model=model)
    assert final_plan(healthy) == ("cuml", "gpu", "tcp")
    assert healthy.causes == [None], healthy.stderr
    ours, theirs = (np.stack(each.predictions()["neighbors"]) for each in (broken, healthy))
    assert (ours == theirs).mean() >= 0.9999


def test_a_worker_that_dies_starting_is_not_waited_for(tmp_path, deadly_preload):
    model, cluster = {"kind": "kmeans", "n_clusters": 5}, {"options": {"preload": [deadly_preload]}}
    trained = run(tmp_path, data=BLOBS, model=model, cluster=cluster)
    assert trained.causes == ["worker-lost", None]
    assert "Nanny failed to start" in (trained.out / "attempts/1/exception.txt").read_text()
    assert final_plan(trained) == ("blockwise", "gpu", "tcp")


def test_a_graph_killed_midway_resumes(tmp_path):
    tables = {
        "data": BLOBS | {"n_samples": 400_000, "n_features": 128},
        "model": {"kind": "knn"},
        "output": {"chunk_rows": 4000},
    }
    killed = run(tmp_path, "--drill=kill-worker@predict", **tables)
    assert killed.causes == [None] and len(killed.events("worker-joined")) == 1
    lost = killed.events("worker-lost")[0]["time"]
    assert {event["time"] > lost for event in killed.events("chunk-done")} == {False, True}
    clean = clean_run(tmp_path, **tables)
    assert (relight.load_graph(killed.out) != relight.load_graph(clean.out)).nnz == 0
    assert len(killed.predictions()) == 400_000


def test_a_worker_lost_after_each_of_ten_checkpoints_costs_no_attempt(tmp_path):
    tables = {
        "data": BLOBS | {"cluster_std": 6.0},
        "model": {"kind": "kmeans", "n_clusters": 24, "max_iter": 100, "tol": 0},
        "recovery": {"checkpoint_every": 1, "stall_timeout": 120},
    }
    job = write_job(tmp_path / "job.toml", cluster=SMALL_SHARE | {"n_workers": 2}, **tables)
    hurt = Command("run", job, out=tmp_path / "out", env=slow_checkpoints(tmp_path))
    delays = kill_after_checkpoints(hurt, [signal.SIGKILL] * 10)
    print("median seconds from a kill to the next checkpoint:", np.median(delays))
    assert hurt.finish().causes == [None] and final_plan(hurt) == ("blockwise", "gpu", "tcp")
    assert len(hurt.events("worker-joined")) == 10 and hurt.result["fallback"] is None
    clean = clean_run(tmp_path, cluster={"n_workers": 2}, **tables)
    pd.testing.assert_frame_equal(hurt.predictions(), clean.predictions(), check_exact=True)
    hurt.assert_left_nothing()


@pytest.mark.parametrize(
    ("script", "workers", "env", "printed"),
    [
        ("cuml_kmeans", 2, {}, "adjusted Rand index 1.00"),
        ("cuml_kmeans", 1, {"NCCL_NET": "IB"}, "adjusted Rand index 1.00"),
        ("xgboost_dask", 2, {}, "on cuda"),
    ],
)
def test_an_unedited_script_gets_past_nccl(tmp_path, script, workers, env, printed):
    flags = [f"--set=cluster.n_workers={workers}", "--set=cluster.gpu_memory_limit=6GiB"]
    done = Command("exec", "--out", tmp_path, *flags, ROOT / f"examples/{script}.py", env=env)
    done.finish().out = tmp_path
    print(done.stdout, done.stderr[-3000:])
    assert printed in done.stdout and done.causes == [None]
    assert {each["cause"] for each in done.events("healed")} == {"nccl"}
    assert final_plan(done)[1] == "gpu"
    done.assert_left_nothing()


def test_doctor_passes():
    doctor = Command("doctor", "--json", "--set=cluster.gpu_memory_limit=6GiB").finish()
    print(doctor.stdout)
    assert json.loads(doctor.stdout)["ok"]
