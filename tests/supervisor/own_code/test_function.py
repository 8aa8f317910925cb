"""The supervisor keeps a plain function alive."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, get_client
from prefect import flow, task
from prefect.deployments import run_deployment
from prefect.settings import temporary_settings

import relight
from support.manual import blocks, python
from support.runs import wait_for

ONE_CPU = {"device": "cpu", "n_workers": 1}


@pytest.fixture(autouse=True)
def on_the_shared_server(prefect_url):
    with temporary_settings({"api.url": prefect_url}):
        yield


def attempts(folder):
    found = json.loads((folder / "result.json").read_text())["attempts"]
    return [(each["cause"], each["resumed_from"]) for each in found]


def squares_with_faults(folder, faults, **recovery):
    """Each fault strikes once, at the step that it is listed under."""

    @relight.supervised(cluster=ONE_CPU, recovery=recovery, output={"path": str(folder / "run")})
    def add_squares(count):
        saved = relight.restore()
        total, first = (saved.state["total"], saved.step) if saved else (np.zeros(1), 0)
        for number in range(first, count):
            if number in faults and not (struck := folder / str(number)).exists():
                struck.touch()
                faults[number]()
            total += get_client().submit(pow, number, 2).result()
            print(number)
            relight.checkpoint({"total": total}, step=number + 1)
        return total.item()

    return add_squares


def on_a_worker(folder, number):
    def strike():
        if not (struck := folder / "worker").exists():
            struck.touch()
            os.kill(os.getpid(), number)

    return lambda: get_client().submit(strike).result()


@pytest.mark.quick
def test_it_outlives_a_worker_and_resumes_from_its_checkpoint_when_killed(tmp_path, capsys):
    def die():
        # It is this process that reports a lost worker, a moment after the loss.
        wait_for(lambda: "worker-lost" in (tmp_path / "run/events.jsonl").read_text(), "the loss")
        os.kill(os.getpid(), signal.SIGKILL)

    faults = {1: on_a_worker(tmp_path, signal.SIGKILL), 3: die}
    assert squares_with_faults(tmp_path, faults)(6) == 55
    assert attempts(tmp_path / "run") == [("worker-lost", None), (None, 3)]
    printed = capsys.readouterr()
    assert printed.out.split() == list("012345") and "Worker 0 was ended by SIGKILL" in printed.err


def test_it_survives_a_segfault_a_deadlock_and_a_frozen_worker(tmp_path, capsys):
    faults = {
        1: lambda: ctypes.string_at(0),
        2: lambda: get_client().submit(lambda: threading.Event().wait()).result(),
        4: on_a_worker(tmp_path, signal.SIGSTOP),
    }
    assert squares_with_faults(tmp_path, faults, stall_timeout=15)(6) == 55
    assert attempts(tmp_path / "run") == [("worker-lost", None), ("stall", 1), (None, 2)]
    assert capsys.readouterr().out.split() == list("012345")


def test_it_makes_its_own_cluster_with_the_callers_settings(tmp_path):
    @relight.supervised(output={"path": str(tmp_path)})
    def seen():
        os.environ["REGION"] = "north"
        with Client(n_workers=1, threads_per_worker=3, dashboard_address=None) as client:
            on_worker = client.submit(lambda: (os.environ["REGION"], dask.config.get("team")))
            return list(client.nthreads().values()), on_worker.result()

    with dask.config.set(team="sales"):
        assert seen() == ([3], ("north", "sales"))
    assert (tmp_path / "events.jsonl").read_text().count('"cluster-up"') == 1


def test_a_bug_stops_at_once_and_only_the_same_call_resumes(tmp_path):
    add_squares = squares_with_faults(tmp_path, {2: lambda: {}["mine"]})
    with pytest.raises(relight.RunFailedError) as failed:
        add_squares(4)
    assert (failed.value.result.cause, len(failed.value.result.attempts)) == ("user-code", 1)
    first_frame, *_, last = str(failed.value).splitlines()[1:]
    assert "in add_squares" in first_frame and last == "KeyError: 'mine'"
    for count, total, resumed_from in ((3, 5, None), (4, 14, 2), (4, 14, None)):
        assert add_squares(count) == total
        assert attempts(tmp_path / "run") == [(None, resumed_from)]


def test_in_another_flow_quiet_work_is_spared_and_persisted_tasks_run_once(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_LOCAL_STORAGE_PATH", str(tmp_path / "results"))
    calls = tmp_path / "calls"

    @task(persist_result=True)
    def note(word):
        with calls.open("a") as file:
            file.write(f"{word} ")
        return os.getpid()

    @relight.supervised(
        cluster=ONE_CPU,
        recovery={"stall_timeout": 8},
        output={"path": str(tmp_path / "run")},
    )
    def inner():
        assert note.submit("submitted").result() != note("called")
        if not relight.restore():
            relight.checkpoint({}, step=1)
            os.kill(os.getpid(), signal.SIGKILL)
        until = time.monotonic() + 12
        while time.monotonic() < until:
            pass
        return relight.current_plan().n_workers

    assert flow(lambda: inner() + 1, name="outer")() == 2
    assert calls.read_text() == "submitted called "
    assert attempts(tmp_path / "run") == [("worker-lost", None), (None, 1)]


def test_an_estimator_resumes_by_itself(tmp_path):
    rows = np.random.default_rng(0).normal(size=(20_000, 8))
    settings = {"n_clusters": 20, "max_iter": 40, "tol": 0, "random_state": 0}

    @relight.supervised(
        cluster=ONE_CPU,
        recovery={"checkpoint_every": 5},
        output={"path": str(tmp_path / "run")},
        drill="kill-scheduler",
    )
    def centers():
        return relight.KMeans(**settings).fit(da.from_array(rows, (5000, 8))).cluster_centers_

    np.testing.assert_allclose(centers(), relight.KMeans(**settings).fit(rows).cluster_centers_)
    (cause, _), (_, resumed_from) = attempts(tmp_path / "run")
    assert cause == "worker-lost" and resumed_from >= 5


NOTEBOOK = """
from jupyter_client.manager import run_kernel

cells = ["import relight, distributed\\nBASE = 40", CELL, "print(answer(2))"]
with run_kernel() as kernel:
    for cell in cells:
        assert kernel.execute_interactive(cell)["content"]["status"] == "ok"
"""


def test_it_works_in_a_notebooks_kernel(tmp_path):
    cell = f"""@relight.supervised(cluster={ONE_CPU})
def answer(n): return distributed.get_client().submit(lambda: BASE + n).result()"""
    assert python(f"CELL = {cell!r}{NOTEBOOK}", tmp_path).split()[-1] == "42"


def test_the_manuals_function_runs_as_a_script_and_as_a_deployment(tmp_path):
    (source,) = blocks("docs/own-code.md", "python")
    assert python(source, tmp_path) == "30.0\n"
    serve = "if __name__ == '__main__':\n    fit.serve(name='nightly', parameters={'steps': 3})"
    (tmp_path / "served.py").write_text(source.replace("print(fit(5))", serve))
    env = os.environ | {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "PYTHONUNBUFFERED": "1"}
    command, log = [sys.executable, "served.py"], tmp_path / "log"
    with log.open("w") as file:
        runner = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=file, stderr=file)
    try:
        wait_for(lambda: "fit/nightly" in log.read_text() or runner.poll() is not None)
        state = run_deployment("fit/nightly", poll_interval=1).state
        assert state.is_completed(), log.read_text()
    finally:
        runner.terminate()
        runner.wait()
    assert attempts(tmp_path / "runs/fit") == [(None, None)]
