"""The part of a cluster that an attempt may use."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from relight.core import parallel
from relight.core.plan import Plan

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
R = TypeVar("R")


class Strength(NamedTuple):
    """A worker's GPU, in multiples of the cluster's smallest and of its slowest."""

    memory: float = 1.0
    speed: float = 1.0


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
    """The same for the GPU with the least; None on CPUs."""
    notify: Callable[[str], None]
    """Tells the user something worth knowing."""
    successors: dict[str, str] = field(default_factory=dict)
    """Who does the share of each worker that has gone."""
    strengths: dict[str, Strength] = field(default_factory=dict)
    """Only where the cards are unequal."""

    def room(self, worker: str) -> float:
        """How many times `device_memory` the card has on which this share is done."""
        return min(
            self.strengths.get(each, Strength()).memory for each in (worker, self.at(worker))
        )

    def weights(self, *, by_memory: bool = False) -> list[float]:
        """Each worker's part of the rows: by speed as far as its memory allows, or by memory.

        Either way, what would fit in equal parts on cards like the smallest fits too.
        """
        found = [self.strengths.get(worker, Strength()) for worker in self.workers]
        return [each.memory if by_memory else min(each) for each in found]

    def at(self, worker: str) -> str:
        return self.successors.get(worker, worker)

    @property
    def present(self) -> list[str]:
        return list(dict.fromkeys(map(self.at, self.workers)))

    def on_each_worker(self, function: Callable[..., object], *arguments: object) -> None:
        """For tidying up, so it forgives errors and workers that have gone."""
        from relight.cluster.workers import run_briefly  # It imports all of Dask.

        run_briefly(self.client, self.present, function, *arguments)

    def map(
        self,
        function: Callable[[T], R],
        items: Sequence[T],
        /,
        tell: Callable[[int, int], None] | None = None,
    ) -> list[R]:
        """Each worker takes a run of the items, as it does of rows, and all its threads work.

        `tell` hears how many of its tasks are done, and how many there are.
        """
        size = 1 if self.threads == 1 else 2 * self.threads
        edges = [len(items) * at // len(self.workers) for at in range(len(self.workers) + 1)]
        futures = [
            self.client.submit(
                partial(_in_threads, function, items[at : min(at + size, stop)]),
                key=f"map-{uuid.uuid4().hex}",
                workers=[self.at(worker)],
                priority=-at,
            )
            for worker, (start, stop) in zip(self.workers, pairwise(edges), strict=True)
            for at in range(start, stop, size)
        ]
        if tell and futures:
            from distributed import as_completed

            for done, future in enumerate(as_completed(futures, loop=self.client.loop), 1):
                if future.status != "finished":
                    break
                tell(done, len(futures))
        return [result for results in self.client.gather(futures) for result in results]


def _in_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return parallel.threads.map(function, items)
