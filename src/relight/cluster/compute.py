"""The part of a cluster that an attempt may use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from relight.core.plan import Plan

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Compute:
    client: "Client"
    workers: list[str]
    """Addresses, in an order that is the same for the same plan. Each names a share of the work,
    which outlives the worker: ask `at` where to send its tasks. Use no other worker."""
    plan: Plan
    threads: int
    """Cores for each worker's native code. A worker runs one task at a time."""
    host_memory: int
    """Bytes that each worker may use, before `plan.memory_scale`."""
    device_memory: int | None
    """The same for its GPU; None on CPUs."""
    notify: Callable[[str], None]
    """Tells the user something worth knowing."""
    successors: dict[str, str] = field(default_factory=dict)
    """Who does the share of each worker that has gone."""

    def at(self, worker: str) -> str:
        return self.successors.get(worker, worker)

    @property
    def present(self) -> list[str]:
        return list(dict.fromkeys(map(self.at, self.workers)))
