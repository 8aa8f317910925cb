"""What the user's code may say to its supervisor. Without one, each call does nothing."""

import operator
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from relight.core import preemption
from relight.core.plan import Plan
from relight.supervisor.own_code.state import as_bundle, from_bundle

if TYPE_CHECKING:
    from relight.supervisor.context import Context

PROGRESS_SECONDS = 0.1
UNSUPERVISED = Plan(engine="dask", device="cpu", protocol="tcp", n_workers=1)


@dataclass(frozen=True)
class Saved:
    step: int
    state: dict[str, Any]


class _Attempt:
    """An attempt has a process to itself, so all of the user's threads share this."""

    context: "Context | None" = None
    saving = threading.Lock()
    told_at = float("-inf")


def answer_with(context: "Context") -> None:
    _Attempt.context = context


def is_supervised() -> bool:
    return _Attempt.context is not None


def checkpoint(state: dict[str, Any], *, step: int) -> None:
    """Store `state`, which `restore` gives to a later attempt."""
    if context := _Attempt.context:
        with _Attempt.saving:
            context.checkpoint(operator.index(step), as_bundle(state))


def restore() -> Saved | None:
    """The latest checkpoint of this function and these arguments."""
    if not (context := _Attempt.context):
        return None
    with _Attempt.saving:
        saved = context.restore()
    return Saved(saved.step, from_bundle(saved.state, context.plan.device)) if saved else None


def progress(done: int, total: int | None = None) -> None:
    """Tell the watchdog, the terminal and Prefect's UI how far the code has come."""
    now = time.monotonic()
    if _Attempt.context and (done == total or now - _Attempt.told_at >= PROGRESS_SECONDS):
        _Attempt.told_at = now
        _Attempt.context.progress(int(done), total and int(total), whole_step=True)


def preempted() -> bool:
    """True once a worker is about to be taken away. It leaves after the next checkpoint."""
    return preemption.notice.is_set()


def current_context() -> "Context | None":
    return _Attempt.context


def current_plan() -> Plan:
    """The attempt's `device`, `protocol`, `n_workers` and `memory_scale`."""
    return _Attempt.context.plan if _Attempt.context else UNSUPERVISED
