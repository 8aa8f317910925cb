"""One real `relight up`, used as a team would use it. The tests tell one story, in order."""

import json
import re
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from shutil import which
from uuid import uuid4
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import relight
from relight.deployments.automations import ZOMBIES, zombie_automation
from relight.internals.prefect import is_made_up
from relight.nightly.versions import registered_name
from support.browser import browser_page
from support.manual import blocks, shell
from support.runs import Command, read_predictions, wait_for, write_job
from support.service import FINAL, Up, webhook

# Run alone, one test sets up all three nights.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

NAME = "../<img src=x onerror=alert(1)> **churn**"
COLUMN = "<b>_spend_</b>"
NIGHTLY = f"retrain/nightly-{registered_name(NAME)}"
ZONE = "Pacific/Kiritimati"
SECRET = "hunter2-hunter2"
ENDLESS = {
    "data": {"kind": "blobs", "n_samples": 50_000, "cluster_std": 5},
    "model": {"kind": "kmeans", "max_iter": 10**8, "tol": 0},
    "cluster": {"n_workers": 1, "device": "cpu"},
    "recovery": {"checkpoint_every": 50},
}


def customers(rows):
    """A longer table begins with the rows of a shorter one."""
    features = np.random.default_rng(0).normal(size=(rows, 3))
    table = pd.DataFrame(features, columns=["age", "visits", COLUMN])
    return table.assign(left=np.where(table["age"] * table["visits"] > 0, "yes", "no"))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def job(root):
    today = datetime.now(ZoneInfo(ZONE)).date()
    for day in (today, today + timedelta(days=1)):  # Midnight may come first.
        customers(300).to_csv(root / f"{day}.csv", index=False)
    return write_job(
        root / "job.toml",
        name=NAME,
        data={"path": "{date}.csv", "target": "left", "storage_options": {"token": SECRET}},
        model={"kind": "xgboost", "rounds": 30},
        cluster={"n_workers": 1, "device": "cpu"},
        schedule={"cron": "* * * * *", "timezone": ZONE},
    )


@pytest.fixture(scope="module")
def up(root, job):
    started = Up(root / "home", job)
    yield started
    started.process.kill()


@pytest.fixture(scope="module")
def api(up):
    return up.api


@pytest.fixture(scope="module")
def notes(api):
    """What a webhook has been sent, once `relight up --notify` names it."""
    with webhook() as (url, received):
        (schema,) = api.post(
            "/block_schemas/filter",
            block_schemas={
                "block_type_id": {"any_": [api.get("/block_types/slug/custom-webhook")["id"]]}
            },
        )
        api.post(
            "/block_documents/",
            name="team",
            block_schema_id=schema["id"],
            block_type_id=schema["block_type_id"],
            data={"name": "team", "url": url, "json_data": {"a": "{{subject}}", "b": "{{body}}"}},
        )
        yield lambda subject: [note["b"] for note in received if note["a"].startswith(subject)]


@pytest.fixture
def models(up, monkeypatch):
    monkeypatch.setenv("RELIGHT_HOME", up.env["RELIGHT_HOME"])
    return lambda *arguments: Command("models", *arguments).finish().stdout


@pytest.fixture(scope="module")
def first_night(api):
    nightly = api.deployment(NIGHTLY)
    ours = {"deployment_id": {"any_": [nightly["id"]]}}

    def begun():
        return [run for run in api.flow_runs(**ours) if run["state_type"] != "SCHEDULED"]

    wait_for(begun, "the schedule", interval=0.5)
    path = f"/deployments/{nightly['id']}/schedules/{nightly['schedules'][0]['id']}"
    api.http.patch(path, json={"active": False}).raise_for_status()
    wait_for(lambda: all(run["state_type"] in FINAL for run in begun()), "it", interval=0.5)
    (run,) = [run for run in begun() if run["state_name"] != "Skipped"]
    return run


@pytest.fixture(scope="module")
def second_up(up, api, job, root, notes, first_night):
    """What Prefect held before and after it."""

    def held():
        fields = ("id", "version", "schedules", "parameters", "paused")
        deployments = api.post("/deployments/filter", sort="CREATED_DESC")
        return [[each[key] for key in fields] for each in deployments], api.get(
            f"/automations/{zombies(api)['id']}"
        )

    before = held()
    again = Up(root / "home", job, "--notify", "custom-webhook/team")
    again.stop()
    assert again.api.url == api.url
    return before, held()


@pytest.fixture(scope="module")
def later_nights(api, root, first_night, second_up):
    shuffled = customers(2000)
    shuffled["left"] = np.random.default_rng(1).permutation(shuffled["left"])
    shuffled[COLUMN] += 5
    shuffled.to_csv(root / "2100-01-02.csv", index=False)
    second = api.start(NIGHTLY, date="2100-01-02")
    api.finish(second)

    customers(4000).to_csv(root / "2100-01-03.csv", index=False)
    parameters = json.dumps({"date": "2100-01-03", "drill": "kill-worker"})
    api.prefect(
        "deployment", "run", NIGHTLY, "--params", parameters, "--flow-run-name", "3", "--watch"
    )
    return second, api.flow_runs(name={"any_": ["3"]})[0]["id"]


@contextmanager
def logged_in(api, path):
    with browser_page() as page:
        page.goto(f"{api.site}/v2{path}")
        page.locator("input[type=password]").fill(api.env["PREFECT_API_AUTH_STRING"])
        page.keyboard.press("Enter")
        yield page


def zombies(api):
    (found,) = api.post("/automations/filter", automations={"name": {"any_": [ZOMBIES]}})
    return found


def decision(api, run):
    return json.loads(Path(api.result(run)["path"], "promotion.json").read_text())


def test_it_serves_on_loopback_behind_its_password(up, api):
    assert api.http.post("/deployments/filter", auth=None).status_code == 401
    for path in ("/metrics", f"/relight/runs/{uuid4()}/report"):
        for login in (None, ("team", "wrong")):
            assert api.http.get(api.site + path, auth=login).status_code == 401
    listening = {
        each.laddr.ip
        for process in up.processes()
        for each in process.net_connections()
        if each.status == psutil.CONN_LISTEN
    }
    assert listening == {"127.0.0.1"}
    other_site = api.http.get("/health", headers={"Origin": "http://other.example"})
    assert "access-control-allow-origin" not in other_site.headers
    assert not api.deployment("retrain/nightly")["schedules"][0]["active"]


def test_a_mistake_fails_the_run_with_our_message(api):
    mistakes = {
        api.start("train/on-demand", overrides={"model.n_cluster": 3}): "mean model.n_clusters?",
        api.start(
            "train/on-demand", data={"path": "absent.csv"}, cluster={"device": "CPU"}
        ): "absent.csv",
        api.start("predict/on-demand"): "The registry has no model 'example'",
    }
    misspelled = api.start("doctor/on-demand", modle={})
    for run, expected in mistakes.items():
        message = api.finish(run, "Failed")
        assert message.startswith("Failed. ") and expected in message
        assert api.result(run)["cause"] == "input"
    kept = api.get(f"/flow_runs/{next(iter(mistakes))}")["parameters"]
    assert kept == {"overrides": {"model.n_cluster": 3}}
    wait_for(lambda: api.state(misspelled)["type"] == "FAILED", "Failed", interval=0.5)
    assert "Did you mean model?" in api.state(misspelled)["message"]


@pytest.mark.skipif(not (which("curl") and which("jq")), reason="needs curl and jq")
def test_the_manuals_rest_calls(api, root, first_night):
    (script,) = blocks("docs/operations.md", "sh")
    state, _, result = shell(script, root, api.env).partition("\n")
    assert state == "COMPLETED"
    assert relight.load_model(json.loads(result)["path"]).centers.shape == (12, 2)


def test_a_copy_of_that_run_hides_nothing_from_the_form(api):
    if not (runs := api.flow_runs(idempotency_key={"any_": ["segments-2026-01-31"]})):
        pytest.skip("the manual's run was not made")
    with logged_in(api, f"/runs/flow-run/{runs[0]['id']}") as page:
        page.get_by_role("button", name="Open menu").first.click()
        page.get_by_text("Copy to new run").click()
        assert page.get_by_label("N Clusters").input_value() == "12"
        assert is_made_up(page.get_by_label("Run Name").input_value())
        page.get_by_label("N Clusters").fill("3")
        field = page.locator("div.group", has=page.get_by_text("overrides (Optional)")).last
        field.locator(".cm-content", has_text="{}").wait_for()
        editor, typed = field.locator(".cm-content"), '{"model.seed": 7}'

        def holds_only_what_is_typed():
            editor.fill(typed)  # As it gets the focus, the editor may drop the selection.
            page.wait_for_timeout(300)
            return editor.inner_text() == typed

        wait_for(holds_only_what_is_typed, "the overrides")
        page.route("**/create_flow_run", lambda route: route.abort())  # It need not run.
        with page.expect_request("**/create_flow_run") as sent:
            page.get_by_role("button", name="Submit").click()
        parameters = sent.value.post_data_json["parameters"]
    assert parameters["model"]["n_clusters"] == 3
    assert json.loads(parameters["overrides"]["value"]) == {"model.seed": 7}


def test_the_schedule_fires_and_the_first_model_is_promoted(api, root, first_night):
    assert first_night["auto_scheduled"]
    api.finish(first_night["id"])
    assert decision(api, first_night["id"])["promoted"]
    folder = api.result(first_night["id"])["path"]
    assert Path(folder).parent == root / "home/runs"
    assert len(read_predictions(folder)) == 300


def test_a_second_up_changes_nothing(second_up):
    before, after = second_up
    assert len(before[0]) == 5
    assert before == after


def test_three_nights_then_a_rollback(api, root, first_night, later_nights, models, notes):
    second, third = later_nights
    rejected, promoted = decision(api, second), decision(api, third)
    assert [rejected[key] for key in ("promoted", "version", "champion_version")] == [False, 2, 1]
    assert [each["feature"] for each in rejected["drift"] if each["drifted"]] == [COLUMN]
    assert [promoted[key] for key in ("promoted", "version", "champion_version")] == [True, 3, 1]
    assert promoted["challenger"]["accuracy"] > promoted["champion"]["accuracy"] > 0.7
    assert [each["cause"] for each in api.result(third)["attempts"]] == ["worker-lost", None]

    listed = json.loads(models("list", "--json"))
    assert [(each["version"], each["champion"], each["attempts"]) for each in listed] == [
        (1, False, 1),
        (2, False, 1),
        (3, True, 2),
    ]
    fired = datetime.fromisoformat(first_night["expected_start_time"]).astimezone(ZoneInfo(ZONE))
    assert date.fromisoformat(listed[0]["data_date"]) == fired.date()
    for run, day, winner in ((second, "2100-01-02", 1), (third, "2100-01-03", 3)):
        expected = relight.load_model(f"{NAME}@{winner}").predict(pd.read_csv(root / f"{day}.csv"))
        found = read_predictions(api.result(run)["path"])
        assert found["prediction"].tolist() == expected["prediction"].tolist()

    assert "@1 is the champion again" in models("rollback", NAME)
    assert relight.load_model(f"{NAME}@champion").folder.url == (
        relight.load_model(f"{NAME}@1").folder.url
    )
    wait_for(lambda: len(notes("relight.promotion")) == 2 and notes("relight.drift"), "webhooks")
    assert "Version 2: Not promoted" in notes("relight.promotion")[0]


def test_unchanged_retried_and_failed_nights_leave_the_registry_alone(
    api, root, first_night, later_nights, models, notes
):
    before = models("list", "--json")
    unchanged = api.start(NIGHTLY, key="once", date="2100-01-03")
    assert api.start(NIGHTLY, key="once", date="2100-01-03") == unchanged
    customers(500).drop(columns="age").to_csv(root / "2100-01-04.csv", index=False)
    narrower = api.start(NIGHTLY, date="2100-01-04")
    api.set_state(first_night["id"], "SCHEDULED", "AwaitingRetry")

    skipped = api.finish(unchanged, "Skipped")
    assert "unchanged since" in skipped and f"The champion is {registered_name(NAME)}@1" in skipped
    assert "already registered" in api.finish(first_night["id"], "Skipped")
    assert "promotion.on_schema_change" in api.finish(narrower, "Failed")
    assert models("list", "--json") == before
    assert "'age'" in wait_for(lambda: notes("relight.failure"), "the webhook")[0]
    kept = [path for path in (root / "home").rglob("*") if path.is_file()]
    assert [path for path in kept if SECRET.encode() in path.read_bytes()] == []


def test_a_recovered_run_in_the_browser(api, later_nights):
    second, third = later_nights
    ui, artifacts = f"{api.site}/v2", api.artifacts(third)
    with logged_in(api, f"/runs/flow-run/{third}") as page:
        alerts = []
        page.on("dialog", alerts.append)
        page.get_by_text("Attempt 1 failed (worker-lost) in the drill").wait_for()
        page.get_by_role("tab", name="Subflow Runs").click()
        for number in (1, 2):
            page.get_by_role("link", name=f"{number}: xgboost on cpu").first.wait_for()
        for artifact, text in (
            (artifacts["relight-health"], "pass"),
            (artifacts["relight-failure"], "A worker was lost"),
            (artifacts["relight-summary"], f"{NAME}: completed"),
            (artifacts["relight-promotion"], f"{NAME}: version 3 is the new champion"),
            (api.artifacts(second)["relight-promotion"], COLUMN),
        ):
            page.goto(f"{ui}/artifacts/artifact/{artifact['id']}")
            page.get_by_text(text).first.wait_for()

        page.goto(f"{ui}/runs/flow-run/{third}")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("relight-report").click()
        # The address changes first, while the run's cards and their links are still shown.
        page.get_by_role("tab", name="Subflow Runs").wait_for(state="detached")
        page.get_by_role("link", name="Open the report", exact=True).last.click()
        page.wait_for_url("**/report")
        report = page.frame_locator("iframe")
        report.get_by_role("heading", name="Health").wait_for()
        shown = report.locator("body").text_content()
        for text in (NAME, COLUMN, "A worker was lost", "rows that neither trained on"):
            assert text in shown
        assert "of 3 features" in shown and "dmesg" not in shown
        assert (alerts, report.locator("img").count()) == ([], 0)

        page.evaluate("localStorage.clear()")
        page.reload()
        page.get_by_role("link", name="Log in to the UI").wait_for()
        assert page.locator("iframe").count() == 0


def test_what_the_morning_shows(api, later_nights):
    second, third = later_nights
    message, address = api.state(third)["message"].split(" The report is ")
    assert message.startswith("Completed after a drill: roc_auc ") and "Promoted." in message
    assert address == f"{api.site}/relight/runs/{third}/report"
    rejected = api.http.get(f"{api.site}/relight/runs/{second}/report")
    assert "The predictions are those of the champion, version 1" in rejected.text
    assert rejected.headers["content-security-policy"].startswith("sandbox;")
    assert api.http.get(f"{api.site}/relight/runs/{uuid4()}/report").status_code == 404

    families = text_string_to_metric_families(api.http.get(f"{api.site}/metrics").text)
    scores = {
        (sample.labels["name"], sample.labels["status"]): sample.value
        for family in families
        for sample in family.samples
        if family.name == "relight_runs"
    }
    assert scores[NAME, "completed"] >= 2


def test_the_automation_crashes_only_silent_runs_of_ours(api):
    quick = zombie_automation().model_dump(mode="json", exclude_unset=True)
    quick["trigger"]["within"] = 10  # Prefect's least.
    installed = api.post("/automations/", **quick | {"name": "quick"})
    flow = api.deployment("train/on-demand")["flow_id"]

    def beat(run, tag="relight"):
        event = {
            "id": str(uuid4()),
            "occurred": datetime.now(UTC).isoformat(),
            "event": "prefect.flow-run.heartbeat",
            "resource": {"prefect.resource.id": f"prefect.flow-run.{run}"},
            "related": [
                {"prefect.resource.id": f"prefect.tag.{tag}", "prefect.resource.role": "tag"}
            ],
        }
        api.http.post("/events", json=[event]).raise_for_status()

    finished, foreign, silent = (
        api.post("/flow_runs/", flow_id=flow, tags=[tag], state={"type": "RUNNING"})["id"]
        for tag in ("relight", "theirs", "relight")
    )
    api.set_state(finished, "COMPLETED")
    beat(finished)  # It was still on its way.
    beat(foreign, "theirs")
    beat(silent)
    assert "heartbeats stopped" in api.finish(silent, "Crashed")
    assert [api.state(run)["type"] for run in (finished, foreign)] == ["COMPLETED", "RUNNING"]
    api.http.delete(f"/automations/{installed['id']}")


class Endless:
    """A fit that goes on until something ends it."""

    def __init__(self, api, folder):
        self.api, self.folder = api, folder
        self.id = api.start("train/on-demand", **ENDLESS, output={"path": str(folder)})

    def events(self, name):
        path = self.folder / "events.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def await_another(self, name):
        seen = len(self.events(name))
        return wait_for(lambda: self.events(name)[seen:], name, interval=0.2)[0]

    def assert_ended(self, name):
        self.api.finish(self.id, name)
        workers = [each["pid"] for up in self.events("cluster-up") for each in up["workers"]]
        wait_for(lambda: not any(map(psutil.pid_exists, workers)), "the workers' end")
        attempts = self.api.attempts
        wait_for(lambda: all(each["state_type"] in FINAL for each in attempts(self.id)), "attempts")

    def retry(self):
        last = self.events("checkpoint")[-1]["step"]
        self.api.set_state(self.id, "SCHEDULED", "AwaitingRetry")
        assert self.await_another("resumed")["step"] >= last


@pytest.fixture(scope="module")
def endless(api, root, first_night):
    run = Endless(api, root / "endless")
    run.await_another("checkpoint")
    return run


def test_a_killed_runner_leaves_nothing_running_and_is_replaced(up, endless, notes, second_up):
    (runner,) = up.part("relight.deployments.runner")
    runner.kill()
    endless.assert_ended("Crashed")
    wait_for(lambda: notes("Crashed"), "the webhook")
    endless.retry()


def test_a_killed_server_comes_back_and_the_fit_goes_on(up, api, endless):
    (server,) = up.part("relight.supervisor.server.app")
    clusters = len(endless.events("cluster-up"))
    server.kill()
    assert any("server had stopped" in line for line in up.process.stdout)
    endless.await_another("checkpoint")
    assert len(endless.events("cluster-up")) == clusters
    assert api.state(endless.id)["type"] == "RUNNING"


def test_a_run_queues_until_the_holder_is_cancelled_and_retry_resumes(api, endless):
    waiting = api.start("doctor/on-demand", cluster=ENDLESS["cluster"])
    wait_for(lambda: "Waiting for this machine's CPUs" in api.log(waiting), "it", interval=0.5)
    assert api.attempts(waiting) == []
    api.set_state(endless.id, "CANCELLING")
    endless.assert_ended("Cancelled")
    assert re.match(r"Completed: \d+ checks passed", api.finish(waiting))
    assert json.loads((endless.folder / "result.json").read_text())["status"] == "cancelled"
    # From here on, only a pause makes it save.
    path = f"/flow_runs/{endless.id}"
    parameters = api.get(path)["parameters"] | {"recovery": {"checkpoint_every": 10**9}}
    api.http.patch(path, json={"parameters": parameters}).raise_for_status()
    endless.retry()


def test_pause_saves_and_frees_the_cluster_and_resume_goes_on(api, endless):
    path, saved = f"/flow_runs/{endless.id}", endless.events("checkpoint")[-1]["step"]

    def bars():
        ours = {"flow_run_id": {"any_": [endless.id]}, "type": {"any_": ["progress"]}}
        return {each["description"]: each for each in api.post("/artifacts/filter", artifacts=ours)}

    wait_for(lambda: "fit (try 3)" in bars(), "progress", interval=0.5)
    assert all(each["data"] == int(each["data"]) for each in bars().values())
    state = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}
    api.post(f"{path}/set_state", state=state, force=True)  # As the UI's button does.
    wait_for(lambda: api.result(endless.id)["status"] == "paused", "the pause", interval=0.5)
    workers = [each["pid"] for each in endless.events("cluster-up")[-1]["workers"]]
    wait_for(lambda: not any(map(psutil.pid_exists, workers)), "the workers' end")
    assert (step := endless.events("checkpoint")[-1]["step"]) > saved
    assert api.state(endless.id)["name"] == "Suspended"

    api.post(f"{path}/resume")
    assert endless.await_another("resumed")["step"] >= step
    said = f"Resuming from step {endless.events('resumed')[-1]['step']:,}."
    wait_for(lambda: said in api.log(endless.id), "the log", interval=0.5)
    wait_for(lambda: len({each["name"] for each in api.attempts(endless.id)}) == 4, "four names")


def test_stopping_it_cancels_its_runs_and_leaves_no_process(up, root, endless):
    up.stop()
    assert json.loads((endless.folder / "result.json").read_text())["status"] == "cancelled"
    assert not (root / "home/server.json").exists()
