"""Which queries visit each cell."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from relight.core import arrays
from relight.core.arrays import Array

NEAR, HOME = 1, 2
"""How a query wants a cell. Its home is the nearest."""


def visitors(wanted: Array, cells: Sequence[int]) -> Iterator[Array]:
    """For each of the cells, the queries in its row of `wanted`, on their device.

    Many cells are listed at once, so that a GPU is not waited for after each.
    """
    xp, count = arrays.array_module(wanted), wanted.shape[1]
    for some in arrays.scratch_spans(len(cells), 4 * count, arrays.device_of(wanted)):
        pairs = xp.flatnonzero(wanted[xp.asarray(cells[some])])
        edges = xp.arange(some.stop - some.start + 1, dtype=np.int64) * count
        starts = arrays.to_host(xp.searchsorted(pairs, edges)).tolist()
        pairs %= count
        yield from (pairs[start:stop] for start, stop in pairwise(starts))
