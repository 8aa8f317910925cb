"""Neighbour search on a GPU: a fast filter marks pairs, and only those are measured exactly.

Rows are visited in slabs that double in size. Each slab is filtered with the radius that the
earlier ones have left, so it marks about k rows per query. No distance matrix is kept.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np

from relight.compute import cuda
from relight.compute.cuda import ceil_div
from relight.core import arrays
from relight.core.arrays import Array
from relight.models.knn.kernels.points import Frame, Metric, scattered_order

_TILE = 256
_MAX_QUERIES = 2**16
_SCRATCH_BYTES = 2**28
_HOPPER_SHARED_BYTES = 4 * (3 * 2**14 + 2**10) + 2**11


def _exact(name: str, queries: Array, rows: Array, *, cosine: bool) -> Any:
    types = {"QUERY": cuda.c_type(queries), "ROW": cuda.c_type(rows)}
    return cuda.kernel("models/knn/kernels/neighbors_exact.cu", name, COSINE=int(cosine), **types)


def _weights(x: Array, metric: Metric) -> Array | None:
    if metric != "cosine":
        return None
    weights = cupy.empty(len(x))
    _exact("weigh", x, x, cosine=True)(ceil_div(len(x), 8), 256, x, *x.shape, weights)
    return weights


def _pack(
    x: Array, weights: Array, order: Array, frame: Frame, *, references: bool
) -> tuple[Array, Array, Array]:
    """Float16 tiles, half norms and rounding errors, as neighbors_hopper.cu reads them."""
    count, d = len(x if order is None else order), x.shape[1]
    slots = _TILE * ceil_div(count, _TILE)
    halves = cupy.empty((slots, 64 * ceil_div(d, 64)), np.float16)
    norms, errors = cupy.empty(slots, np.float32), cupy.empty(slots, np.float32)
    cuda.kernel("models/knn/kernels/neighbors_hopper.cu", f"pack_{cuda.c_type(x)}", HOPPER=1)(
        *(slots // 8, 256, x, count, d, order, int(references), weights),
        *(frame.origin, frame.scale, halves, norms, errors),
    )
    return halves, norms, errors


class Queries(NamedTuple):
    """Dense rows, each with the list of its best neighbours and the radius of that list."""

    x: Array
    weights: Array | None
    distances: Array
    indices: Array
    radii: Array
    chosen: Array | None = None
    """The rows that take part, if not all do. Kernels look them up, which spares copies."""

    @classmethod
    def of(cls, x: Array, metric: Metric, *lists: Array) -> "Queries":
        return cls(x, _weights(x, metric), *lists)

    @property
    def size(self) -> int:
        return len(self.x if self.chosen is None else self.chosen)

    def among(self, values: Array) -> Array:
        return values if self.chosen is None else values[self.chosen]


class Shard:
    """Dense rows, at least one, ready to be searched."""

    def __init__(
        self, x: Array, positions: Array, metric: Metric, frame: Frame | None = None
    ) -> None:
        self.x, self.positions = x, positions
        self.order = scattered_order(len(x), cupy)
        self.frame = frame or Frame(x[self.order[:256]], metric)
        self.weights = _weights(x, metric)
        self.packed: tuple[Array, ...] = ()
        if cuda.capability() == 90:
            halves, norms, errors = _pack(x, self.weights, self.order, self.frame, references=True)
            self.packed = halves, norms, errors.reshape(-1, _TILE).max(axis=1)

    @property
    def extra_bytes(self) -> int:
        parts = self.order, self.weights, *self.packed
        return sum(part.nbytes for part in parts if part is not None)


class _HalfFilter:
    """Hopper's float16 tensor cores, with the comparison fused into the product."""

    def __init__(self, queries: Queries, shard: Shard) -> None:
        packed = _pack(queries.x, queries.weights, queries.chosen, shard.frame, references=False)
        self._queries = *packed, queries.radii, queries.chosen, queries.size
        self._shard, self._query_tiles = shard, ceil_div(queries.size, 128)
        self._launch = cuda.kernel("models/knn/kernels/neighbors_hopper.cu", "mark", HOPPER=1)
        self.max_rows = 8 * _SCRATCH_BYTES // queries.size

    def mark(self, first: int, width: int, marks: Array) -> None:
        halves, norms, errors = self._shard.packed
        tiles, chunks = width // _TILE, halves.shape[1] // 64
        self._launch(
            *(min(cuda.multiprocessors(), tiles * self._query_tiles), 288, *self._queries),
            *(halves[first:], norms[first:], errors[first // _TILE :], tiles, chunks),
            *(self._shard.frame.scale, marks),
            shared=_HOPPER_SHARED_BYTES,
        )


class _ProductFilter:
    """A cuBLAS product in float32 or float64, on any card."""

    def __init__(self, queries: Queries, shard: Shard, dtype: Any) -> None:
        self._factor, self._norms = shard.frame.queries(queries.among(queries.x), dtype)
        self._queries, self._shard = queries, shard
        self.max_rows = _SCRATCH_BYTES // (8 * max(queries.size, queries.x.shape[1]))

    def mark(self, first: int, width: int, marks: Array) -> None:
        shard, radii = self._shard, self._queries.among(self._queries.radii)
        rows = shard.x[shard.order[cupy.arange(first, first + width) % len(shard.x)]]
        scores = self._factor @ shard.frame.rows(rows, self._factor.dtype).T
        limits = self._norms - (radii * shard.frame.scale) ** 2 / 2
        mark = _exact("mark", scores, scores, cosine=False)
        mark(scores.size // 256, 256, scores, width, limits, marks)


def scan(queries: Queries, shard: Shard, *, watched: bool = True) -> None:
    """Improves the queries' lists, in place, with the rows of one shard.

    A `watched` scan waits for the GPU, to see whether a finer filter would be quicker. The
    others are of small shards, where launches cost the most, so their slabs grow faster.
    """
    x, weights, distances, indices, radii, chosen = queries
    count, rows, k = queries.size, len(shard.x), distances.shape[1]
    settle = _exact("settle", x, shard.x, cosine=shard.frame.metric == "cosine")
    sieve: _HalfFilter | _ProductFilter = (
        _HalfFilter(queries, shard) if shard.packed else _ProductFilter(queries, shard, np.float32)
    )
    widest = _TILE * (2 + min(sieve.max_rows, rows) // _TILE)
    marks = cupy.empty(count * widest // 8, np.uint8)
    start, coarse = 0, watched
    while start < rows:
        most = max(1, sieve.max_rows // _TILE) * _TILE
        stop = min(start + min(max(start * (1 if watched else 3), 32), most), rows)
        first = start - start % _TILE
        width = _TILE * ceil_div(stop - first, _TILE)
        measured = cupy.zeros(1, np.int64) if coarse and width >= 2048 else None
        sieve.mark(first, width, marks)
        settle(
            *(ceil_div(count, 4), 128, x, weights, chosen, count, x.shape[1]),
            *(shard.x, shard.weights, shard.positions, shard.order[first:]),
            *(marks, width, start - first, stop - first, k, distances, indices, radii, measured),
        )
        # Clusters too tight for short floats get all their pairs marked; float64 tells them apart.
        if measured is not None and int(measured[0]) > count * (4 * k + width // 16):
            sieve, coarse = _ProductFilter(queries, shard, np.float64), False
        start = stop


def dense_rows(x: Array, center: Array | None) -> Array:
    x = arrays.dense(x)
    return x if center is None else x - cupy.asarray(center, dtype=x.dtype)


def dense_shards(
    x: Array, positions: Array, metric: Metric, center: Array | None
) -> Iterator[Shard]:
    """Sparse rows, made dense a piece at a time."""
    for rows in arrays.scratch_spans(x.shape[0], x.dtype.itemsize * x.shape[1], "gpu"):
        yield Shard(dense_rows(x[rows], center), positions[rows], metric)


def most_queries(width: int) -> int:
    return min(_MAX_QUERIES, ceil_div(_SCRATCH_BYTES, 4 * width))


def search(
    queries: Array, shards: Iterable[Shard], k: int, center: Array | None
) -> tuple[Array, Array]:
    count, d = queries.shape
    indices, distances = cupy.full((count, k), -1, np.int64), cupy.full((count, k), np.inf)
    radii = cupy.full(count, np.inf)
    for shard in shards:
        for rows in arrays.spans(count, most_queries(d)):
            lists = distances[rows], indices[rows], radii[rows]
            scan(Queries.of(dense_rows(queries[rows], center), shard.frame.metric, *lists), shard)
        del shard  # before the next one is read
    return indices.get(), distances.get()
