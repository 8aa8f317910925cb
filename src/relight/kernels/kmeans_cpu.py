"""KMeans on CPUs, in chunks that stay in cache from the distances to the sums."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from relight.kernels import arrays
from relight.kernels.arrays import Array
from relight.kernels.kmeans_plain import Centers, Sums
from relight.kernels.points import slack
from relight.kernels.threads import parallel_map

_CHUNK_VALUES = 2**19
_CHUNKS_PER_TASK = 16


def _sum_by_label(x: Array, labels: Array, k: int) -> Array:
    n = len(labels)
    members = np.ones(n, x.dtype), labels, np.arange(n + 1, dtype=np.int32)
    return sparse.csc_array(members, shape=(k, n)) @ x


class _DenseStep:
    """Labels rows in their own precision, and in float64 those that rounding leaves in doubt."""

    def __init__(self, centers: NDArray[np.float64], dtype: Any, n: int) -> None:
        k, d = centers.shape
        self.rows = min(n, max(1, _CHUNK_VALUES // max(k, d, 16)))
        self._centers, self._exact = centers, Centers(centers)
        self._high = centers.astype(dtype)
        origin = arrays.central_point(self._high)
        # Centring costs a pass over the rows, which is wasted when they surround the origin.
        far = origin @ origin > ((centers - origin) ** 2).sum(axis=1).mean()
        # NumPy is slow to broadcast over short rows, so these are repeated in advance.
        self._origins = np.tile(origin.astype(dtype), (self.rows, 1)) if far else None
        centred = centers - origin * far
        halves = (centred * centred).sum(axis=1, keepdims=True) / 2
        self._centred, self._halves = centred.astype(dtype), halves.astype(dtype)
        self._numbers = np.arange(k, dtype=np.min_scalar_type(k))[:, None]
        self._slack = slack(d, dtype)

    def _label(self, x: Array) -> Array:
        centred = x if self._origins is None else x - self._origins[: len(x)]
        scores = self._centred @ centred.T
        scores -= self._halves
        best = scores.max(axis=0)
        # Each score errs by under slack (|x| |c| + |c|^2 / 2) / 2, and |c| <= |x| + distance.
        squares = np.vecdot(centred, centred)
        window = 3 * self._slack * (squares + np.abs(squares - 2 * best)) + 1e-35
        near = (scores >= best - window).view(np.uint8)
        labels = (near * self._numbers).max(axis=0).astype(np.int32)
        doubts = np.flatnonzero(near.sum(axis=0, dtype=self._numbers.dtype) != 1)
        if len(doubts):
            labels[doubts] = self._exact.nearest(x[doubts])[0]
        return labels

    def assign(self, x: Array) -> tuple[Array, Array]:
        x = arrays.dense(x)
        labels = self._label(x)
        residuals = self._centers.take(labels, axis=0)
        residuals -= x
        return labels, np.vecdot(residuals, residuals)

    def add(self, x: Array, sums: Array, counts: Array) -> float:
        """Adds the rows' residuals and counts, and returns their squares."""
        x = arrays.dense(x)
        labels = self._label(x)
        residuals = self._high.take(labels, axis=0)
        np.subtract(x, residuals, out=residuals)
        sums += _sum_by_label(residuals, labels, len(counts))
        counts += np.bincount(labels, minlength=len(counts))
        return float(np.vecdot(residuals, residuals).sum(dtype=np.float64))

    def finish(self, sums: Array, counts: Array, squares: float) -> Sums | None:
        """Residuals were taken from rounded centres. None if their squares left float32's range."""
        low, members = self._centers - self._high, counts[:, None]
        inertia = squares + float((low * (members * low - 2 * sums)).sum())
        sums += members * self._high.astype(np.float64)
        return (sums, counts, inertia) if 1e-20 < squares < np.inf else None


class _ThinStep:
    """Sparse products in float64."""

    def __init__(self, centers: NDArray[np.float64]) -> None:
        self.rows = max(1, 2 * _CHUNK_VALUES // max(len(centers), 64))
        self._columns = np.ascontiguousarray(-2 * centers.T)
        self._squares = (centers * centers).sum(axis=1)

    def assign(self, x: Array) -> tuple[Array, Array]:
        x = sparse.csr_array(x, dtype=np.float64)
        distances = x @ self._columns + self._squares
        nearest = distances.min(axis=1) + x.multiply(x).sum(axis=1)
        return distances.argmin(axis=1).astype(np.int32), np.maximum(nearest, 0)

    def add(self, x: Array, sums: Array, counts: Array) -> float:
        labels, distances = self.assign(x)
        sums += _sum_by_label(x.astype(np.float64), labels, len(counts)).toarray()
        counts += np.bincount(labels, minlength=len(counts))
        return float(distances.sum())

    def finish(self, sums: Array, counts: Array, squares: float) -> Sums:
        return sums, counts, squares


class ChunkedRows:
    """Results do not depend on the number of threads."""

    def __init__(self, x: Array) -> None:
        self._x = x

    def _step(self, centers: NDArray[np.float64]) -> _DenseStep | _ThinStep:
        x = self._x
        return _ThinStep(centers) if arrays.is_thin(x) else _DenseStep(centers, x.dtype, x.shape[0])

    @np.errstate(all="ignore")
    def assign(self, centers: NDArray[np.float64]) -> tuple[Array, Array]:
        step, n = self._step(centers), self._x.shape[0]
        labels, distances = np.empty(n, np.int32), np.empty(n)

        @np.errstate(all="ignore")
        def fill(rows: slice) -> None:
            labels[rows], distances[rows] = step.assign(self._x[rows])

        with parallel_map() as parallel:
            list(parallel(fill, arrays.spans(n, step.rows)))
        return labels, distances

    @np.errstate(all="ignore")
    def lloyd(self, centers: NDArray[np.float64]) -> Sums | None:
        step = self._step(centers)
        chunks = list(arrays.spans(self._x.shape[0], step.rows))
        tasks = [chunks[span] for span in arrays.spans(len(chunks), _CHUNKS_PER_TASK)]
        totals = self._add_up(step, centers, [])
        with parallel_map() as parallel:
            for sums, counts, squares in parallel(partial(self._add_up, step, centers), tasks):
                totals = totals[0] + sums, totals[1] + counts, totals[2] + squares
        return step.finish(*totals)

    @np.errstate(all="ignore")
    def _add_up(self, step: _DenseStep | _ThinStep, centers: Array, chunks: list[slice]) -> Sums:
        sums, counts = np.zeros(centers.shape), np.zeros(len(centers), np.int64)
        return sums, counts, sum(step.add(self._x[rows], sums, counts) for rows in chunks)
