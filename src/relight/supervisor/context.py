"""All that work has of its supervisor, during one attempt."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeVar

from relight.cluster.compute import Compute
from relight.core.events import (
    Checkpointed,
    DrillFired,
    Event,
    Notice,
    Progressed,
    Resumed,
    StageEntered,
)
from relight.core.plan import Plan
from relight.store.bundle import Bundle
from relight.store.checkpoints import Checkpoint, Checkpoints
from relight.store.folder import Folder
from relight.store.generations import stamp_of
from relight.store.own_files import CHECKPOINTS
from relight.supervisor.work import Work

T = TypeVar("T")
R = TypeVar("R")


class Context:
    """A plain class, so that Prefect does not search it for futures."""

    compute: Compute
    """The client and the workers. Provisioning sets it."""

    def __init__(
        self, work: Work, plan: Plan, folder: Folder, send: Callable[[Event], None]
    ) -> None:
        self.work, self.plan, self.folder, self.send = work, plan, folder, send
        self.drill = work.drill
        self.cleanup = ExitStack()
        self._checkpoints: Checkpoints | None = None

    def enter(self, stage: str) -> None:
        self.send(StageEntered(stage=stage))

    def progress(
        self, done: int, total: int | None, *, whole_step: bool, loss: float | None = None
    ) -> None:
        self.send(Progressed(done=done, total=total, whole_step=whole_step, loss=loss))

    def notify(self, text: str) -> None:
        self.send(Notice(text=text))

    def restore(self, reading: str = "", *, read_as_in_format_1: bool = True) -> Checkpoint | None:
        """The latest checkpoint of this work. `reading` stands for how it understands its input."""
        self._checkpoints = Checkpoints(self.folder / CHECKPOINTS, stamp_of(self.folder), reading)
        saved = self._checkpoints.latest(self.notify, read_as_in_format_1=read_as_in_format_1)
        if saved:
            self.send(Resumed(step=saved.step))
        return saved

    def checkpoint(self, step: int, state: Bundle) -> None:
        store = self._checkpoints or Checkpoints(self.folder / CHECKPOINTS, stamp_of(self.folder))
        store.save(Checkpoint(step, state))
        self.send(Checkpointed(step=step))
        if step > 0:
            self.rehearse("fit")

    def map(self, function: Callable[[T], R], items: Sequence[T], /) -> list[R]:
        client = self.compute.client
        futures = client.map(function, list(items), workers=self.compute.workers, pure=False)
        return list(client.gather(futures))

    def rehearse(self, moment: str) -> None:
        """Fire the drill, if it is for this moment."""
        from relight.supervisor.faults import inject  # It imports all of Dask.

        if self.drill and self.drill.moment == moment:
            fault, self.drill = self.drill.fault, None
            self.send(DrillFired(fault=fault))
            inject(fault, self.compute)
