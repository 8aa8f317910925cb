"""Drives the fused KMeans kernels, for dense float32 rows on a GPU."""

from functools import lru_cache, partial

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
        self._origin = cupy.asarray(mean.astype(np.float32))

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
        return min(ceil_div(len(self._x), 256), 3 * cuda.multiprocessors())

    def _narrow_scan(self, centers: NDArray[np.float64], *outputs: Array) -> None:
        k, d = centers.shape
        high = centers.astype(np.float32)
        parts = np.array([high, centers - high], np.float32).ravel()
        by_value = parts.view([("centers", np.float32, parts.shape)])
        scan = cuda.kernel("kmeans_narrow.cu", "scan", K=k, D=d, ASSIGN=int(outputs[0] is None))
        scan(self._narrow_blocks(), 256, self._x, len(self._x), by_value, *outputs)

    def _narrow_sums(self, centers: NDArray[np.float64]) -> Sums:
        k, d = centers.shape
        by_block = cupy.empty((self._narrow_blocks(), k * (d + 1) + 1))
        self._narrow_scan(centers, by_block, None, None)
        totals = cuda.download(by_block).sum(axis=0)
        table = totals[:-1].reshape(k, d + 1)
        return (
            table[:, :d] + table[:, d:] * centers,
            table[:, d].astype(np.int64),
            float(totals[-1]),
        )

    def _tensor_sums(
        self, centers: NDArray[np.float64], extent: NDArray[np.float64]
    ) -> Sums | None:
        gains = power_of_two_below(2.0**28 / np.maximum(extent, 1e-25))
        sums = _TensorPass(self._x, centers, self._origin, extent, assign=False).sums(gains)
        # A far outlier can stretch the fixed-point grid until it is coarse beside the clusters.
        return sums if len(self._x) * (gains**-2.0).sum() <= 1e-6 * sums[2] else None


def _is_narrow(centers: NDArray[np.float64]) -> bool:
    return centers.size + len(centers) <= _NARROW_CELLS


@lru_cache(maxsize=64)
def _layout(k: int, d: int, assign: bool, hopper: bool) -> tuple[dict[str, int], int, int]:
    """The macros of kmeans_tensor.cu, the bytes of packed centres, and those of shared memory."""
    steps = ceil_div(d, 16) if d <= 128 else 4
    few = k * d <= 2**13
    tile, warps, blocks = (32, 8, 2) if few else (64, 4, 3)
    tile, warps, blocks = (
        _TUNE.get("TILE", tile),
        _TUNE.get("WARPS", warps),
        _TUNE.get("BLOCKS", blocks),
    )
    stage_bytes, table_bytes = tile * (32 * steps + 8), 4 * k * (d + 1)
    packed_bytes = ceil_div(k, tile) * ceil_div(d, 16 * steps) * stage_bytes
    resident = few and packed_bytes <= 2**15
    shared_table = few and not assign and table_bytes <= 2**16
    macros = {
        "D": d,
        "STEPS": steps,
        "TILE": tile,
        "WARPS": warps,
        "BLOCKS": blocks,
        "LOADS": _TUNE.get("LOADS", 32 if d % 64 == 0 else 16),
        "PREFETCH": _TUNE.get("PREFETCH", 0),
        "RESIDENT": int(resident),
        "SHARED_TABLE": int(shared_table),
        "HOPPER": _TUNE.get("HOPPER", int(hopper and not few)),
        "ASSIGN": int(assign),
    }
    shared_bytes = (packed_bytes if resident else 2 * stage_bytes) + shared_table * table_bytes
    return macros, packed_bytes, shared_bytes


class _TensorPass:
    """One launch of kmeans_tensor.cu, with the centres laid out for it."""

    def __init__(
        self, x: Array, centers: Array, origin: Array, extent: Array, *, assign: bool
    ) -> None:
        (n, d), k = x.shape, len(centers)
        macros, packed_bytes, self._shared = _layout(k, d, assign, cuda.capability() == 90)
        self._kernel = partial(cuda.kernel, "kmeans_tensor.cu", **macros)
        threads, tiles = 32 * macros["WARPS"], ceil_div(k, macros["TILE"])
        blocks = min(ceil_div(n, threads), macros["BLOCKS"] * cuda.multiprocessors())
        self._grid, self._shape = (blocks, threads), (k, d)

        scale = float(power_of_two_below(2.0**14 / extent.max()))
        stages, shift = cupy.empty(packed_bytes, np.uint8), cupy.empty(d + 64, np.float32)
        self._parts = cupy.empty((k, d), np.float32), cupy.empty((k, d), np.float32)
        self._kernel("prepare")(
            *(tiles * macros["TILE"] // 8, 256, cupy.asarray(centers), k, origin, scale),
            *(stages, shift, *self._parts),
        )
        marks = cupy.empty(blocks * threads * tiles, np.uint64)
        self._inputs = x, n, k, stages, shift, scale, *self._parts, marks

    def _scan(self, *outputs: Array) -> None:
        self._kernel("scan")(*self._grid, *self._inputs, *outputs, shared=self._shared)

    def assign(self, labels: Array, distances: Array) -> None:
        self._scan(None, None, None, None, labels, distances)

    def sums(self, gains: Array) -> Sums:
        (k, d), (blocks, threads) = self._shape, self._grid
        cells = k * (d + 1)
        tally = cupy.asarray(gains), cupy.zeros(cells, np.int32), cupy.zeros(cells, np.int64)
        out = cupy.empty(cells + k + blocks * threads // 32)
        self._scan(*tally, out[cells + k :], None, None)
        self._kernel("finish")(ceil_div(k, 8), 256, k, *tally, *self._parts, out)
        host = cuda.download(out)
        sums, counts = host[: k * d].reshape(k, d), host[k * d : cells].astype(np.int64)
        return sums, counts, float(host[cells:].sum())
