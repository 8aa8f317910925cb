"""Exact nearest neighbours of queries among shards of reference rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np

from relight.core import arrays
from relight.core.arrays import Array
from relight.models.knn.kernels.points import Metric as Metric
from relight.models.knn.kernels.points import Neighbors as Neighbors

if TYPE_CHECKING:
    from relight.core.plan import Device


class Reference:
    """A shard of rows to search, with each row's position in the input."""

    def __init__(self, x: Array, positions: Array, metric: Metric, device: Device) -> None:
        self._x = arrays.as_floats(x, device)
        self._positions = arrays.to_device(positions, device).astype(np.int64, copy=False)
        self._metric: Metric = metric
        self._device = device
        self._prepared = None
        if device == "gpu" and x.shape[0] and not arrays.is_sparse(x):
            from relight.models.knn.kernels.gpu import Shard

            self._prepared = Shard(self._x, self._positions, metric)

    @property
    def nbytes(self) -> int:
        extra = self._prepared.extra_bytes if self._prepared else 0
        return arrays.nbytes(self._x) + int(self._positions.nbytes) + extra

    def parts(self, center: Array | None) -> Iterator[Any]:
        """The rows, in the form that this device's search takes."""
        if self._prepared and center is None:
            yield self._prepared
        elif self._device == "gpu":
            from relight.models.knn.kernels.gpu import dense_shards

            yield from dense_shards(self._x, self._positions, self._metric, center)
        elif len(self._positions):
            yield self._x, self._positions


def merge_neighbors(first: Neighbors, second: Neighbors) -> Neighbors:
    """The best of two results for the same queries, as wide as the first."""
    indices, distances = (np.hstack(pair) for pair in zip(first, second, strict=True))
    order = np.lexsort((indices, distances))[:, : first[0].shape[1]]
    return np.take_along_axis(indices, order, 1), np.take_along_axis(distances, order, 1)


def search(
    queries: Array,
    shards: Iterable[Reference],
    k: int,
    metric: Metric,
    device: Device,
    center: Array | None = None,
) -> Neighbors:
    """Each query's `k` nearest rows by (distance, position), padded with -1 and infinity.

    Shards, made for the same metric and device, are read one at a time. Distances are float64.
    Under the cosine, a row of zeros is at distance 1 from every row. `center`, a host array, is
    the point from which the cosine sees rows that are stored sparse, and so uncentred.
    """
    queries = arrays.as_floats(queries, device)
    parts = chain.from_iterable(map(methodcaller("parts", center), shards))
    if device == "cpu":
        from relight.models.knn.kernels import cpu as neighbors_cpu

        return neighbors_cpu.search(queries, parts, k, metric, center)
    from relight.models.knn.kernels import gpu as neighbors_gpu

    return neighbors_gpu.search(queries, parts, k, center)
