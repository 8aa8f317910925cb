"""Neighbour search on CPUs: BLAS scores every pair, and only likely ones are measured exactly."""

from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight.kernels import arrays
from relight.kernels.arrays import Array
from relight.kernels.points import Frame, Metric, as_points, scattered_order, slack
from relight.kernels.threads import Map, parallel_map

Neighbors = tuple[NDArray[np.int64], NDArray[np.float64]]
Shard = tuple[Array, NDArray[np.int64]]
"""Rows and their positions."""

_PIECE_BYTES = 2**25
_QUERIES, _TILE, _GROUPS = 512, 512, 32
_MAX_PAIRS = 2**18


class _SparseFrame(Frame):
    """Keeps sparse rows sparse, and so uncentred."""

    def __init__(self, metric: Metric) -> None:
        self.metric, self.scale = metric, 1.0

    def queries(self, x: Array, dtype: Any) -> tuple[Array, Array]:
        from scipy import sparse

        points = sparse.csr_array(x, dtype=np.float64)
        squares = points.multiply(points).sum(axis=1)
        if self.metric == "cosine":
            points = sparse.diags_array((squares + (squares == 0)) ** -0.5) @ points
            squares = np.ones(len(squares))
        factor = sparse.hstack([points, sparse.csr_array(np.ones((len(squares), 1)))], "csr")
        return factor, squares * ((1 - slack(x.shape[1], dtype)) / 2) - 1e-300

    def rows(self, x: Array, dtype: Any) -> Array:
        factor, halves = self.queries(x, dtype)
        factor.sort_indices()
        factor.data[factor.indptr[1:] - 1] = -halves
        return factor


class _Piece:
    """Some rows of a shard, cut into tiles that are ready to be scored in one precision."""

    def __init__(self, shard: Shard, order: Array, frame: Frame, dtype: Any, parallel: Map) -> None:
        (self.x, self.positions), self.order = shard, order
        self.frame, self.dtype = frame, dtype
        tiles = arrays.spans(len(order), _step(self.x, frame, _TILE))
        self.tiles = list(parallel(self._prepare, tiles))

    @cached_property
    def greatest_half(self) -> float:
        return max(-float(tile[:, -1].min()) for _, tile in self.tiles)

    def _prepare(self, ranks: slice) -> tuple[int, Array]:
        with np.errstate(over="ignore"):
            return ranks.start, self.frame.rows(self.x[self.order[ranks]], self.dtype)


def _step(x: Array, frame: Frame, most: int) -> int:
    return most if isinstance(frame, _SparseFrame) else int(np.clip(2**20 // x.shape[1], 1, most))


def _measure(queries: Array, rows: Array, metric: Metric) -> Array:
    """Row by row, so that a pair's distance does not depend on what it is measured with."""
    left, right = as_points(queries, metric), as_points(rows, metric)
    blank = metric == "cosine" and ~(left.any(axis=1) & right.any(axis=1))
    left -= right
    left *= left
    squares = left.sum(axis=1)
    return np.where(blank, 1, squares / 2) if metric == "cosine" else np.sqrt(squares)


def _settle(queries: Array, piece: _Piece, query: Array, rank: Array, best: Neighbors) -> None:
    """Measures the given pairs, and merges them into `best`."""
    indices, distances = best
    row = piece.order[rank]
    index = piece.positions[row]
    beaten = (distances[query, -1] == 0) & (index > indices[query, -1])
    query, row, index = query[~beaten], row[~beaten], index[~beaten]
    found = np.empty(len(query))
    for pairs in arrays.scratch_spans(len(query), 128 * queries.shape[1], "cpu"):
        found[pairs] = _measure(queries[query[pairs]], piece.x[row[pairs]], piece.frame.metric)
    near = np.flatnonzero(found <= distances[query, -1])
    count, k = indices.shape
    query = np.concatenate([np.repeat(np.arange(count), k), query[near]])
    index, found = np.append(indices, index[near]), np.append(distances, found[near])
    order = np.lexsort((index, found, query))
    kept = order[np.searchsorted(query[order], np.arange(count))[:, None] + np.arange(k)]
    indices[:], distances[:] = index[kept], found[kept]


class _Bound:
    """The least score that a row needs to be among each query's k nearest."""

    def __init__(self, halves: Array, piece: _Piece, distances: Array) -> None:
        self._halves, self._piece, self._distances = halves, piece, distances
        count, k = distances.shape
        # Each slot holds the best score of its own set of rows, so k slots vouch for k rows.
        self._slots = np.full((-(-4 * k // _GROUPS), _GROUPS, count), -np.inf, piece.dtype)

    def record(self, turn: int, scores: Array) -> None:
        slots = self._slots[turn % len(self._slots), : len(scores)]
        groups = scores[: len(scores) - len(scores) % len(slots)].reshape(-1, *slots.shape)
        np.maximum(slots, groups.max(axis=0), out=slots)

    def limits(self) -> Array:
        (count, k), frame = self._distances.shape, self._piece.frame
        worst = self._distances[:, -1]
        known = (worst if frame.metric == "cosine" else worst**2 / 2) * frame.scale**2
        slots = np.ascontiguousarray(self._slots.reshape(-1, count).T)
        lower = self._halves - np.partition(slots, -k, axis=1)[:, -k]
        # As |r|^2 <= 2 |q|^2 + 2 |q - r|^2, a row's slack is bounded without knowing the row.
        margin = 8 * slack(self._piece.x.shape[1], self._piece.dtype)
        upper = lower + margin * np.abs(self._halves) + 1e-29
        return (self._halves - np.minimum(upper, known) * (1 + margin)).astype(self._piece.dtype)


@np.errstate(over="ignore")
def _scan(queries: Array, piece: _Piece, best: Neighbors) -> bool:
    """Improves `best` with a piece's rows. False if float32 cannot tell enough of them apart."""
    count, k = best[0].shape
    factor, halves = piece.frame.queries(queries, piece.dtype)
    rough = piece.dtype == np.float32
    if rough and max(halves.max(), piece.greatest_half) > 1e36:
        return False
    factor = factor.T.tocsr() if arrays.is_sparse(factor) else factor.T
    bound = _Bound(halves, piece, best[1])
    held: list[tuple[Array, Array]] = []
    waiting = 0
    for turn, (first, tile) in enumerate(piece.tiles):
        scores = arrays.dense(tile @ factor)
        bound.record(turn, scores)
        if turn & (turn + 1) == 0:
            limits = bound.limits()
        hits = np.flatnonzero(scores >= limits)
        held.append((first * count + hits, scores.ravel()[hits]))
        waiting += len(hits)
        if waiting > _MAX_PAIRS or turn == len(piece.tiles) - 1:
            pairs, values = map(np.concatenate, zip(*held, strict=True))
            pairs = pairs[values >= bound.limits()[pairs % count]]
            if rough and len(pairs) > count * (32 * k + first // 64):
                return False
            _settle(queries, piece, pairs % count, pairs // count, best)
            held, waiting = [], 0
    return True


def _search_piece(
    queries: Array, shard: Shard, order: Array, frame: Frame, best: Neighbors, parallel: Map
) -> None:
    def scan(piece: _Piece, rows: slice) -> bool:
        improved = best[0][rows].copy(), best[1][rows].copy()
        finished = _scan(queries[rows], piece, improved)
        if finished:
            best[0][rows], best[1][rows] = improved
        return finished

    pending = list(arrays.spans(queries.shape[0], _step(queries, frame, _QUERIES)))
    for dtype in [np.float64] if isinstance(frame, _SparseFrame) else [np.float32, np.float64]:
        done = parallel(partial(scan, _Piece(shard, order, frame, dtype, parallel)), pending)
        pending = [rows for rows, finished in zip(pending, done, strict=True) if not finished]
        if not pending:
            return


def search(queries: Array, shards: Iterable[Shard], k: int, metric: Metric) -> Neighbors:
    count, d = queries.shape
    best = np.full((count, k), -1, np.int64), np.full((count, k), np.inf)
    for shard in shards:
        x = shard[0]
        order = scattered_order(x.shape[0], np)
        if arrays.is_thin(x) and arrays.is_thin(queries):
            frame: Frame = _SparseFrame(metric)
            row_bytes = 12 * (x.nnz // x.shape[0] + 1)
        else:
            frame, row_bytes = Frame(x[order[:64]], metric), 4 * (d + 1)
        with parallel_map() as parallel:
            for ranks in arrays.spans(len(order), max(1, _PIECE_BYTES // row_bytes)):
                _search_piece(queries, shard, order[ranks], frame, best, parallel)
        del shard, x  # before the next one is read
    return best
