"""The ways in which a CPU scores queries against a tile of rows, as `Frame` defines a score."""

from typing import Any

import numpy as np

from relight.kernels import arrays, short_products
from relight.kernels.arrays import Array
from relight.kernels.points import Frame, Metric, slack
from relight.kernels.short_products import ShortRows

_SHORT_WIDTHS = range(24, 4097)
"""Narrower products cost less than their scores, and wider ones round too coarsely."""


class FloatScorer:
    def __init__(self, frame: Frame, width: int, dtype: Any) -> None:
        self.frame, self.dtype, self.slack = frame, dtype, slack(width, dtype)
        self.most_rows = max(1, 2**20 // width)

    def queries(self, x: Array) -> tuple[Any, Array]:
        return self.frame.queries(x, self.dtype)

    def tile(self, x: Array) -> tuple[Any, float]:
        """The rows, ready for `scores`, and their greatest `h`."""
        factor = self.frame.rows(x, self.dtype)
        return np.ascontiguousarray(factor.T), -float(factor[:, -1].min())

    def scores(self, queries: Any, tile: Any) -> Array:
        return queries @ tile

    def affordable(self, k: int, rows: int) -> int:
        """With more candidates for a query, the next scorer is quicker than measuring them."""
        return 32 * k + rows // 64


class ShortScorer(FloatScorer):
    def __init__(self, frame: Frame, width: int) -> None:
        super().__init__(frame, width, np.float32)
        self._rounding = short_products.rounding(width)
        self.slack += self._rounding

    def queries(self, x: Array) -> tuple[Any, Array]:
        factor, halves = super().queries(x)
        return ShortRows.left(factor[:, :-1]), halves * (1 - self._rounding)

    def tile(self, x: Array) -> tuple[Any, float]:
        factor, halves = super().queries(x)
        offsets = (halves * (self._rounding - 1)).astype(np.float32)
        return (ShortRows.right(factor[:, :-1]), offsets), float(halves.max())

    def scores(self, queries: Any, tile: Any) -> Array:
        return short_products.scores(queries, *tile)

    def affordable(self, k: int, rows: int) -> int:
        return 8 * k + rows // 512


class _SparseFrame(Frame):
    """Keeps sparse rows sparse, and so uncentred."""

    def __init__(self, metric: Metric) -> None:
        self.metric, self.scale = metric, 1.0

    def queries(self, x: Array, dtype: Any) -> tuple[Array, Array]:
        from scipy import sparse

        points = sparse.csr_array(x, dtype=np.float64)
        squares = points.multiply(points).sum(axis=1)
        if self.metric == "cosine":
            points = sparse.diags_array((squares + (squares == 0)) ** -0.5) @ points
            squares = np.ones(len(squares))
        factor = sparse.hstack([points, sparse.csr_array(np.ones((len(squares), 1)))], "csr")
        return factor, squares * ((1 - slack(x.shape[1], dtype)) / 2) - 1e-300


class SparseScorer(FloatScorer):
    def __init__(self, metric: Metric, width: int) -> None:
        super().__init__(_SparseFrame(metric), width, np.float64)
        self.most_rows = 512

    def tile(self, x: Array) -> tuple[Any, float]:
        factor, halves = self.queries(x)
        factor.sort_indices()
        factor.data[factor.indptr[1:] - 1] = -halves
        return factor.T.tocsr(), float(halves.max())

    def scores(self, queries: Any, tile: Any) -> Array:
        return (queries @ tile).toarray()


def scorers_for(queries: Array, x: Array, sample: Array, metric: Metric) -> list[FloatScorer]:
    """From the fastest to the most precise. `sample` holds a few of the rows `x`."""
    width = x.shape[1]
    if arrays.is_thin(x) and arrays.is_thin(queries):
        return [SparseScorer(metric, width)]
    frame = Frame(sample, metric)
    floats = [FloatScorer(frame, width, dtype) for dtype in (np.float32, np.float64)]
    short = short_products.AVAILABLE and width in _SHORT_WIDTHS
    return [ShortScorer(frame, width), *floats] if short else floats
