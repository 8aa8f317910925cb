"""Drives the fused KMeans kernels, for dense float32 rows on a GPU."""

from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from relight.kernels import cuda
from relight.kernels.arrays import Array, power_of_two_below
from relight.kernels.cuda import ceil_div
from relight.kernels.kmeans_plain import Sums

_NARROW_CELLS = 64
_TUNE: dict[str, int] = {}


class FusedRows:
    """Each method returns None for centres that the kernels cannot handle accurately."""

    def __init__(self, x: Array) -> None:
        self._x = x if x.shape[1] % 4 or x.data.ptr % 16 == 0 else x.copy()
        self._low, self._high, mean = cupy.stack(cuda.column_summary(x)).get()
        self._origin = mean.astype(np.float32)

    def lloyd(self, centers: NDArray[np.float64]) -> Sums | None:
        extent = self._extent(centers)
        if extent is None:
            return None
        if _is_narrow(centers):
            return self._narrow_sums(centers)
        return self._tensor_sums(centers, extent)

    def assign(self, centers: NDArray[np.float64]) -> tuple[Array, Array] | None:
        extent = self._extent(centers)
        if extent is None:
            return None
        answer = cupy.empty(len(self._x), np.int32), cupy.empty(len(self._x))
        if _is_narrow(centers):
            self._narrow_scan(centers, None, *answer)
        else:
            _TensorPass(self._x, centers, self._origin, extent, assign=True).assign(*answer)
        return answer

    def _extent(self, centers: NDArray[np.float64]) -> NDArray[np.float64] | None:
        """The width of each column, centres included."""
        low = np.minimum(self._low, centers.min(axis=0))
        high = np.maximum(self._high, centers.max(axis=0))
        # The margin covers the rounding of a centre to float32.
        extent: NDArray[np.float64] = high - low + np.abs(high) * 2.0**-22
        squares_fit = 1e-10 < extent.max() < 1e14
        indices_fit = len(self._x) < 2**31 and centers.size < 2**26 and len(centers) < 2**16
        card_fits = _is_narrow(centers) or cuda.capability() >= 80
        return extent if squares_fit and indices_fit and card_fits else None

    def _narrow_blocks(self) -> int:
        return min(ceil_div(len(self._x), 256), _TUNE.get("NB", 8) * cuda.multiprocessors())

    def _narrow_scan(self, centers: NDArray[np.float64], *outputs: Array) -> None:
        k, d = centers.shape
        high = centers.astype(np.float32)
        parts = np.array([high, centers - high], np.float32).ravel()
        by_value = parts.view([("centers", np.float32, parts.shape)])
        scan = cuda.kernel("kmeans_narrow.cu", "scan", K=k, D=d, ASSIGN=int(outputs[0] is None))
        scan(self._narrow_blocks(), 256, self._x, len(self._x), by_value, *outputs)

    def _narrow_sums(self, centers: NDArray[np.float64]) -> Sums:
        k, d = centers.shape
        partial = cupy.empty((self._narrow_blocks(), k * (d + 1) + 1))
        self._narrow_scan(centers, partial, None, None)
        totals = partial.get().sum(axis=0)
        table = totals[:-1].reshape(k, d + 1)
        return (
            table[:, :d] + table[:, d:] * centers,
            table[:, d].astype(np.int64),
            float(totals[-1]),
        )

    def _tensor_sums(
        self, centers: NDArray[np.float64], extent: NDArray[np.float64]
    ) -> Sums | None:
        gains = power_of_two_below(2.0**30 / np.maximum(extent, 1e-25))
        sums = _TensorPass(self._x, centers, self._origin, extent, assign=False).sums(gains)
        # A far outlier can stretch the fixed-point grid until it is coarse beside the clusters.
        return sums if len(self._x) * (gains**-2.0).sum() <= 1e-6 * sums[2] else None


def _is_narrow(centers: NDArray[np.float64]) -> bool:
    return centers.size + len(centers) <= _NARROW_CELLS


class _TensorPass:
    """One launch of kmeans_tensor.cu, with the centres laid out for it."""

    def __init__(
        self, x: Array, centers: Array, origin: Array, extent: Array, *, assign: bool
    ) -> None:
        (n, d), k = x.shape, len(centers)
        steps = ceil_div(d, 16) if d <= 128 else 4
        tile = _TUNE.get("TILE", 32 if d <= 128 else 64)
        warps, per_multiprocessor = _TUNE.get("WARPS", 8), _TUNE.get("BLOCKS", 2)
        tiles, chunks = ceil_div(k, tile), ceil_div(d, 16 * steps)
        stage_bytes, table_bytes = tile * (32 * steps + 4), 4 * k * (d + 1)
        resident = tiles * chunks * stage_bytes <= 2**15
        shared_table = not assign and table_bytes <= 2**16
        self._shared = (tiles * chunks if resident else 2) * stage_bytes
        self._shared += shared_table * table_bytes
        self._constants = {
            "D": d,
            "STEPS": steps,
            "TILE": tile,
            "WARPS": warps,
            "BLOCKS": per_multiprocessor,
            "BATCH": _TUNE.get("BATCH", 16),
            "RESIDENT": int(resident),
            "SHARED_TABLE": int(shared_table),
            "ASSIGN": int(assign),
        }
        blocks = min(ceil_div(n, 32 * warps), per_multiprocessor * cuda.multiprocessors())
        self._grid, self._warps, self._shape = (blocks, 32 * warps), blocks * warps, (k, d)

        scale = float(power_of_two_below(2.0**14 / extent.max()))
        shift = np.zeros(16 * steps * chunks, np.float32)
        shift[:d] = -scale * origin
        frame = cupy.asarray(shift), scale
        stages = cupy.empty(tiles * chunks * stage_bytes, np.uint8)
        self._parts = cupy.empty((k, d), np.float32), cupy.empty((k, d), np.float32)
        centers = cupy.asarray(centers, order="C")
        self._kernel("prepare")(tiles * tile // 8, 256, centers, k, *frame, stages, *self._parts)
        marks = cupy.empty((self._warps, tiles, 32), np.uint64)
        self._inputs = x, n, k, stages, *frame, *self._parts, marks

    def _kernel(self, name: str) -> Any:
        return cuda.kernel("kmeans_tensor.cu", name, **self._constants)

    def _scan(self, *outputs: Array) -> None:
        self._kernel("scan")(*self._grid, *self._inputs, *outputs, shared=self._shared)

    def assign(self, labels: Array, distances: Array) -> None:
        self._scan(None, None, None, None, labels, distances)

    def sums(self, gains: Array) -> Sums:
        k, d = self._shape
        gains = cupy.asarray(gains)
        table, totals = cupy.zeros(k * (d + 1), np.int32), cupy.zeros(k * (d + 1), np.int64)
        out = cupy.empty(k * (d + 2) + self._warps)
        counts, inertia = slice(k * d, k * (d + 1)), slice(k * (d + 1), None)
        self._scan(gains, table, totals, out[-self._warps :], None, None)
        arguments = k, table, totals, gains, *self._parts, out, out[counts], out[inertia]
        self._kernel("finish")(ceil_div(k, 8), 256, *arguments)
        host = out.get()
        sums = host[: k * d].reshape(k, d)
        return sums, host[counts].astype(np.int64), float(host[inertia].sum())
