"""How strongly rows are linked to their neighbours, as UMAP and scanpy weigh it."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight.core import arrays
from relight.core.arrays import Array

_NEWTON_STEPS, _NARROWEST = 12, 1e-3


def link_weights(distances: NDArray[Any]) -> NDArray[np.float32]:
    """1 for a row's nearest, and falling at the rate at which its k sum to log2(k + 1)."""
    weights, device = np.empty_like(distances, np.float32, order="C"), arrays.device_of(distances)
    for span in arrays.scratch_spans(len(distances), 32 * distances.shape[1], device):
        weights[span] = _weights(distances[span].astype(np.float64))
    return weights


def _weights(distances: Array) -> Array:
    xp, listed = arrays.array_module(distances), distances.shape[1] + 1
    distances = xp.ascontiguousarray(distances.T)  # Sums along short rows are slow.
    nearest = xp.where(distances > 0, distances, np.inf).min(axis=0)
    mean = distances.sum(axis=0) / listed
    gaps = xp.maximum(distances - nearest, 0) / xp.where(mean > 0, mean, 1)
    rate, weights = xp.zeros_like(mean), xp.ones_like(gaps)
    for _ in range(_NEWTON_STEPS):
        total = weights.sum(axis=0)
        slope = (gaps * weights).sum(axis=0) / total
        step = xp.log(total / np.log2(listed)) / xp.maximum(slope, 1e-30)
        # Where too many tie for the nearest, no rate is steep enough.
        rate = xp.clip(rate + step, 0, 1 / _NARROWEST)
        weights = xp.exp(-gaps * rate)
    return weights.T


@np.errstate(divide="ignore")
def connectivities(neighbors: Array, distances: Array) -> Array:
    """Symmetric: two rows are linked if either counts the other among its neighbours.

    It is a CSR matrix, on the neighbours' device.
    """
    xp, (rows, width) = arrays.array_module(neighbors), neighbors.shape
    sparse = import_module("scipy.sparse" if xp is np else "cupyx.scipy.sparse")
    # A link fails only if both its ways do, so the logarithms of those chances add up.
    failures = xp.log1p(-link_weights(distances).ravel())
    starts = xp.arange(0, rows * width + 1, width)
    one_way = sparse.csr_matrix((failures, neighbors.flatten(), starts), shape=(rows, rows))
    one_way.sort_indices()
    both = one_way + one_way.T.tocsr()
    both.data = -xp.expm1(both.data)
    return both


def new_row_weights(distances: NDArray[Any]) -> NDArray[np.float32]:
    """A new row that equals a fitted one counts only that one, and so gets its answer."""
    weights = link_weights(distances)
    weights[distances[:, 0] <= 1e-9 * distances[:, -1], 1:] = 0
    return weights
