"""Marking a killed run Crashed must never undo a person's Retry."""

import pytest
from prefect.client.orchestration import get_client
from prefect.settings import temporary_settings
from prefect.states import AwaitingRetry, Crashed, Pending, Running

from relight.supervisor.record import run_states


@pytest.fixture
def client(prefect_url):
    with temporary_settings({"api.url": prefect_url}), get_client(sync_client=True) as opened:
        yield opened


@pytest.mark.parametrize(
    ("run_count", "before", "meanwhile", "expected"),
    [
        (None, [], [], "Crashed"),
        (1, [Running], [], "Crashed"),
        (1, [Running, Crashed, AwaitingRetry], [], "AwaitingRetry"),
        (1, [Running, Crashed, AwaitingRetry, Pending], [], "Pending"),
        (1, [Running, Crashed, AwaitingRetry, Running], [], "Running"),
        (None, [Running, Crashed, AwaitingRetry, Pending], [], "Crashed"),  # The retry was killed.
        (None, [Running, Crashed], [AwaitingRetry], "AwaitingRetry"),
        (None, [Running, Crashed], [AwaitingRetry, Pending], "Pending"),
        (None, [Running], [Crashed, AwaitingRetry, Running], "Running"),
    ],
)
def test_only_the_killed_try_crashes(client, monkeypatch, run_count, before, meanwhile, expected):
    flow = {"flow_id": str(client.create_flow_from_name("killed")), "state": {"type": "PENDING"}}
    run = client.request("POST", "/flow_runs/", json=flow).json()["id"]
    crash_below = run_states._crash_below

    def go_through(states):
        for state in states:
            client.set_flow_run_state(run, state(), force=True)

    def overtaken(*arguments):
        crash_below(*arguments)
        go_through(meanwhile)

    go_through(before)
    monkeypatch.setattr(run_states, "_crash_below", overtaken)
    run_states.crash_killed_run(run, run_count)
    assert client.read_flow_run(run).state_name == expected
