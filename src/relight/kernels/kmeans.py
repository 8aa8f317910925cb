"""Lloyd's step, and the nearest centre of each row, on one block."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relight.kernels import arrays
from relight.kernels.arrays import Array

if TYPE_CHECKING:
    from relight.core.plan import Device


class LloydSums(NamedTuple):
    sums: NDArray[np.float64]
    counts: NDArray[np.int64]
    inertia: float


class KMeansRows:
    """A block, kept on its device between iterations. Ties go to the lowest centre."""

    def __init__(self, x: Array, device: Device) -> None:
        self._x = arrays.as_floats(x, device)
        self._device: Device = device

    @property
    def nbytes(self) -> int:
        return arrays.nbytes(self._x)

    def lloyd(self, centers: NDArray[np.float64]) -> LloydSums:
        """The sum and count of the rows nearest to each centre, on the host."""
        xp = arrays.module_for(self._device)
        labels, distances = self.assign(centers)
        k, d = centers.shape
        sums, counts = xp.zeros((k, d)), xp.zeros(k)
        for rows in arrays.scratch_spans(len(labels), 8 * (k + d), self._device):
            members = (xp.arange(k)[:, None] == labels[rows]).astype(np.float64)
            sums += members @ arrays.dense(self._x[rows]).astype(np.float64)
            counts += members.sum(axis=1)
        counts = arrays.to_host(counts).astype(np.int64)
        return LloydSums(arrays.to_host(sums), counts, float(distances.sum()))

    def assign(self, centers: NDArray[np.float64]) -> tuple[Array, Array]:
        """Each row's centre (int32) and squared distance (float64), on the block's device."""
        xp = arrays.module_for(self._device)
        n, d = self._x.shape
        centers = xp.asarray(centers, dtype=np.float64)
        origin = arrays.central_point(centers)
        centers = centers - origin
        half_norms = (centers * centers).sum(axis=1) / 2
        labels, distances = xp.empty(n, np.int32), xp.empty(n)
        for rows in arrays.scratch_spans(n, 8 * (len(centers) + d), self._device):
            x = arrays.dense(self._x[rows]) - origin
            labels[rows] = (half_norms - x @ centers.T).argmin(axis=1)
            x -= centers[labels[rows]]
            distances[rows] = (x * x).sum(axis=1)
        return labels, distances
