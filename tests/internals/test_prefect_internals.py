"""Each of these fails if Prefect changes something that Relight reaches into."""

import asyncio
import inspect
import pickle
import threading
from unittest.mock import Mock
from uuid import UUID

import cloudpickle
import pytest
from prefect import Flow, flow, get_run_logger, task
from prefect.client.orchestration import get_client
from prefect.context import hydrated_context
from prefect.exceptions import Pause
from prefect.runner import Runner
from prefect.runtime import flow_run, task_run
from prefect.settings import temporary_settings
from prefect.states import Suspended
from prefect.utilities.names import generate_slug

from relight.internals import prefect as internals
from relight.supervisor import pausing
from relight.supervisor.record.run_states import await_record
from support.runs import wait_for


@pytest.fixture
def client(prefect_url):
    with temporary_settings({"api.url": prefect_url}), get_client(sync_client=True) as opened:
        yield opened


def test_a_run_whose_flow_cannot_be_pickled_has_children_elsewhere(client):
    lock = threading.Lock()

    @flow
    def parent(unpicklable):
        with lock:
            return flow_run.get_id(), flow_run.get_name(), internals.parent_context()

    @flow
    def child():
        return flow_run.get_parent_flow_run_id()

    run_id, name, context = parent(threading.Lock())
    with hydrated_context(pickle.loads(cloudpickle.dumps(context))):
        assert (flow_run.get_flow_name(), child()) == ("parent", run_id)
    assert internals.is_made_up(name)
    assert all(internals.is_made_up(generate_slug(2)) for _ in range(2000))
    assert all(map(internals.is_made_up, ["Awesome-Daniff", "Tasty-Zorse"]))  # The form's.
    assert not any(map(internals.is_made_up, ["churn-2026-01-31", "Churn-Test", "Small-Batch"]))


def test_a_suspension_is_seen_put_off_and_withdrawn(client, monkeypatch):
    from prefect._flow_run_suspension import mark_flow_run_suspension_requested

    monkeypatch.setattr(pausing, "deployment", Mock())

    @flow
    def run():
        run_id = UUID(flow_run.get_id())
        client.set_flow_run_state(run_id, state := Suspended(), force=True)
        mark_flow_run_suspension_requested(run_id, state)
        assert internals.suspension() is state
        with internals.suspension_put_off():
            task(lambda: None)()
        with pytest.raises(Pause):
            pausing.leave_if_paused()
        with pausing.refused(if_so=True):
            wait_for(lambda: client.read_flow_run(run_id).state.message == pausing.REFUSAL)

    assert run(return_state=True).is_completed()


def test_a_flush_leaves_no_record_unsent(client):
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    @task
    def speak():
        get_run_logger().warning("last words")
        return task_run.get_id()

    @flow
    def run():
        spoken, senders = speak(), [EventsWorker.instance(), APILogWorker.instance()]
        internals.flush_records(300)
        return spoken, [each._stopped for each in senders]

    spoken, stopped = run()
    await_record(spoken)
    assert stopped == [True, True]
    assert client.read_task_run(spoken).state.is_completed()


def test_the_console_is_found():
    assert "console" in {each.name for each in internals.console_handlers()}


def test_the_default_storage_is_no_coroutine_in_asynchronous_code(client):
    async def ask():
        return internals.default_result_storage()

    assert asyncio.run(ask()).basepath


def test_a_runner_has_a_client_for_cancellations(client):
    async def greet():
        async with Runner(pause_on_shutdown=False) as runner:
            return await internals.cancellation_client(runner).hello()

    assert asyncio.run(greet()).is_success


def test_the_names_that_are_only_text_still_mean_something(monkeypatch):
    monkeypatch.setenv(internals.FLOW_RUN_VARIABLE, "an id")
    assert flow_run.get_id() == "an id"
    assert internals.FLOW_RUN_VARIABLE.startswith(internals.RUNNER_VARIABLES)
    assert internals.FLOW_ENCODER in inspect.getsource(Flow.serialize_parameters)
