"""KMeans on CPUs, in chunks that stay in cache from the distances to the sums."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from relight.compute.threads import parallel_map
from relight.core import arrays
from relight.core.arrays import Array, slack
from relight.models.kmeans.kernels import loops
from relight.models.kmeans.kernels.plain import Sums

_CHUNK_VALUES, _FEWEST_ROWS = 2**18, 256
_CHUNKS_PER_TASK = 4


@dataclass(frozen=True)
class _Labels:
    """Each row's nearest centre, or -1, and a distance within which it has no other."""

    nearest: Array
    clearances: Array

    def __getitem__(self, rows: slice) -> "_Labels":
        return _Labels(self.nearest[rows], self.clearances[rows])


def _half_gaps(centers: NDArray[np.float64]) -> Array:
    centred = centers - arrays.central_point(centers)
    squares = (centred * centred).sum(axis=1) * (1 - slack(centers.shape[1], np.float64))
    gaps = squares[:, None] - 2 * centred @ centred.T + squares
    np.fill_diagonal(gaps, np.inf)
    return np.sqrt(np.fmax(gaps.min(axis=1), 0)) / 2


def _others_moves(centers: NDArray[np.float64], earlier: NDArray[np.float64]) -> Array:
    """For each centre, the farthest that any other has moved."""
    moves = np.linalg.norm(centers - earlier, axis=1) * (1 + 1e-9)
    second, first = np.sort(np.append(moves, 0))[-2:]
    return np.where(moves == first, second, first)


class _DenseStep:
    """Labels rows in their own precision, and in float64 those that rounding leaves in doubt."""

    def __init__(self, centers: NDArray[np.float64], earlier: Array | None, x: Array) -> None:
        (k, d), dtype = centers.shape, x.dtype
        self.rows = max(_FEWEST_ROWS, _CHUNK_VALUES // max(k, d, 16))
        self._centers, self._rounded = centers, centers.astype(dtype)
        self._margins = np.zeros((k, 3))
        if earlier is not None:
            self._margins[:, 0] = _others_moves(centers, earlier)
            if 16 * k <= x.shape[0] and k <= 2048:  # Else the gaps cost more than they save.
                self._margins[:, 1] = _half_gaps(centers)
            self._margins[:, 2] = np.linalg.norm(centers - self._rounded, axis=1)
        self._origin = arrays.central_point(self._rounded).astype(dtype)
        centred = centers - self._origin
        self._centred = centred.astype(dtype)
        self._halves = ((centred * centred).sum(axis=1) / 2).astype(dtype)
        self._slack = slack(d, dtype)

    def _relabel(self, x: Array, labels: _Labels) -> None:
        known = labels.nearest, labels.clearances
        chosen, squares = np.empty(len(x), np.int32), np.empty(len(x), x.dtype)
        centred = np.empty(x.shape, x.dtype)
        bounds = self._rounded, self._margins, self._slack
        count = loops.gather_unsettled(x, *known, *bounds, self._origin, chosen, centred, squares)
        products = self._centred @ centred[:count].T
        loops.pick_winners(
            products, self._halves, squares, self._slack, x, self._centers, chosen, *known
        )

    def assign(self, x: Array, labels: _Labels, distances: Array) -> None:
        x = arrays.dense(x)
        self._relabel(x, labels)
        loops.measure(x, labels.nearest, self._centers, distances)

    def add(self, x: Array, labels: _Labels, sums: Array, counts: Array) -> float:
        """Adds the rows' residuals and counts, and returns their squares."""
        x = arrays.dense(x)
        self._relabel(x, labels)
        return float(loops.add_residuals(x, labels.nearest, self._centers, sums, counts))

    def finish(self, sums: Array, counts: Array, squares: float) -> Sums:
        return sums + counts[:, None] * self._centers, counts, squares


class _ThinStep:
    """Sparse products in float64."""

    def __init__(self, centers: NDArray[np.float64]) -> None:
        self.rows = max(1, 4 * _CHUNK_VALUES // max(len(centers), 64))
        self._columns = np.ascontiguousarray(-2 * centers.T)
        self._squares = (centers * centers).sum(axis=1)

    def assign(self, x: Array, labels: _Labels, distances: Array) -> None:
        x = sparse.csr_array(x, dtype=np.float64)
        scores = x @ self._columns + self._squares
        labels.nearest[:] = scores.argmin(axis=1)
        distances[:] = np.maximum(scores.min(axis=1) + x.multiply(x).sum(axis=1), 0)

    def add(self, x: Array, labels: _Labels, sums: Array, counts: Array) -> float:
        n, k = x.shape[0], len(counts)
        distances = np.empty(n)
        self.assign(x, labels, distances)
        members = sparse.csc_array((np.ones(n), labels.nearest, np.arange(n + 1)), shape=(k, n))
        sums += (members @ x.astype(np.float64)).toarray()
        counts += np.bincount(labels.nearest, minlength=k)
        return float(distances.sum())

    def finish(self, sums: Array, counts: Array, squares: float) -> Sums:
        return sums, counts, squares


_Step = _DenseStep | _ThinStep


class ChunkedRows:
    """Results depend neither on the number of threads nor on earlier calls."""

    def __init__(self, x: Array) -> None:
        self._x = x
        self._last: tuple[Array, _Labels] | None = None
        """The centres and labels of the last of Lloyd's steps."""

    def _begin(self, centers: NDArray[np.float64]) -> tuple[_Step, _Labels]:
        x, last, self._last = self._x, self._last, None
        if last and last[0].shape == centers.shape:
            earlier, labels = last
        else:
            earlier = None
            labels = _Labels(np.full(x.shape[0], -1, np.int32), np.zeros(x.shape[0], np.float32))
        return _ThinStep(centers) if arrays.is_thin(x) else _DenseStep(centers, earlier, x), labels

    @np.errstate(all="ignore")
    def assign(self, centers: NDArray[np.float64]) -> tuple[Array, Array]:
        step, labels = self._begin(centers)
        distances, tasks = np.empty(self._x.shape[0]), self._tasks(step)

        @np.errstate(all="ignore")
        def fill(chunks: list[slice]) -> None:
            for rows in chunks:
                step.assign(self._x[rows], labels[rows], distances[rows])

        with parallel_map(len(tasks)) as parallel:
            list(parallel(fill, tasks))
        return labels.nearest, distances

    @np.errstate(all="ignore")
    def lloyd(self, centers: NDArray[np.float64]) -> Sums:
        step, labels = self._begin(centers)
        add_up = partial(self._add_up, step, centers, labels)
        totals, tasks = add_up([]), self._tasks(step)
        with parallel_map(len(tasks)) as parallel:
            for sums, counts, squares in parallel(add_up, tasks):
                totals = totals[0] + sums, totals[1] + counts, totals[2] + squares
        self._last = centers.copy(), labels
        return step.finish(*totals)

    def _tasks(self, step: _Step) -> list[list[slice]]:
        chunks = list(arrays.spans(self._x.shape[0], step.rows))
        return [chunks[span] for span in arrays.spans(len(chunks), _CHUNKS_PER_TASK)]

    @np.errstate(all="ignore")
    def _add_up(self, step: _Step, centers: Array, labels: _Labels, chunks: list[slice]) -> Sums:
        sums, counts = np.zeros(centers.shape), np.zeros(len(centers), np.int64)
        squares = sum(step.add(self._x[rows], labels[rows], sums, counts) for rows in chunks)
        return sums, counts, squares
