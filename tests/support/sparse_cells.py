"""A large sparse data set that is quick to make, and whose variances are known exactly."""

import numpy as np
from scipy import sparse

from relight.data.base import Batch, Block, Dataset, Feature, Schema

DISTINCT_ROWS = 1000
DENSITY = 0.05


def _distinct_rows(columns):
    rng = np.random.default_rng(0)
    counts = rng.geometric(0.3, (DISTINCT_ROWS, columns)) * rng.gamma(2, size=columns)
    return sparse.csr_matrix((counts * (rng.random(counts.shape) < DENSITY)).astype(np.float32))


class _Cells(Block):
    def __init__(self, start, stop, columns):
        self.start, self.stop, self.columns = start, stop, columns

    def read(self, device="cpu", *, split=False):
        rows = np.arange(self.start, self.stop) % DISTINCT_ROWS
        return Batch(self.start, _distinct_rows(self.columns)[rows])


class SparseCells(Dataset):
    """The same thousand rows, over and over."""

    def __init__(self, rows, columns):
        assert rows % DISTINCT_ROWS == 0
        self.rows, self.columns, self.notices = rows, columns, []
        self.row_bytes = 8 * DENSITY * columns
        self.schema = Schema(features=[Feature(name=f"g{i}") for i in range(columns)], sparse=True)

    def block(self, start, stop):
        return _Cells(start, stop, self.columns)

    def variances(self, count):
        """Along the first components, and in all."""
        x = _distinct_rows(self.columns).toarray().astype(np.float64)
        x -= x.mean(axis=0)
        values = np.linalg.eigvalsh(x @ x.T)[::-1] / DISTINCT_ROWS * self.rows / (self.rows - 1)
        return values[:count], values.sum()
