"""Nearest neighbours on `cuml.dask`.

cuML proposes candidates in float32. Their distances are then measured exactly, and a query whose
answer could still depend on rounding, or on a tie, is searched block by block.
"""

import operator
from functools import partial
from typing import Any

import numpy as np
from distributed import Future
from numpy.typing import NDArray

from relight.cluster.compute import Compute
from relight.compute import budget
from relight.compute.cuml_input import as_dask_array, as_one_part, centred, require_room
from relight.compute.scaling import ColumnStats, Floats, column_stats
from relight.compute.shards import Shards, send
from relight.core import arrays
from relight.core.arrays import Array
from relight.core.plan import Device
from relight.models.knn.engine import KNNEngine
from relight.models.knn.files import IndexRows
from relight.models.knn.index import readers
from relight.models.knn.kernels.points import Metric, Neighbors
from relight.models.knn.kernels.search import Reference, merge_neighbors, search
from relight.models.knn.model import KNNModel, Search

Integers = NDArray[np.int64]

# cuML can hang on a query of more than one batch.
_BATCH_ROWS = 2**20
_SPARE_CANDIDATES, _MOST_CANDIDATES = 17, 1024


class CumlKNNEngine(KNNEngine):
    _search: "_CumlSearch | None" = None

    def searches_alone(self, model: KNNModel) -> bool:
        return False

    def cluster_search(self, model: KNNModel) -> Search:
        if self._search is None or self._search.model is not model:
            self._search = None
            self._search = _CumlSearch(self.compute, model)
        return self._search

    def close(self) -> None:
        super().close()
        self._search = None


class _CumlSearch:
    def __init__(self, compute: Compute, model: KNNModel) -> None:
        from cuml.dask.neighbors import NearestNeighbors

        self.model, self._compute, self._metric = model, compute, model.spec.metric
        require_room(compute, model.schema, model.n_rows, 2)
        runs = readers(compute, model, whole=False)
        self._shards = Shards(compute, runs, budget.resident_bytes(compute))
        self._worker = next(iter(self._shards.futures))
        self._origin = self._shards.fold(_stats, ColumnStats.merge, self._metric).mean
        self._convert = partial(_for_cuml, self._origin, self._metric, compute.plan.device)
        self._x = as_dask_array(self._shards, self._convert, len(self._origin), "float32")
        with compute.client.as_current():
            estimator = NearestNeighbors(client=compute.client, batch_size=_BATCH_ROWS)
            self._estimator = estimator.fit(self._x)
        # cuML numbers the rows through its own order of the parts.
        firsts, self._offsets, offset = self._shards.fold(_first_position, operator.add), {}, 0
        for _, future in self._estimator.X_handler.gpu_futures:
            self._offsets[firsts[future.key[1]]] = offset
            offset += self._x.chunks[0][future.key[1]]

    def __call__(self, queries: Array, k: int) -> Neighbors:
        spans = arrays.spans(queries.shape[0], _BATCH_ROWS // 2)
        found = [self._one_batch(arrays.dense(queries[span]), k) for span in spans]
        return np.concatenate([part[0] for part in found]), np.concatenate([p[1] for p in found])

    def _one_batch(self, queries: Array, k: int) -> Neighbors:
        compute, metric = self._compute, self._metric
        # cuML wants more rows, and more queries, than the candidates that it is asked for.
        most = min(_MOST_CANDIDATES, self.model.n_rows - 1, *self._x.chunks[0])
        count = min(k + _SPARE_CANDIDATES, most)
        if not k <= count < len(queries):
            return self._blockwise(queries, k)
        sent = send(compute, self._worker, queries)
        candidates = send(compute, self._worker, self._candidates(sent, queries.shape, count))
        measure = partial(_measure, self._offsets, metric)
        exact = self._shards.fold(measure, _either, sent, candidates)
        padding = np.full((len(queries), k), -1, np.int64), np.full((len(queries), k), np.inf)
        indices, distances = merge_neighbors(padding, exact)
        unsure = ~np.isfinite(exact[1]).all(axis=1)
        unsure |= self._could_hide_a_row(queries, distances[:, -1], exact[1])
        if unsure.any():
            indices[unsure], distances[unsure] = self._blockwise(queries[unsure], k)
        return indices, distances

    def _blockwise(self, queries: Array, k: int) -> Neighbors:
        sent = send(self._compute, self._worker, queries)
        return self._shards.fold(_search, merge_neighbors, sent, k, self._metric)

    def _candidates(self, queries: Future[Any], shape: tuple[int, int], count: int) -> Integers:
        """By cuML's numbers, with -1 for any that it repeats."""
        compute = self._compute
        x = as_one_part(compute, self._worker, self._convert, queries, shape, "float32")
        with compute.client.as_current():
            found = self._estimator.kneighbors(x, n_neighbors=count, return_distance=False)
        found = found.map_blocks(arrays.to_host, meta=np.empty((0, 0), np.int64))
        rows: Integers = np.sort(compute.client.compute(found, workers=compute.workers).result())
        rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
        return rows

    def _could_hide_a_row(self, queries: Array, last: Floats, exact: Floats) -> NDArray[np.bool_]:
        """Whether all the spare candidates lie within cuML's rounding of the last neighbour."""
        farthest, radius = exact.max(axis=1), np.empty(len(queries))
        for span in arrays.scratch_spans(len(queries), 8 * queries.shape[1], "cpu"):
            points = _points(queries[span], self._metric)
            radius[span] = np.linalg.norm(points - self._origin, axis=1)
        if self._metric == "cosine":
            last, farthest = np.sqrt(2 * last), np.sqrt(2 * farthest)
        rounding = 2e-6 * (8 + np.sqrt(queries.shape[1])) * (radius + farthest) ** 2
        hidden: NDArray[np.bool_] = farthest**2 <= last**2 + rounding
        if self._metric == "cosine":
            # A row of zeros is at distance 1 from everything, and cuML takes it to be nearer.
            hidden |= (exact == 1).any(axis=1)
        return hidden


def _points(x: Array, metric: Metric) -> Array:
    """Rows whose Euclidean order is the metric's."""
    if metric == "euclidean":
        return x
    lengths = arrays.array_module(x).linalg.norm(x.astype(np.float64), axis=1, keepdims=True)
    return x / (lengths + (lengths == 0))


def _for_cuml(origin: Floats, metric: Metric, device: Device, x: Array) -> Array:
    return centred(origin, "float32", "F", _points(arrays.to_device(x, device), metric))


def _stats(part: IndexRows, metric: Metric) -> ColumnStats:
    """Of a few rows: the origin need only be near the data."""
    return column_stats(_points(part.features[:: 1 + len(part.positions) // 1024], metric))


def _first_position(part: IndexRows) -> list[int]:
    return [int(part.positions[0])]


def _measure(
    offsets: dict[int, int], metric: Metric, part: IndexRows, queries: Array, candidates: Integers
) -> Neighbors:
    """Positions and distances of the candidates in this part; -1 and infinity for the others."""
    device, xp = arrays.device_of(part.features), arrays.array_module(part.features)
    local = candidates - offsets[int(part.positions[0])]
    query, slot = np.nonzero((local >= 0) & (local < len(part.positions)))
    row, queries = local[query, slot], arrays.to_device(queries, device)
    positions, distances = np.full_like(candidates, -1), np.full(candidates.shape, np.inf)
    positions[query, slot] = part.positions[row]
    for span in arrays.scratch_spans(len(row), 16 * queries.shape[1], device):
        a = _points(queries[xp.asarray(query[span])], metric).astype(np.float64)
        b = _points(part.features[xp.asarray(row[span])], metric)
        exact = ((a - b) ** 2).sum(axis=1)
        if metric == "cosine":
            exact = xp.where(a.any(axis=1) & b.any(axis=1), exact / 2, 1.0)
        distances[query[span], slot[span]] = arrays.to_host(exact)
    return positions, distances if metric == "cosine" else np.sqrt(distances)


def _either(first: Neighbors, second: Neighbors) -> Neighbors:
    return np.maximum(first[0], second[0]), np.minimum(first[1], second[1])


def _search(part: IndexRows, queries: Array, k: int, metric: Metric) -> Neighbors:
    device = arrays.device_of(part.features)
    reference = Reference(part.features, part.positions, metric, device)
    return search(queries, [reference], k, metric, device)
