"""What the tasks of an attempt share."""

import errno
import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from distributed.comm.core import CommClosedError
from prefect import Task, task
from prefect.cache_policies import NO_CACHE

from relight.cluster.drills import inject
from relight.cluster.link import Sender
from relight.core.drill import Drill
from relight.core.error_secrets import redacting_errors
from relight.core.job import Job
from relight.core.outages import waits
from relight.core.plan import Plan
from relight.engines.base import Compute
from relight.store.folder import Folder

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

_HICCUPS = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.EREMOTEIO}


def _may_pass(_task: Any, _run: Any, state: Any) -> bool:
    """A file system's hiccup is retried in place. A fault of the cluster ends the attempt."""
    error = state.result(raise_on_failure=False)
    if not isinstance(error, OSError) or isinstance(error, CommClosedError):
        return False
    return error.errno in _HICCUPS


_as_stage = task(
    cache_policy=NO_CACHE,
    persist_result=False,
    retries=2,
    retry_delay_seconds=[1, 5],
    retry_condition_fn=_may_pass,
)


def stage(function: Callable[P, R]) -> Task[P, R]:
    return _as_stage(redacting_errors(function))


class Site:
    """Where an attempt works. A plain class, so that Prefect does not search it for futures."""

    compute: Compute
    """Set by provisioning."""

    def __init__(
        self, job: Job, plan: Plan, folder: Folder, scratch: Path, link: Sender, drill: Drill | None
    ) -> None:
        self.job, self.plan, self.folder, self.scratch = job, plan, folder, scratch
        self.link, self.drill = link, drill
        self.cleanup = ExitStack()
        self._hears_outages = False

    def enter(self, name: str) -> None:
        self.link.send("stage", stage=name)

    def progress(
        self, done: int, total: int, *, whole_step: bool, loss: float | None = None
    ) -> None:
        self.link.send("progress", done=done, total=total, whole_step=whole_step, loss=loss)

    def notify(self, text: str) -> None:
        self.link.send("notice", text=text)

    def hear_outages(self) -> None:
        """Tell the watchdog whenever this process or a worker waits for a store."""
        if not self._hears_outages:
            self._hears_outages = True
            waits.addHandler(handler := _StoreWaits(self))
            self.cleanup.callback(waits.removeHandler, handler)
            self.compute.client.forward_logging(waits.name)
            self.cleanup.callback(self.compute.client.unforward_logging, waits.name)

    def map(self, function: Callable[[T], R], items: Sequence[T], /) -> list[R]:
        client = self.compute.client
        futures = client.map(function, list(items), workers=self.compute.workers, pure=False)
        return list(client.gather(futures))

    def rehearse(self, moment: str) -> None:
        """Fire the drill, if it is for this moment."""
        if self.drill and self.drill.moment == moment:
            fault, self.drill = self.drill.fault, None
            self.link.send("drill", fault=fault)
            inject(fault, self.compute)


class _StoreWaits(logging.Handler):
    def __init__(self, site: Site) -> None:
        super().__init__()
        self._site = site

    def emit(self, record: logging.LogRecord) -> None:
        self._site.link.send("store-wait")
        self._site.notify(record.getMessage())
