"""All that work has of its supervisor, during one attempt."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import cloudpickle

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
from relight.core.parallel import threads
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
    memory: Path | None = None
    """A private folder whose files pass from attempt to attempt."""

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

    def once(self, key: str, make: Callable[[], R]) -> R:
        """What `make` returns, which later attempts of this run get without calling it."""
        if self.memory is None:
            return make()
        if not (path := self.memory / key).exists():
            (whole := path.with_suffix(".partial")).write_bytes(cloudpickle.dumps(make()))
            whole.rename(path)
        value: R = cloudpickle.loads(path.read_bytes())
        return value

    def map(self, function: Callable[[T], R], items: Sequence[T], /) -> list[R]:
        """Each worker takes a run of the items, as it does of rows, and all its threads work."""
        compute, size = self.compute, 1 if self.compute.threads == 1 else 2 * self.compute.threads
        edges = [len(items) * at // len(compute.workers) for at in range(len(compute.workers) + 1)]
        futures = [
            compute.client.submit(
                partial(_in_threads, function, items[at : min(at + size, stop)]),
                key=f"map-{uuid.uuid4().hex}",
                workers=[worker],
                priority=-at,
            )
            for worker, (start, stop) in zip(compute.workers, pairwise(edges), strict=True)
            for at in range(start, stop, size)
        ]
        return [result for results in compute.client.gather(futures) for result in results]

    def rehearse(self, moment: str) -> None:
        """Fire the drill, if it is for this moment."""
        from relight.supervisor.faults import inject  # It imports all of Dask.

        if self.drill and self.drill.moment == moment:
            fault, self.drill = self.drill.fault, None
            self.send(DrillFired(fault=fault))
            inject(fault, self.compute)


def _in_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return threads.map(function, items)
