"""KMeans on CPUs, in chunks that stay in cache from the distances to the sums."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from relight.kernels import arrays, kmeans_loops
from relight.kernels.arrays import Array
from relight.kernels.kmeans_plain import Sums
from relight.kernels.points import slack
from relight.kernels.threads import parallel_map

_CHUNK_VALUES, _FEWEST_ROWS = 2**17, 256
_CHUNKS_PER_TASK = 8


def _reach(centers: NDArray[np.float64], dtype: Any) -> Array:
    """The squared distance from each rounded centre within which no other can be as near."""
    centred = centers - arrays.central_point(centers)
    squares = (centred * centred).sum(axis=1) * (1 - slack(centers.shape[1], np.float64))
    gaps = squares[:, None] - 2 * centred @ centred.T + squares
    np.fill_diagonal(gaps, np.inf)
    rounding = np.linalg.norm(centers - centers.astype(dtype), axis=1)
    radius = np.maximum(np.sqrt(gaps.min(axis=1).clip(0)) / 2 - rounding, 0)
    return (radius**2 * (1 - 2 * slack(centers.shape[1], dtype)) - 1e-30).clip(0, 1e37)


class _DenseStep:
    """Labels rows in their own precision, and in float64 those that rounding leaves in doubt."""

    def __init__(self, centers: NDArray[np.float64], dtype: Any, n: int) -> None:
        k, d = centers.shape
        self.rows = max(_FEWEST_ROWS, _CHUNK_VALUES // max(k, d, 16))
        self._centers, self._rounded = centers, centers.astype(dtype)
        # The gaps between centres are worth measuring if there are far more rows than centres.
        affordable = 16 * k <= n and k <= 2048
        self._reach = (_reach(centers, dtype) if affordable else np.zeros(k)).astype(dtype)
        self._origin = arrays.central_point(self._rounded).astype(dtype)
        centred = centers - self._origin
        self._centred = centred.astype(dtype)
        self._halves = ((centred * centred).sum(axis=1) / 2).astype(dtype)
        self._slack = slack(d, dtype)

    def _relabel(self, x: Array, labels: Array) -> None:
        chosen, squares = np.empty(len(x), np.int32), np.empty(len(x), x.dtype)
        centred = np.empty(x.shape, x.dtype)
        count = kmeans_loops.gather_unsettled(
            x, labels, self._rounded, self._reach, self._origin, chosen, centred, squares
        )
        products = self._centred @ centred[:count].T
        kmeans_loops.pick_winners(
            products, self._halves, squares, self._slack, x, self._centers, chosen, labels
        )

    def assign(self, x: Array, labels: Array, distances: Array) -> None:
        x = arrays.dense(x)
        self._relabel(x, labels)
        kmeans_loops.measure(x, labels, self._centers, distances)

    def add(self, x: Array, labels: Array, sums: Array, counts: Array) -> float:
        """Adds the rows' residuals and counts, and returns their squares."""
        x = arrays.dense(x)
        self._relabel(x, labels)
        return float(kmeans_loops.add_residuals(x, labels, self._centers, sums, counts))

    def finish(self, sums: Array, counts: Array, squares: float) -> Sums:
        return sums + counts[:, None] * self._centers, counts, squares


class _ThinStep:
    """Sparse products in float64."""

    def __init__(self, centers: NDArray[np.float64]) -> None:
        self.rows = max(1, 8 * _CHUNK_VALUES // max(len(centers), 64))
        self._columns = np.ascontiguousarray(-2 * centers.T)
        self._squares = (centers * centers).sum(axis=1)

    def assign(self, x: Array, labels: Array, distances: Array) -> None:
        x = sparse.csr_array(x, dtype=np.float64)
        scores = x @ self._columns + self._squares
        labels[:] = scores.argmin(axis=1)
        distances[:] = np.maximum(scores.min(axis=1) + x.multiply(x).sum(axis=1), 0)

    def add(self, x: Array, labels: Array, sums: Array, counts: Array) -> float:
        n, k = len(labels), len(counts)
        distances = np.empty(n)
        self.assign(x, labels, distances)
        members = sparse.csc_array((np.ones(n), labels, np.arange(n + 1)), shape=(k, n))
        sums += (members @ x.astype(np.float64)).toarray()
        counts += np.bincount(labels, minlength=k)
        return float(distances.sum())

    def finish(self, sums: Array, counts: Array, squares: float) -> Sums:
        return sums, counts, squares


_Step = _DenseStep | _ThinStep


class ChunkedRows:
    """Results depend neither on the number of threads nor on earlier calls."""

    def __init__(self, x: Array) -> None:
        self._x = x
        self._last: tuple[int, Array] | None = None
        """The last step's count of centres and its labels, each a guess that is checked."""

    def _step(self, centers: NDArray[np.float64]) -> _Step:
        x = self._x
        return _ThinStep(centers) if arrays.is_thin(x) else _DenseStep(centers, x.dtype, x.shape[0])

    def _guesses(self, k: int) -> Array:
        if self._last and self._last[0] == k:
            return self._last[1].copy()
        return np.full(self._x.shape[0], -1, np.int32)

    @np.errstate(all="ignore")
    def assign(self, centers: NDArray[np.float64]) -> tuple[Array, Array]:
        step, labels = self._step(centers), self._guesses(len(centers))
        distances, tasks = np.empty(len(labels)), self._tasks(step)

        @np.errstate(all="ignore")
        def fill(chunks: list[slice]) -> None:
            for rows in chunks:
                step.assign(self._x[rows], labels[rows], distances[rows])

        with parallel_map(len(tasks)) as parallel:
            list(parallel(fill, tasks))
        return labels, distances

    @np.errstate(all="ignore")
    def lloyd(self, centers: NDArray[np.float64]) -> Sums:
        step, labels = self._step(centers), self._guesses(len(centers))
        add_up = partial(self._add_up, step, centers, labels)
        totals, tasks = add_up([]), self._tasks(step)
        with parallel_map(len(tasks)) as parallel:
            for sums, counts, squares in parallel(add_up, tasks):
                totals = totals[0] + sums, totals[1] + counts, totals[2] + squares
        self._last = len(centers), labels
        return step.finish(*totals)

    def _tasks(self, step: _Step) -> list[list[slice]]:
        chunks = list(arrays.spans(self._x.shape[0], step.rows))
        return [chunks[span] for span in arrays.spans(len(chunks), _CHUNKS_PER_TASK)]

    @np.errstate(all="ignore")
    def _add_up(self, step: _Step, centers: Array, labels: Array, chunks: list[slice]) -> Sums:
        sums, counts = np.zeros(centers.shape), np.zeros(len(centers), np.int64)
        squares = sum(step.add(self._x[rows], labels[rows], sums, counts) for rows in chunks)
        return sums, counts, squares
