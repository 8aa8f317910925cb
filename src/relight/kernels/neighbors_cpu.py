"""Neighbour search on CPUs: BLAS scores every pair, and only likely ones are measured exactly."""

from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight.kernels import arrays
from relight.kernels.arrays import Array
from relight.kernels.neighbors_loops import admit, collect
from relight.kernels.points import Frame, Metric, Neighbors, as_points, scattered_order, slack
from relight.kernels.threads import Map, parallel_map, thread_count

Shard = tuple[Array, NDArray[np.int64]]
"""Rows and their positions."""

_PIECE_BYTES = 2**25
_QUERIES, _FEWEST_QUERIES, _TILE = 1280, 128, 256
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
        return max(-float(tile[[-1]].min()) for _, tile in self.tiles)

    def _prepare(self, ranks: slice) -> tuple[int, Array]:
        with np.errstate(over="ignore"):
            tile = self.frame.rows(self.x[self.order[ranks]], self.dtype).T
        return ranks.start, tile.tocsr() if arrays.is_sparse(tile) else np.ascontiguousarray(tile)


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
    admit(query, index, found, indices, distances)


def _limit_rules(halves: Array, piece: _Piece, distances: Array) -> Array:
    """How each query's k-th best score gives the least that a row needs to be among its nearest."""
    frame, worst = piece.frame, distances[:, -1]
    known = (worst if frame.metric == "cosine" else worst**2 / 2) * frame.scale**2
    # As |r|^2 <= 2 |q|^2 + 2 |q - r|^2, a row's slack is bounded without knowing the row.
    margin = 8 * slack(piece.x.shape[1], piece.dtype)
    offset = -margin * halves - (margin * np.abs(halves) + 1e-29) * (1 + margin)
    floor = halves - known * (1 + margin)
    return np.column_stack([np.full(len(halves), 1 + margin), offset, floor])


@np.errstate(over="ignore")
def _scan(queries: Array, piece: _Piece, best: Neighbors) -> bool:
    """Improves `best` with a piece's rows. False if float32 cannot tell enough of them apart."""
    count, k = best[0].shape
    factor, halves = piece.frame.queries(queries, piece.dtype)
    rough = piece.dtype == np.float32
    if rough and max(halves.max(), piece.greatest_half) > 1e36:
        return False
    rules = _limit_rules(halves, piece, best[1])
    leaders, limits = np.full((count, k), -np.inf, piece.dtype), rules[:, 2].astype(piece.dtype)
    room, held = _MAX_PAIRS + count * _TILE, 0
    pairs, values = np.empty(room, np.int64), np.empty(room, piece.dtype)
    for turn, (first, tile) in enumerate(piece.tiles):
        scores = np.ascontiguousarray(arrays.dense(factor @ tile))
        held = collect(scores, rules, leaders, limits, first, pairs, values, held)
        if held > _MAX_PAIRS or turn == len(piece.tiles) - 1:
            kept = pairs[:held][values[:held] >= limits[pairs[:held] % count]]
            if rough and len(kept) > count * (32 * k + first // 64):
                return False
            _settle(queries, piece, kept % count, kept // count, best)
            held = 0
    return True


def _search_piece(
    queries: Array, shard: Shard, order: Array, frame: Frame, best: Neighbors
) -> None:
    def scan(piece: _Piece, rows: slice) -> bool:
        improved = best[0][rows].copy(), best[1][rows].copy()
        finished = _scan(queries[rows], piece, improved)
        if finished:
            best[0][rows], best[1][rows] = improved
        return finished

    pending = _equal_groups(queries.shape[0], _step(queries, frame, _QUERIES))
    with parallel_map() as parallel:
        for dtype in [np.float64] if isinstance(frame, _SparseFrame) else [np.float32, np.float64]:
            done = parallel(partial(scan, _Piece(shard, order, frame, dtype, parallel)), pending)
            pending = [rows for rows, finished in zip(pending, done, strict=True) if not finished]
            if not pending:
                return


def _equal_groups(count: int, most: int) -> list[slice]:
    """As many for each thread, so that none is left waiting."""
    threads = thread_count()
    groups = threads * max(1, -(-count // (most * threads)))
    return list(arrays.spans(count, max(-(-count // groups), min(most, _FEWEST_QUERIES))))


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
        for ranks in arrays.spans(len(order), max(1, _PIECE_BYTES // row_bytes)):
            _search_piece(queries, shard, order[ranks], frame, best)
        del shard, x  # before the next one is read
    return best
