"""Drives the fused KMeans kernels, for dense float32 rows on a GPU."""

from dataclasses import dataclass
from functools import lru_cache, partial

import cupy
import numpy as np
from numpy.typing import NDArray

from relight.kernels import cuda
from relight.kernels.arrays import Array, power_of_two_below
from relight.kernels.cuda import Launch, ceil_div
from relight.kernels.kmeans_plain import Sums

_NARROW_CELLS = 64
_SHARED_BYTES = 96 * 2**10  # every card from Ampere on has this much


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
        return _TensorPass(self._x, centers, self._origin, extent, assign=False).sums()

    def assign(self, centers: NDArray[np.float64]) -> tuple[Array, Array] | None:
        extent = self._extent(centers)
        if extent is None:
            return None
        answer = cupy.empty(len(self._x), np.int32), cupy.empty(len(self._x))
        if _is_narrow(centers):
            self._narrow_scan(centers, None, *answer)
        else:
            _TensorPass(self._x, centers, self._origin, extent, assign=True).scan(None, *answer)
        return answer

    def _extent(self, centers: NDArray[np.float64]) -> NDArray[np.float64] | None:
        """The width of each column, centres included."""
        low = np.minimum(self._low, centers.min(axis=0))
        high = np.maximum(self._high, centers.max(axis=0))
        # The margin covers the rounding of a centre to float32.
        extent: NDArray[np.float64] = high - low + np.abs(high) * 2.0**-22
        squares_fit = 1e-10 < extent.max() < 1e14
        indices_fit = 32 <= len(self._x) < 2**31 and centers.size < 2**26 and len(centers) < 2**16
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


def _is_narrow(centers: NDArray[np.float64]) -> bool:
    return centers.size + len(centers) <= _NARROW_CELLS


@dataclass(frozen=True)
class _Layout:
    """How kmeans_tensor.cu is built and launched for one shape of centres."""

    prepare: Launch
    scan: Launch
    finish: Launch
    tile: int
    threads: int
    blocks: int
    packed_bytes: int
    shared_bytes: int


@lru_cache(maxsize=64)
def _layout(k: int, d: int, assign: bool, device: int, capability: int) -> _Layout:
    steps = ceil_div(d, 16) if d <= 128 else 4

    def packed_bytes(centers: int) -> int:
        return centers * ceil_div(d, 16 * steps) * (32 * steps + 8)

    tile, warps, blocks = 32, 16, 1
    shared_bytes = packed_bytes(tile * ceil_div(k, tile)) + 4 * k * (2 * d + 1)
    resident = shared_bytes <= _SHARED_BYTES
    if not resident:
        tile, warps, blocks = 64, 4, 3
        shared_bytes = 2 * tile * (32 * steps + 8)
    macros = {"D": d, "STEPS": steps, "TILE": tile, "WARPS": warps, "BLOCKS": blocks}
    macros |= {"RESIDENT": int(resident), "ASSIGN": int(assign)}
    macros["HOPPER"] = int(capability == 90 and not resident)
    kernel = partial(cuda.kernel, "kmeans_tensor.cu", **macros)
    return _Layout(
        *(kernel("prepare"), kernel("scan"), kernel("finish")),
        *(tile, 32 * warps, blocks * cuda.multiprocessors()),
        *(packed_bytes(tile * ceil_div(k, tile)), shared_bytes),
    )


class _TensorPass:
    """One launch of kmeans_tensor.cu, with the centres laid out for it."""

    def __init__(
        self, x: Array, centers: Array, origin: Array, extent: Array, *, assign: bool
    ) -> None:
        (n, d), k = x.shape, len(centers)
        self._shape = k, d
        self._layout = layout = _layout(k, d, assign, x.device.id, cuda.capability())
        self._blocks, tiles = (
            min(ceil_div(n, layout.threads), layout.blocks),
            ceil_div(k, layout.tile),
        )
        self._gains = power_of_two_below(2.0**28 / np.maximum(extent, 1e-25))
        scale = float(power_of_two_below(2.0**14 / extent.max()))

        uploaded = cupy.asarray(np.concatenate([centers, self._gains[None]]))
        stages, shift = cupy.empty(layout.packed_bytes, np.uint8), cupy.empty(d + 64, np.float32)
        self._parts = cupy.empty(k * d, np.float32), cupy.empty(k * d, np.float32)
        tables = cupy.empty(k * (d + 1), np.int32), cupy.empty(k * (d + 1), np.int64)
        outputs = stages, shift, *self._parts, *tables
        layout.prepare(tiles * layout.tile // 8, 256, uploaded, k, origin, scale, *outputs)
        marks = cupy.empty(self._blocks * layout.threads * tiles, np.uint64)
        self._tally = uploaded[k], *tables
        self._inputs = x, n, k, stages, shift, scale, *self._parts, marks, *self._tally

    def scan(self, inertia: Array, labels: Array, distances: Array) -> None:
        layout, arguments = self._layout, (*self._inputs, inertia, labels, distances)
        layout.scan(self._blocks, layout.threads, *arguments, shared=layout.shared_bytes)

    def sums(self) -> Sums | None:
        k, d = self._shape
        cells = k * (d + 1)
        out = cupy.empty(cells + k + self._blocks * self._layout.threads // 32)
        self.scan(out[cells + k :], None, None)
        self._layout.finish(ceil_div(k, 8), 256, k, *self._tally, *self._parts, out)
        # A far outlier can stretch the fixed-point grid until it is coarse beside the clusters.
        least_inertia = 1e6 * len(self._inputs[0]) * (self._gains**-2.0).sum()
        host = cuda.download(out)
        sums, counts = host[: k * d].reshape(k, d), host[k * d : cells].astype(np.int64)
        inertia = float(host[cells:].sum())
        return (sums, counts, inertia) if inertia >= least_inertia else None
