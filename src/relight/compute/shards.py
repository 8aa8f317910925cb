"""Blocks kept on the workers, and passes over them.

Each worker owns one `Shard`: a contiguous run of parts, of which it keeps as many as its budget
allows and loads the rest again on every pass.
"""

import math
import time
import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce
from itertools import accumulate
from typing import Any, Generic, Protocol, Self, TypeVar
from weakref import WeakValueDictionary

from distributed import Future

from relight.cluster.compute import Compute
from relight.core.parallel import MOST_AHEAD, threads

# A longer pass is split into several tasks, so that it shows progress.
TASK_SECONDS = 3.0
LARGEST_IN_A_TASK = 8 * 10**6
_background = futures.ThreadPoolExecutor(MOST_AHEAD + 1, "relight-ahead")


class Part(Protocol):
    @property
    def nbytes(self) -> int: ...


P = TypeVar("P", bound=Part)
T = TypeVar("T")


@dataclass
class _Room:
    left: int


_rooms: WeakValueDictionary[str, _Room] = WeakValueDictionary()


class Shard(Generic[P]):
    def __init__(
        self,
        loaders: Sequence[Callable[[], P]],
        budget: int,
        concurrent: bool = False,
        family: str = "",
    ) -> None:
        """The shards of a `family` share the budget, if one worker comes to hold several."""
        self._family = family or uuid.uuid4().hex
        self._room = _rooms.setdefault(self._family, _Room(budget))
        self._concurrent = concurrent
        self._early: dict[int, futures.Future[P]] = {}
        self._loaders = loaders
        self._budget = budget
        self._kept: dict[int, P] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        # When Dask spills a shard, the memory is freed and nothing big is written.
        return type(self), (self._loaders, self._budget, self._concurrent, self._family)

    def __len__(self) -> int:
        return len(self._loaders)

    def __getitem__(self, index: int) -> P:
        if index not in self._kept:
            self._load_from(index)
        return self._kept[index] if index in self._kept else self._early.pop(index).result()

    def _load_from(self, index: int) -> None:
        """The parts after it load meanwhile, since they are usually wanted next."""
        ahead = threads.ahead if self._concurrent else 0
        wanted = [
            at for at in range(index, min(index + ahead + 1, len(self))) if at not in self._kept
        ]
        self._early = {
            at: self._early.get(at) or _started(self._loaders[at], ahead) for at in wanted
        }
        if (size := self._early[index].result().nbytes) <= self._room.left:
            self._kept[index] = self._early.pop(index).result()
            self._room.left -= size

    def __iter__(self) -> Iterator[P]:
        return (self[index] for index in range(len(self)))


def _started(load: Callable[[], P], in_background: int) -> "futures.Future[P]":
    if in_background:
        return _background.submit(load)
    done: futures.Future[P] = futures.Future()
    done.set_result(load())
    return done


class Shards(Generic[P]):
    """The driver's handle on the workers' shards. Dropping it frees their memory."""

    def __init__(
        self,
        compute: Compute,
        runs: Sequence[Sequence[Callable[[], P]]],
        budget: int,
        *,
        concurrent: bool = False,
    ) -> None:
        """`runs` holds each worker's loaders. A worker with none gets no shard.

        `concurrent` lets a worker call the next few while it works on a part.
        """
        self.compute, family = compute, uuid.uuid4().hex
        self.lengths = {w: len(run) for w, run in zip(compute.workers, runs, strict=True) if run}
        self.futures: dict[str, Future[Any]] = {
            worker: submit(
                compute,
                worker,
                "shard",
                partial(Shard, run, int(budget * compute.room(worker)), concurrent, family),
            )
            for worker, run in zip(compute.workers, runs, strict=True)
            if run
        }

    def fold(
        self, function: Callable[..., T], merge: Callable[[T, T], T], *args: Any, big: bool = False
    ) -> T:
        """Merge `function(part, *args)` over each worker's parts, then over workers, in order."""
        return self.scan(partial(fold_parts, function, merge), merge, *args, big=big)

    def scan(
        self, visit: Callable[..., T], merge: Callable[[T, T], T], *args: Any, big: bool = False
    ) -> T:
        """One pass. `visit(parts, total, *args)` adds some parts to a total that starts as None.

        `big` totals are fetched one at a time, so that the driver's memory does not grow with the
        workers. That takes more round trips.
        """
        big = big and len(self.futures) > 1
        starts, passes, heard = dict.fromkeys(self.futures, 0), dict[str, Future[Any]](), {}
        while starts:
            asked = {}
            for worker, start in starts.items():
                task = partial(_scan_for_a_while, visit, start)
                inputs = passes.get(worker), self.futures[worker], *args
                passes[worker] = asked[worker] = submit(self.compute, worker, "pass", task, *inputs)
                if big:
                    asked[worker] = submit(self.compute, worker, "rest", _rest, passes[worker])
            heard.update(self.compute.client.gather(asked))
            starts = {worker: rest for worker, (rest, _) in heard.items() if rest is not None}
        results = (passes[worker].result() if big else heard[worker] for worker in self.futures)
        merged: T = reduce(merge, (total for _, total in results))
        return merged


def submit(
    compute: Compute, worker: str, name: str, function: Callable[..., Any], *args: Any
) -> Future[Any]:
    key = f"{name}-{uuid.uuid4().hex}"
    future: Future[Any] = compute.client.submit(
        function, *args, key=key, workers=[compute.at(worker)]
    )
    return future


def send(compute: Compute, worker: str, value: Any) -> Future[Any]:
    """Put a value on a worker. Dask can send a small one again, if the worker is lost."""
    if getattr(value, "nbytes", math.inf) < LARGEST_IN_A_TASK:
        return submit(compute, worker, "value", partial(_same, value))
    future: Future[Any] = compute.client.scatter([value], workers=[compute.at(worker)], hash=False)[
        0
    ]
    return future


def finished(future: Future[Any]) -> Future[Any]:
    """Wait for a task, and leave its result on the worker."""
    if future.exception() is not None:
        future.result()
    return future


def contiguous_runs(
    items: Sequence[T], sizes: Sequence[int], count: int, weights: Sequence[float] = ()
) -> list[list[T]]:
    """`items` in order, cut into `count` runs, equal or as `weights` say. Some may be empty."""
    runs: list[list[T]] = [[] for _ in range(count)]
    total, before = max(1, sum(sizes)), 0
    ends = list(accumulate(map(Fraction, weights or [1] * count)))
    for item, size in zip(items, sizes, strict=True):
        middle = (2 * before + size) * ends[-1] / (2 * total)
        runs[min(count - 1, bisect_right(ends, middle))].append(item)
        before += size
    return runs


def fold_parts(
    function: Callable[..., T],
    merge: Callable[[T, T], T],
    parts: Iterator[Any],
    total: T | None,
    *args: Any,
) -> T:
    for part in parts:
        total = function(part, *args) if total is None else merge(total, function(part, *args))
        del part  # A streamed block is freed before the next is read.
    assert total is not None
    return total


def _same(value: T) -> T:
    return value


def _rest(result: tuple[int | None, object]) -> tuple[int | None, None]:
    return result[0], None


def _scan_for_a_while(
    visit: Callable[..., T],
    start: int,
    earlier: tuple[int, T] | None,
    shard: Shard[Any],
    *args: Any,
) -> tuple[int | None, T]:
    """The first part left, and the total before it. Where a task stops changes no result."""
    deadline = time.monotonic() + TASK_SECONDS
    index = start

    def parts() -> Iterator[Any]:
        nonlocal index
        while index < len(shard) and (index == start or time.monotonic() < deadline):
            index += 1
            yield shard[index - 1]

    total = visit(parts(), earlier[1] if earlier else None, *args)
    return (index if index < len(shard) else None), total
