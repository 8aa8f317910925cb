"""Column means and variances, and the standardising that a model stores."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from relight.core import arrays
from relight.core.arrays import Array
from relight.data.base import Schema
from relight.store.bundle import Bundle

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class ColumnStats:
    count: int
    mean: Floats
    squares: Floats
    """Each column's sum of squared differences from its mean."""

    @property
    def variance(self) -> Floats:
        return self.squares / max(1, self.count)

    @property
    def scale(self) -> Floats:
        """The standard deviations, with 1 for a constant column."""
        deviation = np.sqrt(np.maximum(self.variance, 0))
        return np.where(deviation > 1e-12 * np.abs(self.mean), deviation, 1.0)

    def merge(self, other: "ColumnStats") -> "ColumnStats":
        if not other.count:
            return self
        count, shift = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + shift**2 * (self.count * other.count / count)
        return ColumnStats(count, self.mean + shift * (other.count / count), squares)


def column_stats(x: Array) -> ColumnStats:
    n, d = x.shape
    if not n:
        return ColumnStats(0, np.zeros(d), np.zeros(d))
    if arrays.is_sparse(x):
        x = arrays.to_host(x)
        mean = np.bincount(x.indices, x.data, d) / n
        zeros = n - np.bincount(x.indices, minlength=d)
        squares = np.bincount(x.indices, (x.data - mean[x.indices]) ** 2, d) + zeros * mean**2
        return ColumnStats(n, mean, squares)
    xp, origin = arrays.array_module(x), arrays.central_point(x)
    sums, squares = xp.zeros(d), xp.zeros(d)
    for span in arrays.scratch_spans(n, 8 * d, arrays.device_of(x)):
        centred = x[span] - origin
        # A product with ones is far faster than a sum down a tall, narrow matrix.
        ones = xp.ones(len(centred))
        sums += ones @ centred
        centred *= centred
        squares += ones @ centred
    mean, squares = origin + sums / n, squares - sums**2 / n
    return ColumnStats(n, arrays.to_host(mean), arrays.to_host(squares))


@dataclass(frozen=True, eq=False)
class Scaling:
    """`(x - offset) / scale`, or nothing at all where both are None."""

    offset: Floats | None = None
    scale: Floats | None = None

    @classmethod
    def standardizing(cls, stats: ColumnStats, schema: Schema) -> Self:
        """Sparse data stays sparse: only the cosine depends on its centre, and finds it itself."""
        offset = np.zeros_like(stats.mean) if schema.sparse else stats.mean
        return cls(_as_stored(offset, schema), _as_stored(stats.scale, schema))

    @classmethod
    def stored_in(cls, bundle: Bundle) -> Self:
        return cls(bundle.arrays.get("offset"), bundle.arrays.get("scale"))

    @property
    def arrays(self) -> dict[str, Floats]:
        if self.offset is None or self.scale is None:
            return {}
        return {"offset": self.offset, "scale": self.scale}

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Scaling)
            and self.arrays.keys() == other.arrays.keys()
            and all(np.array_equal(array, other.arrays[key]) for key, array in self.arrays.items())
        )

    def apply(self, x: Array) -> Array:
        if self.offset is None or self.scale is None:
            return x
        xp = arrays.array_module(x)
        scale = xp.asarray(self.scale, dtype=x.dtype)
        if arrays.is_sparse(x) and not self.offset.any():
            return type(x)((x.data / scale[x.indices], x.indices, x.indptr), shape=x.shape)
        scaled = arrays.dense(x) - xp.asarray(self.offset, dtype=x.dtype)
        scaled /= scale
        return scaled

    def undo(self, points: Floats) -> Floats:
        if self.offset is None or self.scale is None:
            return points
        return points * self.scale + self.offset


def _as_stored(values: Floats, schema: Schema) -> Floats:
    """Rounded to the data's precision, so that rows and centres are scaled by the same numbers."""
    return values.astype(schema.dtype).astype(np.float64)


def read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view
