"""With no set-up, nothing that a run or `relight up` opens lets another user in."""

import json
import os
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest

from relight.supervisor.server import process as server
from support.runs import Command, wait_for, write_job
from support.service import Up
from support.stranger import open_doors, ports_of, socket_admits

pytestmark = pytest.mark.slow
ENDLESS = {
    "data": {"kind": "blobs", "n_samples": 20_000, "cluster_std": 5},
    "model": {"kind": "kmeans", "max_iter": 10**8, "tol": 0},
    "cluster": {"device": "cpu", "n_workers": 1},
}


def others_may_use(path):
    return bool(path.stat().st_mode & 0o077)


def test_a_run_admits_only_its_owner(tmp_path):
    home = tmp_path / "home"
    job = write_job(tmp_path / "job.toml", **ENDLESS)
    run = Command("run", job, out=tmp_path / "out", env={"RELIGHT_HOME": str(home)})
    cluster = run.await_event("cluster-up")
    run.await_event("stage", lambda event: event["stage"] == "fit")
    ports = ports_of(run.processes())
    assert len(ports) >= 5  # Prefect, the scheduler, its dashboard, a nanny and a worker.
    assert open_doors(ports) == []

    with run.dask_client() as client:
        assert list(client.run(os.getpid).values()) == [cluster["workers"][0]["pid"]]
    login = tuple((home / "password").read_text().strip().split(":"))
    dashboard = cluster["dashboard"]
    assert httpx.get(dashboard, auth=login, timeout=120).is_success
    assert httpx.get(dashboard, auth=(login[0], "guess")).status_code == 401
    other_site = {"Origin": "http://other.example"}
    assert httpx.get(dashboard, auth=login, headers=other_site).status_code == 401

    throwaway = run.attempt_process().environ()["PREFECT_API_AUTH_STRING"]
    commands = " ".join(word for process in run.processes() for word in process.cmdline())
    run.process.terminate()
    run.finish(143)
    assert run.causes == [None]
    written = b"".join(path.read_bytes() for path in run.out.rglob("*") if path.is_file())
    for secret in (throwaway, login[1], "PRIVATE KEY"):
        assert secret not in commands + run.stdout + run.stderr
        assert secret.encode() not in written
    private = [home, home / "password", home / "prefect", home / "prefect/prefect.db"]
    assert list(filter(others_may_use, private)) == []


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("made-by-the-user")


@pytest.fixture(scope="module")
def up(home):
    started = Up(home, password=None)
    yield started
    started.stop()


def test_up_admits_only_who_can_read_its_password(up, home):
    assert open_doors(ports_of(up.processes())) == []
    assert (home / "password").read_text().strip() not in up.said
    private = [home / "password", home / "prefect", *home.glob("*.log")]
    assert list(filter(others_may_use, private)) == []


def test_env_prepares_a_shell(up, home):
    script = 'eval "$("$0" -m relight env)"; echo "$PREFECT_API_URL $PREFECT_API_AUTH_STRING"'
    env = os.environ | {"RELIGHT_HOME": str(home)}
    printed = subprocess.check_output(["sh", "-c", script, sys.executable], env=env, text=True)
    url, password = printed.split()
    assert httpx.post(f"{url}/deployments/count", auth=tuple(password.split(":"))).json() == 4
    wrong = Command("env", env=env | {"PREFECT_API_AUTH_STRING": "team:guess"}).finish(1)
    assert (wrong.stdout, "another password" in wrong.stderr) == ("", True)


def test_websockets_refuse_other_sites(up):
    port, password = urlsplit(up.api.url).port, up.api.env["PREFECT_API_AUTH_STRING"]
    origins = {
        None: True,
        f"http://127.0.0.1:{port}": True,
        "http://127.0.0.1:1": False,
        "http://other.example": False,
        "null": False,
    }
    assert {
        each: socket_admits(port, "/api/events/out", password, each) for each in origins
    } == origins


def test_the_server_of_a_killed_up_is_not_trusted(up, tmp_path, monkeypatch):
    monkeypatch.setenv("RELIGHT_HOME", str(tmp_path))
    with subprocess.Popen(["true"]) as ended:
        pass
    for pid, expected in ((up.process.pid, up.api.url), (ended.pid, None)):
        (tmp_path / "server.json").write_text(json.dumps({"url": up.api.url, "pid": pid}))
        assert server.announced_server() == expected


def test_a_retrain_that_cannot_start_is_a_failed_run_with_an_event(up, home, tmp_path):
    job = write_job(tmp_path / "j.toml", **ENDLESS | {"name": "late", "data": {"path": "no.csv"}})
    env = {"RELIGHT_HOME": str(home), "PREFECT_API_URL": up.api.url}  # It finds the password.
    assert "no.csv" in Command("retrain", job, env=env).finish(2).stderr
    (run,) = up.api.flow_runs(state={"type": {"any_": ["FAILED"]}})
    assert up.api.get(f"/flows/{run['flow_id']}")["name"] == "retrain"
    assert up.api.result(run["id"])["cause"] == "input"
    failures = {"event": {"name": ["relight.failure"]}}
    (event,) = wait_for(
        lambda: up.api.post("/events/filter", filter=failures)["events"], interval=1
    )
    assert event["resource"]["prefect.resource.name"] == "late"
    assert "no.csv" in event["payload"]["message"]
