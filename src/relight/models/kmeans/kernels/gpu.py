"""Drives the fused KMeans kernels, for dense float32 rows on a GPU."""

from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate

import cupy
import numpy as np
from numpy.typing import NDArray

from relight.compute import cuda
from relight.compute.cuda import Launch, ceil_div
from relight.core.arrays import Array, power_of_two_below
from relight.models.kmeans.kernels.plain import Sums

_NARROW_CELLS = 64
_LEVELS = 2.0**28  # of the fixed-point grid, across a column
_SHARED_BYTES = 96 * 2**10  # every card from Ampere on has this much


class FusedRows:
    """Each method returns None for centres that the kernels cannot handle accurately."""

    def __init__(self, x: Array) -> None:
        self._x = x if x.shape[1] % 4 or x.data.ptr % 16 == 0 else x.copy()
        self._low, self._high, mean = cupy.stack(cuda.column_summary(x)).get()
        self._device = x.device.id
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
            self._tensor_scan(centers, extent, *answer)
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
        scan = cuda.kernel(
            "models/kmeans/kernels/kmeans_narrow.cu",
            "scan",
            K=k,
            D=d,
            ASSIGN=int(outputs[0] is None),
        )
        scan(self._narrow_blocks(), 256, self._x, len(self._x), by_value, *outputs)

    def _narrow_sums(self, centers: NDArray[np.float64]) -> Sums:
        k, d = centers.shape
        by_block, address = cuda.pinned(self._narrow_blocks() * (k * (d + 1) + 1))
        self._narrow_scan(centers, address, None, None)
        cuda.wait()
        totals = by_block.reshape(self._narrow_blocks(), -1).sum(axis=0)
        table = totals[:-1].reshape(k, d + 1)
        return (
            table[:, :d] + table[:, d:] * centers,
            table[:, d].astype(np.int64),
            float(totals[-1]),
        )

    def _tensor_sums(self, centers: Array, extent: Array) -> Sums | None:
        k, d = centers.shape
        out = self._tensor_scan(centers, extent, None, None)
        sums, counts = out[: k * d].reshape(k, d), out[k * d : k * (d + 1)].astype(np.int64)
        inertia = float(out[k * (d + 1) :].sum())
        # A far outlier can stretch the fixed-point grid until it is coarse beside the clusters.
        rounding = len(self._x) * float(extent @ extent) * (2 / _LEVELS) ** 2
        return (sums, counts, inertia) if rounding <= 1e-5 * inertia else None

    def _tensor_scan(self, centers: Array, extent: Array, labels: Array, distances: Array) -> Array:
        """Fills `labels` and `distances` if given; else returns sums, counts and inertia terms."""
        (n, d), k, assign = self._x.shape, len(centers), labels is not None
        plan = _plan(k, d, assign, self._device, cuda.capability())
        blocks = min(ceil_div(n, plan.threads), plan.blocks)
        scale = float(power_of_two_below(2.0**14 / extent.max()))
        given, given_at = cuda.pinned((k + 1) * d)
        given[: k * d] = centers.ravel()
        given[k * d :] = power_of_two_below(_LEVELS / np.maximum(extent, 1e-25))
        out, out_at = cuda.pinned(k * (d + 2) + blocks * plan.threads // 32)
        memory = cupy.cuda.alloc(plan.offsets[-1])
        workspace = [memory.ptr + offset for offset in plan.offsets[:-1]]

        plan.prepare(plan.padded_k // 8, 256, given_at, k, self._origin, scale, *workspace)
        outputs = out_at + 8 * k * (d + 2), labels, distances
        arguments = self._x, n, k, scale, *workspace, *outputs
        plan.scan(blocks, plan.threads, *arguments, shared=plan.shared_bytes)
        if not assign:
            plan.finish(ceil_div(k, 8), 256, k, *workspace, out_at)
        cuda.wait()
        return out


def _is_narrow(centers: NDArray[np.float64]) -> bool:
    return centers.size + len(centers) <= _NARROW_CELLS


@dataclass(frozen=True)
class _Plan:
    """How kmeans_tensor.cu is built and launched for one shape of centres."""

    prepare: Launch
    scan: Launch
    finish: Launch
    padded_k: int
    threads: int
    blocks: int
    shared_bytes: int
    offsets: list[int]
    """Where each array of its WORKSPACE starts in one allocation, and where the last ends."""


@lru_cache(maxsize=64)
def _plan(k: int, d: int, assign: bool, device: int, capability: int) -> _Plan:
    steps = ceil_div(d, 16) if d <= 128 else 4
    chunks, chunk_bytes = ceil_div(d, 16 * steps), 32 * steps + 8
    shared_bytes = 32 * ceil_div(k, 32) * chunks * chunk_bytes + 4 * k * (2 * d + 1)
    resident = shared_bytes <= _SHARED_BYTES
    tile, warps, per_multiprocessor = (32, 16, 1) if resident else (64, 4, 3)
    macros = {"D": d, "STEPS": steps, "TILE": tile, "WARPS": warps, "BLOCKS": per_multiprocessor}
    macros |= {"RESIDENT": int(resident), "ASSIGN": int(assign)}
    macros |= {"HOPPER": int(capability == 90 and not resident)}
    kernel = partial(cuda.kernel, "models/kmeans/kernels/kmeans_tensor.cu", **macros)

    tiles, blocks = ceil_div(k, tile), per_multiprocessor * cuda.multiprocessors()
    sizes = {
        "stages": tiles * tile * chunks * chunk_bytes,
        **dict.fromkeys(["shift", "gains"], 64 * steps * chunks),
        **dict.fromkeys(["high", "low", "levels"], 4 * k * d),
        "table": 4 * k * (d + 1),
        "totals": 8 * k * (d + 1),
        "marks": 8 * blocks * 32 * warps * tiles,
    }
    return _Plan(
        prepare=kernel("prepare"),
        scan=kernel("scan"),
        finish=kernel("finish"),
        padded_k=tiles * tile,
        threads=32 * warps,
        blocks=blocks,
        shared_bytes=shared_bytes if resident else 2 * tile * chunk_bytes,
        offsets=list(accumulate((256 * ceil_div(n, 256) for n in sizes.values()), initial=0)),
    )
