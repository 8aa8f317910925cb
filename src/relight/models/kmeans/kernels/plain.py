"""KMeans arithmetic in float64, for any block on either device."""

import numpy as np
from numpy.typing import NDArray

from relight.core import arrays
from relight.core.arrays import Array

Sums = tuple[NDArray[np.float64], NDArray[np.int64], float]


class Centers:
    def __init__(self, centers: Array) -> None:
        self._origin = arrays.central_point(centers)
        self._centred = centers - self._origin
        self._half_norms = (self._centred * self._centred).sum(axis=1) / 2
        self._first_copy = arrays.array_module(centers).asarray(_first_copies(centers))

    def nearest(self, x: Array) -> tuple[Array, Array]:
        x = arrays.dense(x) - self._origin
        scores = x @ self._centred.T
        scores -= self._half_norms
        labels = self._first_copy[scores.argmax(axis=1)]
        x -= self._centred[labels]
        x *= x
        return labels, x.sum(axis=1)


def _first_copies(centers: Array) -> NDArray[np.int32]:
    """For each centre, the first that equals it: BLAS can round equal rows differently."""
    seen: dict[bytes, int] = {}
    rows = enumerate(arrays.to_host(centers))
    return np.array([seen.setdefault(row.tobytes(), index) for index, row in rows], np.int32)


def assign(x: Array, centers: NDArray[np.float64]) -> tuple[Array, Array]:
    xp, (n, d) = arrays.array_module(x), x.shape
    prepared = Centers(xp.asarray(centers))
    labels, distances = xp.empty(n, np.int32), xp.empty(n)
    for rows in arrays.scratch_spans(n, 8 * (len(centers) + d), arrays.device_of(x)):
        labels[rows], distances[rows] = prepared.nearest(x[rows])
    return labels, distances


def lloyd(x: Array, centers: NDArray[np.float64]) -> Sums:
    xp, (k, d) = arrays.array_module(x), centers.shape
    prepared = Centers(xp.asarray(centers))
    sums, counts, inertia = xp.zeros((k, d)), xp.zeros(k), 0.0
    for rows in arrays.scratch_spans(x.shape[0], 8 * (k + d), arrays.device_of(x)):
        chunk = arrays.dense(x[rows]).astype(np.float64, copy=False)
        labels, distances = prepared.nearest(chunk)
        members = (xp.arange(k)[:, None] == labels).astype(np.float64)
        sums += members @ chunk
        counts += members.sum(axis=1)
        inertia += distances.sum()
    return arrays.to_host(sums), arrays.to_host(counts).astype(np.int64), float(inertia)
