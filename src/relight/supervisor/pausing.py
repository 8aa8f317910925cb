"""Pause, from Prefect's UI or API. The run saves its work and ends, and Resume starts it again.

Prefect itself pauses a flow only between its tasks, and a supervisor has none while it watches.
"""

import contextvars
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prefect.exceptions import Pause
from prefect.runtime import deployment, flow_run
from prefect.states import Running

from relight.core.events import Checkpointed, ChunkDone, Event, Progressed, StageEntered
from relight.internals.prefect import suspension, withdraw_suspension
from relight.store.home import relight_home
from relight.store.locks import queue_for
from relight.supervisor.attempt.scratch_files import SAVE_WANTED
from relight.supervisor.record.run_states import RECORD_SECONDS, force_state

SAVE_SECONDS = 30.0
"""A step that takes longer is given up, and done again at Resume."""
LOOK_SECONDS = 0.5
REFUSAL = "Your own code cannot be paused, since Resume would run it from its top. It goes on."


class PauseWatch:
    """Tells when an attempt whose run is to pause has nothing left to lose."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._unsaved, self._saved = scratch, False, False
        self._asked_at: float | None = None
        self._stage = ""

    def see(self, event: Event) -> None:
        if isinstance(event, Progressed):
            self._unsaved = self._stage != "data"  # A scan has no checkpoint to wait for.
        elif isinstance(event, Checkpointed | ChunkDone | StageEntered):
            if isinstance(event, StageEntered):
                self._unsaved, self._stage = False, event.stage
            self._saved = self._asked_at is not None

    def is_due(self, now: float) -> bool:
        if not suspension():
            return False
        if self._asked_at is None:
            self._asked_at = now
            (self._scratch / SAVE_WANTED).touch()
        return self._saved or not self._unsaved or now - self._asked_at > SAVE_SECONDS


def leave_if_paused() -> None:
    if state := suspension():
        raise Pause(state=state)


@contextmanager
def one_try_at_a_time() -> Iterator[None]:
    """A quick Resume starts the run's next process while this one is still saving."""
    if not deployment.get_id():
        yield
        return
    lock = relight_home() / "locks" / f"run-{flow_run.get_id()}"
    with queue_for(lock):
        try:
            yield
        finally:
            if not suspension():
                lock.unlink(missing_ok=True)


@contextmanager
def refused(*, if_so: bool) -> Iterator[None]:
    """Inside this, a run that is paused is set running again, with the reason."""
    ended = threading.Event()

    def refuse() -> None:
        while not ended.wait(LOOK_SECONDS):
            if suspension():
                withdraw_suspension()
                force_state(str(flow_run.get_id()), Running(message=REFUSAL))

    refuser = threading.Thread(target=contextvars.copy_context().run, args=(refuse,), daemon=True)
    if if_so and deployment.get_id():
        refuser.start()
    try:
        yield
    finally:
        ended.set()
        if refuser.is_alive():
            refuser.join(RECORD_SECONDS)  # Its Running must not come after the run's last state.
