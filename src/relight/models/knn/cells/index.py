"""A model's cells on the workers, whole on each if they fit, and the memory that they take."""

from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import accumulate
from typing import Any

from relight.cluster.compute import Compute
from relight.compute import budget
from relight.compute.shards import Shard, Shards, contiguous_runs, finished, send
from relight.core.arrays import Array
from relight.core.plan import Device
from relight.models.knn.cells.centers import Cells
from relight.models.knn.cells.effort import Prober
from relight.models.knn.cells.parts import CellFiles, Part, search_cells
from relight.models.knn.files import ReferenceFile, require_intact
from relight.models.knn.index import parts_here
from relight.models.knn.kernels.points import Neighbors
from relight.models.knn.kernels.search import merge_neighbors

_PREPARED_SIZE = {"cpu": 2.0, "gpu": 1.6}
"""A part that is ready to search, against its files."""
_LARGEST_CPU_PART = 512 * budget.MIB
_FEWEST_CHUNKS, _SMALLEST_CHUNK = 4, {"cpu": 1024, "gpu": 2**19}
_CHUNKS_UNDER_WAY = 5


def part_bytes(compute: Compute) -> int:
    block = budget.block_bytes(compute)
    if compute.plan.device == "gpu":
        return block * (1 + budget.reads_ahead(compute))
    return max(block, min(budget.resident_bytes(compute) // 8, _LARGEST_CPU_PART))


def _query_room(compute: Compute, index_bytes: float) -> tuple[int, int]:
    """What a GPU's resident share gives to a chunk of queries, and how many are under way.

    A cell's launches are as large as the chunk makes them, and each chunk streams the parts anew.
    """
    if compute.plan.device == "cpu":
        return 0, _CHUNKS_UNDER_WAY
    resident = budget.resident_bytes(compute)
    room, held, spare = resident // 3, 1, int(resident - index_bytes)
    if spare >= room:
        held = _CHUNKS_UNDER_WAY if budget.reads_ahead(compute) else 1
    else:
        room = spare if spare >= room // _CHUNKS_UNDER_WAY else resident // 2
    return min(room, compute.host_memory // 2) // held, held


class CellIndex:
    def __init__(self, compute: Compute, stored: CellFiles) -> None:
        require_intact(stored.folder, stored.files)
        self.compute, self.stored, self._device = compute, stored, compute.plan.device
        self.size, workers = _PREPARED_SIZE[self._device] * stored.size, len(compute.workers)
        self._chunk_bytes, held = _query_room(compute, self.size / workers)
        self.room = budget.resident_bytes(compute) - self._chunk_bytes * held
        self.reads_ahead = held > 1
        self.whole = workers == 1 or self.size <= self.room
        """Each worker takes whole chunks, so that no query passes through the driver."""
        most = part_bytes(compute)
        parts = stored.grouped(most if self.whole else min(most, -(-stored.size // workers)))
        shares = [parts] * workers
        if not self.whole:
            shares = contiguous_runs(parts, list(map(_size, parts)), workers)
        self._runs = list(map(self._loaders, shares))
        # Several parts on their way would take more than the room that is left for blocks.
        self._shards = Shards(compute, self._runs, self.room)
        self._askers = copy(self._shards)
        if self.whole:
            self._askers.futures = dict([next(iter(self._shards.futures.items()))])

    def _loaders(self, parts: list[list[ReferenceFile]]) -> list[Callable[[], Part]]:
        """One worker's. Its GPU keeps the first ones, and its host as many of the last as fit."""
        left = list(accumulate(map(_size, reversed(parts))))[::-1]
        streams = parts and _PREPARED_SIZE[self._device] * left[0] > self.room
        host = budget.spare_host_bytes(self.compute) if streams else 0
        return [
            self.stored.loader(part, self._device, self.compute.threads, on_host=size <= host)
            for part, size in zip(parts, left, strict=True)
        ]

    @property
    def from_driver(self) -> Prober:
        return Prober(self.stored.cells, self._ask_workers)

    @property
    def on_worker(self) -> Prober:
        """For a task on any one worker of a whole index."""
        keys = [finished(shard).key for shard in self._shards.futures.values()]
        anew, cells = partial(Shard, self._runs[0], self.room), self.stored.cells
        return Prober(cells, partial(_search_here, keys, anew, cells, self._device))

    def chunk_rows(self, rows: int, row_bytes: float, probes: int) -> int:
        compute, (count, width) = self.compute, self.stored.cells.centers.shape
        searchers = 1 if self.whole else len(compute.workers)
        work = width * (count + self.stored.rows * probes / count / searchers)
        row_bytes += count  # A byte says whether it wants a cell.
        roomy = min(self._chunk_bytes / row_bytes, budget.rows_in_seconds(compute, work))
        most = max(budget.chunk_rows(compute, row_bytes, work), int(roomy))
        share = -(-rows // (_FEWEST_CHUNKS * len(compute.workers) // searchers))
        return min(most, budget.MAX_CHUNK_ROWS, max(_SMALLEST_CHUNK[self._device], share))

    def _ask_workers(self, queries: Array, k: int, probes: int) -> Neighbors:
        sent = send(self.compute, next(iter(self._askers.futures)), queries)
        settings = k, probes, self.stored.cells, self._device
        return self._askers.scan(search_cells, merge_neighbors, sent, *settings)


def _size(part: list[ReferenceFile]) -> int:
    return sum(file.size for file in part)


def _search_here(
    keys: list[Any],
    anew: Callable[[], Shard[Part]],
    cells: Cells,
    device: Device,
    queries: Array,
    k: int,
    probes: int,
) -> Neighbors:
    return search_cells(parts_here(keys, anew), None, queries, k, probes, cells, device)
