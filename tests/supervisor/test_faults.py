"""Real faults in real runs. Each must fire, get the right cause, and change no answer."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import fire_and_forget

import relight
from support.losses import kill_after_checkpoints, slow_checkpoints
from support.runs import Command, wait_for, write_job

pytestmark = pytest.mark.usefixtures("prefect_url")

# Overlapping blobs and no tolerance: the fit takes all its steps, and each one moves the centres.
KMEANS = {
    "data": {"kind": "blobs", "n_samples": 60_000, "n_features": 8, "cluster_std": 6.0},
    "model": {"kind": "kmeans", "n_clusters": 24, "max_iter": 60, "tol": 0},
    "cluster": {"device": "cpu", "n_workers": 2, "memory_limit": "1GiB"},
    "recovery": {"checkpoint_every": 2},
    "output": {"chunk_rows": 500},
}
XGBOOST = KMEANS | {
    "data": {"kind": "blobs", "n_samples": 20_000, "n_features": 8, "cluster_std": 6.0},
    "model": {"kind": "xgboost", "task": "regression", "rounds": 40},
    "output": {},
}


@pytest.fixture(scope="module")
def clean_run(tmp_path_factory, _shared_server):
    runs = {}

    def get(tables):
        kind = tables["model"]["kind"]
        if kind not in runs:
            folder = tmp_path_factory.mktemp(kind)
            runs[kind] = start(folder, tables, env={"PREFECT_API_URL": _shared_server}).finish()
            assert runs[kind].causes == [None]
        return runs[kind]

    return get


def start(folder, tables, *flags, **options):
    job = write_job(folder / "job.toml", **tables)
    return Command("run", job, *flags, out=folder / "out", **options)


def assert_same_answer(run, clean):
    assert run.result["metrics"] == clean.result["metrics"]
    pd.testing.assert_frame_equal(run.predictions(), clean.predictions(), check_exact=True)
    run.assert_left_nothing()


def evidence(run):
    return " ".join(run.result["attempts"][0]["diagnosis"]["evidence"])


def assert_no_step_repeated(run):
    saved = [event["step"] for event in run.events("checkpoint") if event["attempt"] == 1]
    assert run.result["attempts"][1]["resumed_from"] >= saved[-1] > 0


def hold_the_gil(client, cluster, seconds):
    """One call into C on a worker, which computes and never lets go."""
    began = time.thread_time()
    sum(range(10**7))
    numbers = range(int(10**7 * seconds / (time.thread_time() - began)))
    return client.submit(sum, numbers, key="hog", workers=[cluster["workers"][0]["address"]])


@pytest.mark.parametrize(
    ("tables", "fault", "cause", "seen"),
    [
        (XGBOOST, "kill-worker", "worker-lost", "SIGKILL"),
        (XGBOOST, "freeze-worker", "stall", "Worker 0 is frozen"),
        pytest.param(KMEANS, "block-worker", "stall", "_block", marks=pytest.mark.exhaustive),
        (KMEANS, "kill-scheduler", "worker-lost", "scheduler"),
    ],
    ids=lambda value: value["model"]["kind"] if isinstance(value, dict) else value,
)
def test_a_fault_in_the_fit_changes_nothing(tmp_path, clean_run, tables, fault, cause, seen):
    run = start(tmp_path, tables, "--drill", fault).finish()
    assert [event["fault"] for event in run.events("drill")] == [fault]
    assert run.causes == [cause, None]
    assert seen in evidence(run)
    assert_no_step_repeated(run)
    assert_same_answer(run, clean_run(tables))
    assert run.result["fallback"] is None
    assert f"this was the drill {fault}" in run.result["attempts"][0]["diagnosis"]["advice"]
    assert f"in the drill {fault} (" in run.stdout
    assert [each["state_type"] for each in run.flow_runs()] == ["COMPLETED", "FAILED", "COMPLETED"]


def test_a_worker_lost_after_each_of_ten_checkpoints_costs_no_attempt(tmp_path, clean_run):
    run = start(tmp_path, KMEANS, env=slow_checkpoints(tmp_path))
    delays = kill_after_checkpoints(run, [signal.SIGSEGV, signal.SIGTERM, *[signal.SIGKILL] * 8])
    print("median seconds from a kill to the next checkpoint:", np.median(delays))
    run.finish()

    assert run.causes == [None] and run.result["fallback"] is None
    assert [each["preempted"] for each in run.events("worker-lost")] == [False, True] + [False] * 8
    assert len(run.events("worker-joined")) == 10
    assert run.events("worker-leaving")[0]["reason"] == "it was sent SIGTERM"
    assert_same_answer(run, clean_run(KMEANS))


@pytest.mark.exhaustive
def test_a_preempted_booster_saves_first_and_keeps_its_plan(tmp_path, clean_run):
    tables = XGBOOST | {"recovery": {"checkpoint_every": 1, "patience": 1}}
    run = start(tmp_path, tables, "--drill=preempt-worker", env=slow_checkpoints(tmp_path, 0.15))
    run.finish()

    first, second = run.result["attempts"]
    assert first["preempted"] and "no fault" in first["remedy"] and first["plan"] == second["plan"]
    assert_no_step_repeated(run)
    assert_same_answer(run, clean_run(XGBOOST))


def test_a_worker_over_its_memory_limit_gets_smaller_blocks(tmp_path, clean_run):
    run = start(tmp_path, KMEANS, "--drill", "exhaust-memory").finish()
    assert run.causes == ["host-memory", None]
    assert run.result["attempts"][1]["plan"]["memory_scale"] < 1
    assert "Permanent fix" in run.stdout
    assert_no_step_repeated(run)
    # Other blocks sum in another order.
    centers = [relight.load_model(each.out).centers for each in (run, clean_run(KMEANS))]
    np.testing.assert_allclose(*centers, atol=1e-6)
    run.assert_left_nothing()


STARTS_AS_DASK_CUDA_DOES = """
import sys

if "relight.supervisor.attempt.process" in sys.orig_argv:
    import distributed

    class ScaledCluster(distributed.LocalCluster):
        def __init__(self, n_workers, **options):
            super().__init__(n_workers=0, **options)
            self.scale(n_workers)

    distributed.LocalCluster = ScaledCluster
"""


@pytest.mark.exhaustive
def test_a_worker_that_dies_starting_is_not_waited_for(tmp_path, clean_run, deadly_preload):
    (tmp_path / "sitecustomize.py").write_text(STARTS_AS_DASK_CUDA_DOES)
    cluster = KMEANS["cluster"] | {"options": {"preload": [deadly_preload]}}
    run = start(tmp_path, KMEANS | {"cluster": cluster}, env={"PYTHONPATH": str(tmp_path)}).finish()
    assert run.causes == ["worker-lost", None]
    assert run.result["attempts"][0]["stage"] == "provision"
    assert "killed by signal 9" in evidence(run)
    # The failure itself ended the attempt, and not a deadline.
    assert "Nanny failed to start" in (run.out / "attempts/1/exception.txt").read_text()
    assert_same_answer(run, clean_run(KMEANS))


def test_a_kill_during_inference_repeats_no_chunk(tmp_path, clean_run):
    run = start(tmp_path, KMEANS)
    workers = run.await_event("cluster-up")["workers"]
    run.await_event("chunk-done", lambda _: len(run.events("chunk-done")) >= 8)
    os.kill(workers[0]["pid"], signal.SIGKILL)
    committed = {path: path.stat().st_mtime_ns for path in run.out.glob("predictions/part-*")}
    run.finish()
    assert run.causes == [None] and run.result["attempts"][0]["lost_workers"] == ["0"]
    assert {path: path.stat().st_mtime_ns for path in committed} == committed
    assert_same_answer(run, clean_run(KMEANS))


@pytest.mark.exhaustive
def test_a_kill_during_a_checkpoint_write_resumes_from_the_one_before(tmp_path, clean_run):
    run = start(tmp_path, KMEANS, "--set", "recovery.checkpoint_every=1")
    run.await_event("checkpoint", lambda event: event["step"] >= 1)
    attempt = run.attempt_process()

    def newest_is_half_written():
        return not (max((run.out / "checkpoints").iterdir()) / "manifest.json").exists()

    def stopped_while_writing():
        assert attempt.status() != psutil.STATUS_ZOMBIE, "no write was caught"
        if not newest_is_half_written():
            return False
        attempt.suspend()
        wait_for(lambda: attempt.status() == psutil.STATUS_STOPPED, interval=0)
        return newest_is_half_written() or attempt.resume()

    wait_for(stopped_while_writing, interval=0.0002)
    attempt.kill()
    run.finish()
    assert run.causes == ["worker-lost", None]
    assert_no_step_repeated(run)
    assert_same_answer(run, clean_run(KMEANS))


@pytest.mark.exhaustive
def test_a_worker_that_computes_with_the_gil_held_is_left_alone(tmp_path, clean_run):
    run = start(tmp_path, KMEANS)
    cluster = run.await_event("cluster-up")
    run.await_event("checkpoint", lambda event: event["step"] >= 2)
    with run.dask_client() as client:
        # Longer than the deadlines for a frozen worker and for an idle cluster.
        hold_the_gil(client, cluster, 24).result()
    run.finish()
    assert run.causes == [None]
    assert np.diff([event["time"] for event in run.events()]).max() > 10
    assert_same_answer(run, clean_run(KMEANS))


def test_a_killed_supervisor_leaves_nothing_and_resumes_past_damage(tmp_path, clean_run):
    killed = start(tmp_path, KMEANS)
    cluster = killed.await_event("cluster-up")
    killed.await_event("checkpoint", lambda event: event["step"] >= 4)
    with killed.dask_client() as client:
        fire_and_forget(hold_the_gil(client, cluster, 600))
        wait_for(lambda: "hog" in str(client.processing()))

    intruder = start(tmp_path, KMEANS, prefix=("env", "PYTHONPROFILEIMPORTTIME=1")).finish(1)
    assert "Another run" in intruder.stderr
    assert "matplotlib" not in intruder.stderr  # Python can abort if it ends during that import.

    killed.process.kill()
    killed.finish(-signal.SIGKILL)
    wait_for(lambda: not killed.processes(), "the orphans to end")
    killed.assert_left_nothing()
    assert killed.flow_runs()[0]["state_type"] == "CRASHED"

    newest = max(killed.out.glob("checkpoints/*/*.npy"))
    newest.write_bytes(newest.read_bytes()[:-8])
    resumed = start(tmp_path, KMEANS).finish()
    assert "damaged" in resumed.stderr
    assert resumed.result["attempts"][0]["resumed_from"] >= 2
    assert_same_answer(resumed, clean_run(KMEANS))


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name
)
def test_a_signal_cancels_the_run_and_tears_down(tmp_path, number):
    window, terminal = os.openpty()
    in_it = ("sh", "-c", 'exec setsid --ctty "$@" <"$0" >"$0" 2>&1', os.ttyname(terminal))
    prefix = in_it if number == signal.SIGHUP else ()
    run = start(tmp_path, KMEANS, "--set", "model.n_init=10000", prefix=prefix)
    os.set_blocking(window, False)

    def drain():
        with suppress(BlockingIOError):
            os.read(window, 2**16)
        return run.events("checkpoint") or run.process.poll() is not None

    wait_for(drain)
    os.close(window)  # That sends the SIGHUP.
    os.close(terminal)
    for _ in range({signal.SIGINT: 20, signal.SIGTERM: 1}.get(number, 0)):
        run.process.send_signal(number)
        time.sleep(0.02)
    run.finish(128 + number)
    assert "Traceback" not in run.stderr
    assert run.result["status"] == "cancelled"
    assert {each["state_type"] for each in run.flow_runs()} == {"CANCELLED"}
    run.assert_left_nothing()


def test_a_full_disk_is_named_and_the_last_checkpoint_survives(tmp_path, clean_run):
    disk = tmp_path / "out"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        run = start(tmp_path, KMEANS, "--set", "recovery.checkpoint_every=1")
        run.await_event("checkpoint", lambda event: event["step"] >= 2)
        with (disk / "ballast").open("wb", buffering=0) as ballast:

            def fill():
                with suppress(OSError):
                    ballast.write(bytes(2**22))
                return run.process.poll() is not None

            wait_for(fill, interval=0.005)
        run.finish(1)
        assert "the disk is full" in run.stderr and "Traceback" not in run.stderr
        run.assert_left_nothing()

        (disk / "ballast").unlink()
        resumed = start(tmp_path, KMEANS).finish()
        assert resumed.result["attempts"][0]["resumed_from"] >= 2
        assert_same_answer(resumed, clean_run(KMEANS))
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
