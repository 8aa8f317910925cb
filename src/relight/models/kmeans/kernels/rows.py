"""Lloyd's step, and the nearest centre of each row, on one block."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relight.core import arrays
from relight.core.arrays import Array
from relight.models.kmeans.kernels import plain

if TYPE_CHECKING:
    from relight.core.plan import Device
    from relight.models.kmeans.kernels.cpu import ChunkedRows
    from relight.models.kmeans.kernels.gpu import FusedRows

_SMALL_BLOCK = 2**15
"""Up to this many values, a GPU's fast path costs more to load or compile than it saves."""
_SMALL_STEP = 2**27
"""The same for CPUs, in multiply-adds."""


class LloydSums(NamedTuple):
    sums: NDArray[np.float64]
    counts: NDArray[np.int64]
    inertia: float


class KMeansRows:
    """A block, kept on its device between iterations.

    Ties go to the lowest centre, and the same input gives the same bits every time.
    """

    def __init__(self, x: Array, device: Device) -> None:
        self._x = arrays.as_floats(x, device)
        self._on_cpu = device == "cpu"
        self._fast: ChunkedRows | FusedRows | None = None if self._on_cpu else _fused(self._x)

    @property
    def nbytes(self) -> int:
        last_labels = 8 * self._x.shape[0] if self._on_cpu else 0
        return arrays.nbytes(self._x) + int(last_labels)

    def lloyd(self, centers: NDArray[np.float64]) -> LloydSums:
        """The sum and count of the rows nearest to each centre, on the host."""
        centers = np.ascontiguousarray(centers, np.float64)
        fast = self._fast_path(len(centers))
        sums = fast.lloyd(centers) if fast else None
        return LloydSums(*sums or plain.lloyd(self._x, centers))

    def assign(self, centers: NDArray[np.float64]) -> tuple[Array, Array]:
        """Each row's centre (int32) and squared distance (float64), on the block's device."""
        centers = np.ascontiguousarray(arrays.to_host(centers), np.float64)
        fast = self._fast_path(len(centers))
        nearest = fast.assign(centers) if fast else None
        return nearest or plain.assign(self._x, centers)

    def _fast_path(self, k: int) -> ChunkedRows | FusedRows | None:
        if self._on_cpu:
            n, d = self._x.shape
            # Choosing a label costs about as much as eight columns, and so does adding a row up.
            if n * (k + 8) * (d + 8) <= _SMALL_STEP:
                return None
            from relight.models.kmeans.kernels.cpu import ChunkedRows

            self._fast = self._fast or ChunkedRows(self._x)
        return self._fast


def _fused(x: Array) -> FusedRows | None:
    if x.shape[0] * x.shape[1] <= _SMALL_BLOCK or x.dtype != np.float32 or arrays.is_sparse(x):
        return None
    from relight.models.kmeans.kernels.gpu import FusedRows

    return FusedRows(x)
