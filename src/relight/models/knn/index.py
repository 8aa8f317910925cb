"""A neighbour model's rows on the workers: spread over them, or whole on each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from distributed import get_worker

from relight.cluster.compute import Compute
from relight.compute import budget
from relight.compute.scaling import Floats
from relight.compute.shards import Shard, Shards, contiguous_runs, finished, send
from relight.core.arrays import Array
from relight.core.plan import Device
from relight.models.knn.declaration import SUBFOLDER
from relight.models.knn.files import IndexRows, require_intact
from relight.models.knn.kernels.points import Metric, Neighbors
from relight.models.knn.kernels.search import Reference, merge_neighbors, search
from relight.models.knn.model import KNNModel, Search, prepare

Reader = Callable[[], IndexRows]
_adopted: dict[Any, Shard[Any]] = {}


def readers(compute: Compute, model: KNNModel, *, whole: bool) -> list[list[Reader]]:
    """For each worker, its files, joined into parts big enough to search at full speed."""
    require_intact(model.folder / SUBFOLDER, files := model.files)
    workers, device = len(compute.workers), compute.plan.device
    sizes = [file.size for file in files]
    runs = [files] * workers if whole else contiguous_runs(files, sizes, workers)
    part_bytes = budget.block_bytes(compute) * (2 if device == "gpu" else 1)
    found = []
    for run in runs:
        sizes = [file.size for file in run]
        parts = contiguous_runs(run, sizes, -(-sum(sizes) // part_bytes))
        found.append([model.reader(part, device, compute.threads) for part in parts if part])
    return found


class Index:
    def __init__(self, compute: Compute, model: KNNModel, *, whole: bool) -> None:
        self.compute, self.metric, self.device = compute, model.spec.metric, compute.plan.device
        self._space = self.metric, self.device, model.center
        self._loaders = [
            [partial(prepare, read, self.metric, self.device) for read in run]
            for run in readers(compute, model, whole=whole)
        ]
        self._shards = Shards(
            compute,
            self._loaders,
            budget.resident_bytes(compute),
            concurrent=budget.reads_ahead(compute),
        )

    def search(self, queries: Array, k: int) -> Neighbors:
        """From the driver, with every worker searching its share."""
        sent = send(self.compute, next(iter(self._shards.futures)), queries)
        return self._shards.scan(search_parts, merge_neighbors, sent, k, *self._space)

    def local_search(self) -> Search:
        """For a task on any one worker of a whole index."""
        keys = [finished(shard).key for shard in self._shards.futures.values()]
        anew = partial(Shard, self._loaders[0], budget.resident_bytes(self.compute))
        return partial(_search_here, keys, anew, *self._space)


def search_parts(
    parts: Iterator[Reference],
    total: Neighbors | None,
    queries: Array,
    k: int,
    metric: Metric,
    device: Device,
    center: Floats | None,
) -> Neighbors:
    found = search(queries, parts, k, metric, device, center)
    return found if total is None else merge_neighbors(total, found)


def _search_here(
    keys: list[Any],
    anew: Callable[[], Shard[Reference]],
    metric: Metric,
    device: Device,
    center: Floats | None,
    queries: Array,
    k: int,
) -> Neighbors:
    return search(queries, parts_here(keys, anew), k, metric, device, center)


def parts_here(keys: list[Any], anew: Callable[[], Shard[Any]]) -> Iterator[Any]:
    """Those of a whole index, on the worker that runs this."""
    worker = get_worker()
    if held := [key for key in keys if key in worker.data]:
        parts: Any = worker.data[held[0]]
    else:  # A worker that came later holds nothing.
        if keys[0] not in _adopted:
            _adopted.clear()
        parts = _adopted.setdefault(keys[0], anew())
    found: Iterator[Any] = iter(parts)
    return found
