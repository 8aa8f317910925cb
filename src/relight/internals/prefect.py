"""Prefect's private names, and the habits of its that Relight works around."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

FLOW_ENCODER = "fastapi.encoders"
"""Prefect imports it only when a flow starts, which is when nothing else can go on."""
RUNNER_VARIABLES, FLOW_RUN_VARIABLE = "PREFECT__", "PREFECT__FLOW_RUN_ID"
"""They tie a process to the runner that started it."""


@contextmanager
def flow_by_name_only(*, parameters: bool = True) -> Iterator[None]:
    """Prefect pickles the current flow for all that runs elsewhere, which needs only its name."""
    from prefect import Flow
    from prefect.context import FlowRunContext

    context = FlowRunContext.get()
    assert context and context.flow, "call this from a flow"
    named = Flow(
        _runs_elsewhere,
        name=context.flow.name,
        version=context.flow.version,
        task_runner=context.flow.task_runner,
        validate_parameters=False,
    )
    with context.model_copy(update={"flow": named} | ({} if parameters else {"parameters": {}})):
        yield


@contextmanager
def task_without_parameters() -> Iterator[None]:
    """Prefect pickles the current task's parameters for each task that it submits."""
    from prefect.context import TaskRunContext

    context = TaskRunContext.get()
    with context.model_copy(update={"parameters": {}}) if context else nullcontext():
        yield


def _runs_elsewhere() -> None:
    pass


def parent_context() -> dict[str, Any]:
    """What makes a flow in another process a child of the current run."""
    from prefect.context import serialize_context

    with flow_by_name_only(parameters=False):
        # A task of the user's that called Relight may hold what cannot be sent.
        return serialize_context() | {"task_run_context": {}}


def flush_records(seconds: float) -> None:
    """Send this process's task states and logs to Prefect, which it does in the background."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    def drain() -> None:
        with suppress(Exception):
            EventsWorker.drain_all(timeout=seconds)
            APILogWorker.drain_all(timeout=seconds)

    thread = threading.Thread(target=drain, daemon=True)
    thread.start()
    thread.join(seconds)


def console_handlers() -> set[logging.Handler]:
    """Those of Prefect's logging.yml, or of the user's own one."""
    from prefect.logging.configuration import PROCESS_LOGGING_CONFIG, ensure_logging_setup

    ensure_logging_setup()
    return {
        handler
        for name in (None, *PROCESS_LOGGING_CONFIG.get("loggers", ()))
        for handler in logging.getLogger(name).handlers
        if handler.name in PROCESS_LOGGING_CONFIG.get("handlers", ())
        and isinstance(handler, logging.StreamHandler)
        and not isinstance(handler, logging.FileHandler)
    }


def default_result_storage() -> Any:
    """The public call gives a coroutine if the user's code is asynchronous."""
    from prefect.results import get_default_result_storage

    return get_default_result_storage(_sync=True)  # type: ignore[call-arg]


def suspension() -> Any:
    """The state with which somebody has paused the current run, if anybody has."""
    from prefect.context import FlowRunContext

    context = FlowRunContext.get()
    return context.flow_run_suspension_request.get_state() if context else None


def withdraw_suspension() -> None:
    from prefect.context import FlowRunContext

    context: Any = FlowRunContext.get()
    context.flow_run_suspension_request.mark_requested(None)


@contextmanager
def suspension_put_off() -> Iterator[None]:
    """A paused run stops at its next task, but not at those that are called inside this."""
    from prefect.context import FlowRunContext

    context = FlowRunContext.get()
    assert context, "call this from a flow"
    unasked = type(context.flow_run_suspension_request)()
    with context.model_copy(update={"flow_run_suspension_request": unasked}):
        yield


def is_made_up(run_name: str) -> bool:
    """Prefect's own names end in an animal. Its server and its form each have a list."""
    if re.fullmatch(r"[A-Z]\w+-[A-Z].*", run_name):
        adjective, _, animal = run_name.partition("-")
        return {adjective, _letters(animal)} <= _words_of_the_form()
    from coolname.data import config

    lists: Any = config
    *adjectives, last = run_name.split("-")
    is_animal = any(last in lists[each]["words"] for each in lists["subj"]["lists"])
    return len(adjectives) in (1, 2) and is_animal


def _words_of_the_form() -> set[str]:
    import prefect

    scripts = prefect.__ui_v2_static_path__.glob("assets/deployment_._id.run-*.js")
    text = "".join(each.read_text() for each in scripts)
    lists = re.findall(r"`([^`]+)`\.split\(`\.`\)|\[((?:`\w+`,){5,}`\w+`)\]", text)
    return {_letters(word) for each in lists for word in re.split(r"[.,]", "".join(each))} - {""}


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text)


def cancellation_client(runner: Any) -> Any:
    """The client with which a runner, once entered, watches for runs to cancel."""
    return runner._cancelling_observer._client
