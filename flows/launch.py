"""Run a flow in this process, on whichever Prefect server there is."""

import copy
import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pkgutil import resolve_name
from typing import Any

from httpx import HTTPStatusError

from relight.cluster.link import Message
from relight.cluster.process_group import Guard
from relight.core.errors import InputError, RelightError, RunFailedError
from relight.core.job_secrets import without_secrets
from relight.core.redact import redact
from relight.core.result import Result
from relight.flows.prepare import prepared
from relight.flows.server import (
    NO_TELEMETRY,
    announced_server,
    bypass_proxy_on_loopback,
    loopback_port,
    start_server,
)
from relight.flows.work import Work
from relight.tasks.passwords import given_password, kept_password, new_password

CLIENT_RETRIES = 7
"""With Prefect's back-off, this outlasts a server that is away for four minutes."""

_on_running: ContextVar[Callable[[Any], None]] = ContextVar("on_running")


def launch(
    work: Work,
    parameters: dict[str, Any],
    on_event: Callable[[Message], None] | None = None,
    *,
    name: str | None = None,
) -> Result:
    """Run the flow `name`, by default `work.kind`. `work` is what its `parameters` come to."""
    name = name or work.kind
    flow = f"relight.flows.{name}"
    run_ids = []
    with prefect_session(meanwhile=[flow]), ExitStack() as stack:
        from prefect.states import Cancelled

        from relight.flows.attempt.environment import helper_environment
        from relight.flows.record import journal, settle

        def stand_guard(flow_run: Any) -> None:
            """No runner watches this process, so a guard reports it if it is killed."""
            run_ids.append(flow_run.id)
            guard = Guard(env=helper_environment(), if_orphaned=settle.settle_command(flow_run))
            stack.callback(guard.dismiss)

        if on_event:
            stack.callback(journal.listener.reset, journal.listener.set(_harmless(on_event)))
        stack.callback(prepared.reset, prepared.set(work))
        stack.callback(_on_running.reset, _on_running.set(stand_guard))
        guarded = copy.copy(resolve_name(f"{flow}:{name}"))
        guarded.on_running_hooks = [*guarded.on_running_hooks, _running]
        try:
            # Prefect shows parameters to everyone. The flow works from the prepared job instead.
            result: Result = guarded(**without_secrets(parameters))
        except RunFailedError as error:
            if error.result.cause == "input":
                raise InputError(str(error)) from error
            raise
        except Exception:
            raise
        except BaseException:
            for run_id in run_ids:  # Prefect calls Ctrl-C and SIGTERM a crash.
                settle.force_state(run_id, Cancelled(message="Stopped by a signal."))
            raise
    return result


@contextmanager
def failures_recorded(flow_name: str, job_name: Callable[[], str]) -> Iterator[None]:
    """Make a failure before `launch` a failed run in Prefect, with its event, as a later one is."""
    try:
        yield
    except Exception as error:
        # If Prefect cannot be told either, the first failure is still the one to show.
        with suppress(Exception), prefect_session(meanwhile=["relight.flows.record.outcome"]):
            _fail_as_a_flow(flow_name, job_name(), error)
        raise


def _fail_as_a_flow(flow_name: str, job_name: str, error: Exception) -> None:
    from prefect import flow

    from relight.flows.record.outcome import Outcome

    @flow(name=flow_name, persist_result=False)
    def fail() -> None:
        with Outcome(job_name):
            raise error

    fail()


def _harmless(on_event: Callable[[Message], None]) -> Callable[[Message], None]:
    """A listener cannot change or fail the run. Its first exception is shown."""
    failed = False

    def hear(message: Message) -> None:
        nonlocal failed
        try:
            on_event(copy.deepcopy(message))
        except Exception:
            if not failed:
                said = f"on_event raised an exception. The run goes on.\n{traceback.format_exc()}"
                with suppress(OSError, ValueError):  # A closed terminal may be the very trouble.
                    print(redact(said), end="", file=sys.stderr)
            failed = True

    return hear


def _running(flow: object, flow_run: object, state: object) -> None:
    """A hook is pickled with its flow for each attempt, so it cannot be a closure."""
    _on_running.get()(flow_run)


@contextmanager
def prefect_session(*, meanwhile: list[str]) -> Iterator[None]:
    for key, value in NO_TELEMETRY.items():
        os.environ.setdefault(key, value)
    from prefect.settings import temporary_settings

    with ExitStack() as stack:
        url, password = _standing_server()
        if not url:
            password = password or new_password()
            url = stack.enter_context(start_server(password=password, meanwhile=meanwhile))
        login: dict[Any, str] = {"api.url": url}
        login |= {"api.auth_string": password} if password else {}
        stack.enter_context(temporary_settings(login, {"client.max_retries": CLIENT_RETRIES}))
        from prefect.client.orchestration import get_client

        from relight.tasks.records import flush_records

        stack.enter_context(_quiet_console())
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise RelightError(
                    redact(f"Cannot use the Prefect server at {url}: {error}. ")
                    + "Start it, or unset PREFECT_API_URL to use an embedded one."
                )
            try:
                client.hello()
            except HTTPStatusError as refusal:
                raise RelightError(
                    redact(f"The Prefect server at {url} said: {refusal.response.reason_phrase}. ")
                    + "Set PREFECT_API_AUTH_STRING to its user:password."
                ) from None
        stack.callback(flush_records, 10)
        yield


def _standing_server() -> tuple[str | None, str | None]:
    """The URL and password of the configured server, or else of `relight up`'s."""
    from prefect.settings import get_current_settings

    api = get_current_settings().api
    port = loopback_port(api.url)
    announced = announced_server() if port or not api.url else None
    if announced and port in (None, loopback_port(announced)):
        bypass_proxy_on_loopback()
        return announced, given_password() or kept_password()
    return api.url, given_password()


@contextmanager
def _quiet_console() -> Iterator[None]:
    from prefect.logging.configuration import ensure_logging_setup
    from prefect.logging.handlers import PrefectConsoleHandler

    ensure_logging_setup()
    loggers = [logging.getLogger(name) for name in (None, "prefect")]
    levels = {
        handler: handler.level
        for logger in loggers
        for handler in logger.handlers
        if isinstance(handler, PrefectConsoleHandler)
    }
    for handler in levels:
        handler.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for handler, level in levels.items():
            handler.setLevel(level)
