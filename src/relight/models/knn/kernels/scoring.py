"""The ways in which a CPU scores queries against a tile of rows, as `Frame` defines a score."""

from typing import Any

import numpy as np

from relight.core import arrays
from relight.core.arrays import Array, slack
from relight.models.knn.kernels import short_products
from relight.models.knn.kernels.points import Frame, Metric
from relight.models.knn.kernels.short_products import ShortRows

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

    def __init__(self, metric: Metric, center: Array | None) -> None:
        self.metric, self.center, self.scale = metric, center, 1.0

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
    def __init__(self, metric: Metric, width: int, center: Array | None = None) -> None:
        super().__init__(_SparseFrame(metric, center), width, np.float64)
        self.most_rows = 512

    def tile(self, x: Array) -> tuple[Any, float]:
        factor, halves = self.queries(x)
        factor.sort_indices()
        factor.data[factor.indptr[1:] - 1] = -halves
        return factor.T.tocsr(), float(halves.max())

    def scores(self, queries: Any, tile: Any) -> Array:
        return (queries @ tile).toarray()


class CentredSparseScorer(SparseScorer):
    """The cosine of sparse rows less a centre `c`, without making them dense.

    `(q - c) @ (r - c)` is `q @ r + e[q] + e[r]`, where `e[x] = c @ c / 2 - x @ c`. So two more
    columns carry the centre.
    """

    FARTHEST = 1e6
    """Beyond this `c @ c`, those terms cancel too much for the slack."""

    def __init__(self, width: int, center: Array) -> None:
        super().__init__("cosine", width, center)
        self.slack, self._center = 1e-6, center

    def queries(self, x: Array) -> tuple[Any, Array]:
        factor = self._factor(x, 1, 1.0)
        return factor, np.full(x.shape[0], (1 - self.slack) / 2)

    def tile(self, x: Array) -> tuple[Any, float]:
        half = (1 - self.slack) / 2
        return self._factor(x, -1, -half).T.tocsr(), half

    def _factor(self, x: Array, side: int, last: float) -> Any:
        from scipy import sparse

        points = sparse.csr_array(x, dtype=np.float64)
        extra = self._center @ self._center / 2 - points @ self._center
        squares = points.multiply(points).sum(axis=1) + 2 * extra
        weights = np.where(squares > 0, squares, np.inf) ** -0.5
        columns = np.column_stack([*(weights, weights * extra)[::side], np.full(len(extra), last)])
        return sparse.hstack(
            [sparse.diags_array(weights) @ points, sparse.csr_array(columns)], "csr"
        )


def scorers_for(
    queries: Array, x: Array, sample: Array, metric: Metric, center: Array | None
) -> list[FloatScorer]:
    """From the fastest to the most precise. `sample` holds a few of the rows `x`."""
    width = x.shape[1]
    if arrays.is_thin(x) and arrays.is_thin(queries):
        if center is None:
            return [SparseScorer(metric, width)]
        if center @ center < CentredSparseScorer.FARTHEST:
            return [CentredSparseScorer(width, center)]
    frame = Frame(sample, metric, center)
    floats = [FloatScorer(frame, width, dtype) for dtype in (np.float32, np.float64)]
    short = short_products.AVAILABLE and width in _SHORT_WIDTHS
    return [ShortScorer(frame, width), *floats] if short else floats
