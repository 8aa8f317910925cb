"""Rows as points between which the Euclidean distance orders neighbours, for either metric."""

from math import gcd
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from relight.core import arrays
from relight.core.arrays import Array, slack

Metric = Literal["euclidean", "cosine"]
Neighbors = tuple[NDArray[np.int64], NDArray[np.float64]]
"""Positions and distances, a row for each query."""


def as_points(x: Array, metric: Metric, center: Array | None = None) -> Array:
    """A dense float64 copy of the rows less `center`: unit vectors, or zeros, for the cosine."""
    points = arrays.dense(x).astype(np.float64, order="C")
    if center is not None:
        points -= center
    if metric == "cosine":
        lengths = (points * points).sum(axis=1, keepdims=True) ** 0.5
        points /= lengths + (lengths == 0)
    return points


def scattered_order(count: int, xp: Any) -> Array:
    """A permutation of which every prefix is a fair sample, even of sorted rows."""
    stride = int(count * 0.6180339887) + 1
    while gcd(stride, count) > 1:
        stride += 1
    return xp.arange(count, dtype=np.int64) * stride % count


class Frame:
    """An origin amid a shard's points, and a scale that suits them to short floats.

    A score is `q @ r - h[r]`, where `h` is half a squared norm less its slack. So `h[q] - score`
    is never more than half the squared distance.
    """

    def __init__(self, sample: Array, metric: Metric, center: Array | None = None) -> None:
        points = as_points(sample, metric, center)
        self.metric: Metric = metric
        self.center = center
        self.origin = points.mean(axis=0)
        extent = float(abs(points - self.origin).max())
        self.scale = float(arrays.power_of_two_below(2**8 / extent)) if extent > 1e-150 else 1.0

    def queries(self, x: Array, dtype: Any) -> tuple[Array, Array]:
        """The left factor of the scores, and `h`."""
        xp = arrays.array_module(x)
        points = as_points(x, self.metric, self.center)
        blank = self.metric == "cosine" and ~points.any(axis=1)
        points -= self.origin
        points *= self.scale
        factor = xp.ones((len(points), points.shape[1] + 1), dtype)
        factor[:, :-1] = points
        points *= points
        # A row of zeros is as far from everything as if it had a dimension of its own.
        squares = points.sum(axis=1) + blank * self.scale**2
        return factor, squares * ((1 - slack(points.shape[1], dtype)) / 2) - 1e-30

    def rows(self, x: Array, dtype: Any) -> Array:
        """The right factor."""
        factor, halves = self.queries(x, dtype)
        factor[:, -1] = -halves.clip(None, float(np.finfo(dtype).max))
        return factor
