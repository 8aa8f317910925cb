"""Exact nearest neighbours of queries among shards of reference rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from relight.kernels import arrays
from relight.kernels.arrays import Array

if TYPE_CHECKING:
    from relight.core.plan import Device

Metric = Literal["euclidean", "cosine"]
Neighbors = tuple[NDArray[np.int64], NDArray[np.float64]]


class Reference:
    """A shard of rows to search, with each row's position in the input."""

    def __init__(self, x: Array, positions: Array, metric: Metric, device: Device) -> None:
        self.x = arrays.as_floats(x, device)
        self.positions = arrays.to_device(positions, device)

    @property
    def nbytes(self) -> int:
        return arrays.nbytes(self.x) + int(self.positions.nbytes)


def merge_neighbors(first: Neighbors, second: Neighbors) -> Neighbors:
    """The best of two results for the same queries, as wide as the first."""
    indices, distances = (np.hstack(pair) for pair in zip(first, second, strict=True))
    order = np.lexsort((indices, distances))[:, : first[0].shape[1]]
    return np.take_along_axis(indices, order, 1), np.take_along_axis(distances, order, 1)


def _points(x: Array, metric: Metric) -> Array:
    x = arrays.dense(x).astype(np.float64)
    if metric == "cosine":
        norms = (x * x).sum(axis=1, keepdims=True) ** 0.5
        x /= norms + (norms == 0)
    return x


def search(
    queries: Array, shards: Iterable[Reference], k: int, metric: Metric, device: Device
) -> Neighbors:
    """Each query's `k` nearest rows by (distance, position), padded with -1 and infinity."""
    queries, xp = arrays.as_floats(queries, device), arrays.module_for(device)
    count, d = queries.shape
    indices, distances = np.full((count, k), -1, np.int64), np.full((count, k), np.inf)
    for shard in shards:
        for columns in arrays.scratch_spans(shard.x.shape[0], 8 * d, device):
            rows, positions = _points(shard.x[columns], metric), shard.positions[columns]
            origin = arrays.central_point(rows)
            centred = rows - origin
            norms = (centred * centred).sum(axis=1)
            if metric == "cosine":
                norms += ~rows.any(axis=1)
            for chunk in arrays.scratch_spans(count, 8 * max(len(rows), d), device):
                points = _points(queries[chunk], metric)
                scores = norms - 2 * (points - origin) @ centred.T
                kth = min(k, len(rows)) - 1
                slack = 1e-12 * (norms.max() + ((points - origin) ** 2).sum(axis=1))
                limit = xp.partition(scores, kth, axis=1)[:, kth] + slack
                i, j = xp.nonzero(scores <= limit[:, None])
                exact = xp.empty(len(i))
                for pairs in arrays.scratch_spans(len(i), 8 * d, device):
                    a, b = points[i[pairs]], rows[j[pairs]]
                    exact[pairs] = ((a - b) ** 2).sum(axis=1)
                    if metric == "cosine":
                        exact[pairs] = xp.where(a.any(axis=1) & b.any(axis=1), exact[pairs], 2)
                exact = exact / 2 if metric == "cosine" else xp.sqrt(exact)
                i, found, exact = map(arrays.to_host, (i, positions[j], exact))
                order = np.lexsort((found, exact, i))
                best = order[np.searchsorted(i, np.arange(len(points)))[:, None] + range(kth + 1)]
                indices[chunk], distances[chunk] = merge_neighbors(
                    (indices[chunk], distances[chunk]), (found[best], exact[best])
                )
    return indices, distances
