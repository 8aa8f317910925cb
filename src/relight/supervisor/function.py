"""Supervising a function of the user's own."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import cloudpickle

from relight.cluster.spec import ClusterSpec
from relight.core.plan import EngineTraits
from relight.store.bundle import Bundle
from relight.store.checkpoints import Checkpoint
from relight.supervisor.context import Context
from relight.supervisor.spec import RecoverySpec
from relight.supervisor.unshipped import Unshipped
from relight.supervisor.work import Work

P = ParamSpec("P")
R = TypeVar("R")
Table = Mapping[str, Any]

_current: list[Context] = []


def supervised(
    *, cluster: Table | None = None, recovery: Table | None = None, output: Table | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Run a function on a cluster, and run it again from its checkpoint after a fault."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def call(*arguments: P.args, **named: P.kwargs) -> R:
            from prefect import flow

            from relight.supervisor.loop import supervise
            from relight.supervisor.record.outcome import Outcome
            from relight.supervisor.server.launch import prefect_session

            bound, values = partial(function, *arguments, **named), list[R]()
            work = Work(
                name=function.__name__,
                kind="function",
                fingerprint=hashlib.sha256(cloudpickle.dumps(bound)).hexdigest(),
                cluster=ClusterSpec(**cluster or {}),
                recovery=RecoverySpec(**recovery or {}),
                output=(output or {}).get("path"),
                engines=(EngineTraits("dask"),),
            )

            def run() -> None:
                supervise(
                    work,
                    partial(_steps, bound),
                    Outcome(work.name),
                    conclude=lambda value, *_: values.append(value),
                )

            with prefect_session():
                flow(name=work.name, persist_result=False)(Unshipped(run).__call__)()
            return values[0]

        return call

    return decorate


def checkpoint(state: dict[str, Any], *, step: int) -> None:
    """Store JSON values, which `restore` gives to a later attempt."""
    for context in _current:
        context.checkpoint(step, Bundle(state))


def restore() -> Checkpoint | None:
    return _current[0].restore() if _current else None


def _steps(function: Callable[[], R], context: Context) -> R:
    context.enter("fit")
    _current.append(context)
    return function()
