"""The batches that workers have read, for an attempt's fits, scores and predictions to share."""

import time
import uuid
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from relight.cluster.compute import Compute
from relight.compute import budget
from relight.compute.tiers import Tiers
from relight.core import arrays
from relight.core.plan import Device
from relight.data.base import Batch, Block, Dataset, FileRows


class ResidentRows:
    """An attempt has one, which its engines borrow. It holds one data set at a time."""

    def __init__(self, compute: Compute) -> None:
        self._compute = compute
        self._held: ResidentDataset | None = None

    @property
    def is_empty(self) -> bool:
        return self._held is None

    def has_ready(self, dataset: Dataset) -> bool:
        """Whether it keeps this data set in the memory that workers compute in."""
        return bool(self._held and self._held.original is dataset and self._held.stores.room)

    def keep(
        self, dataset: Dataset, runs: Sequence[Sequence[Block]], room: float, *, host: bool = True
    ) -> None:
        """In place of what it held. `runs` has each worker's blocks, which stay once read.

        Those beyond `room` go to the slower tiers. Without `host`, its memory is needed otherwise.
        """
        self.release()
        self._held = ResidentDataset(dataset, runs, _Stores(self._compute, room, host))

    def hand_on(self, dataset: Dataset, runs: Sequence[Sequence[Block]]) -> None:
        """Keep rows that are made from those that it holds. Each block replaces its source."""
        assert self._held
        self._held = ResidentDataset(dataset, runs, self._held.stores)

    def runs(self, dataset: Dataset) -> list[list[Block]]:
        """Each worker's blocks, or nothing if it does not hold this data set."""
        return self._held.runs if self._held and self._held.original is dataset else []

    def reading(self, dataset: Dataset) -> Dataset:
        """The same rows, from the workers' memory as far as they are there."""
        return self._held if self._held and self._held.original is dataset else dataset

    def make_room(self, dataset: Dataset, *, host: bool = True) -> None:
        """Empty the memory that workers compute in. This data set stays in the slower tiers.

        Without `host`, its memory is emptied too.
        """
        if self._held and self._held.original is dataset:
            self._held.stores.make_room(host=host)
        else:
            self.release()

    def release(self) -> None:
        if self._held:
            self._held.stores.futures.clear()  # A data set that was made from it may live on.
        self._held = None


class _Stores:
    """The driver's handle on each worker's tiers, which keep `room` bytes ready at most."""

    def __init__(self, compute: Compute, room: float, host: bool) -> None:
        self.key, self.workers, self._compute = uuid.uuid4().hex, compute.workers, compute
        self.room = room
        spare = budget.spare_host_bytes(compute) * host
        rooms = {"host": spare, "beside": max(spare, compute.host_memory / 2)}
        self.futures = self._on_each(
            (_open, self.key, rooms | {"ready": room * compute.room(each)}, len(self.workers))
            for each in self.workers
        )

    def make_room(self, *, host: bool) -> None:
        if self.room or not host:
            self.room, rooms = 0, ["ready"] if host else ["ready", "host"]
            self._on_each((Tiers.make_room, store, rooms) for store in self.futures)

    def _on_each(self, calls: Iterable[tuple[Any, ...]]) -> list[Any]:
        from relight.compute.shards import finished, submit  # It imports all of Dask.

        pairs = zip(self.workers, calls, strict=True)
        futures = [submit(self._compute, each, "store", *call) for each, call in pairs]
        return list(map(finished, futures))


class ResidentDataset(Dataset):
    """The same rows. Each worker keeps its own blocks, as far as its store has room."""

    def __init__(self, dataset: Dataset, runs: Sequence[Sequence[Block]], stores: _Stores) -> None:
        self.take_facts_of(dataset)
        self.original, self.stores = dataset, stores
        self._key = key = stores.key, uuid.uuid4().hex
        self.runs: list[list[Block]] = [
            [_ResidentBlock(block, key, block.start, worker, whole=True) for block in run]
            for worker, run in zip(stores.workers, runs, strict=True)
        ]
        self._homes = [block for run in self.runs for block in run]

    def files(self) -> list[FileRows]:
        return self.original.files()

    def block(self, start: int, stop: int) -> Block:
        home = self._homes[bisect_right(self._homes, start, key=lambda block: block.start) - 1]
        block = self.original.block(start, stop)
        return _ResidentBlock(block, self._key, home.start, home.worker, whole=False)

    def blocks(self, max_rows: int) -> list[Block]:
        return [
            self.block(home.start + span.start, home.start + span.stop)
            for home in self._homes
            for rows in [home.stop - home.start]
            for span in arrays.spans(rows, -(-rows // -(-rows // max_rows)))
        ]


_stores: WeakValueDictionary[str, Tiers] = WeakValueDictionary()
"""Each lives for as long as the driver holds its future."""


def _open(key: str, rooms: dict[str, float], sharers: int) -> Tiers:
    from distributed import get_worker

    try:
        disk = get_worker().local_directory
    except ValueError:  # An estimator's rows are in memory already.
        disk = None
    return _stores.setdefault(key, Tiers(rooms, disk, sharers))


class _ResidentBlock(Block):
    def __init__(
        self, block: Block, key: tuple[str, str], home: int, worker: str | None, *, whole: bool
    ) -> None:
        self._block, self._whole = block, whole
        self._store, self._key = key[0], (key[1], home)
        self.start, self.stop = block.start, block.stop
        self.worker, self.concurrent = worker, block.concurrent

    def place(self, row: int) -> object:
        return self._block.place(row)

    def read(self, device: Device = "cpu", *, split: bool = False) -> Batch:
        if kept := self._kept(split):
            return kept.part(self.start, self.stop, device, split=split)
        began = time.monotonic()
        batch = self._block.read(device, split=split)
        if self._whole and (store := _stores.get(self._store)):
            store.keep(self._key, batch, device, time.monotonic() - began)
        return batch

    def read_beside(self, *, split: bool = False) -> Batch:
        if kept := self._kept(split):
            return kept.without_features().part(self.start, self.stop, "cpu", split=split)
        return self._block.read_beside(split=split)

    def _kept(self, split: bool) -> Batch | None:
        store = _stores.get(self._store)
        return store.find(self._key, self.stop, split=split) if store else None
