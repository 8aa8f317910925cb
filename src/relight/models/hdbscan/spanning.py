"""HDBSCAN's exact spanning tree, by Borůvka's rounds over a k-d tree.

fast_hdbscan's own takes many times as long, and among equal links its threads' timing decides.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np
from fast_hdbscan.numba_kdtree import build_kdtree

from relight.core import arrays
from relight.core.arrays import Array
from relight.models.hdbscan import loops

STRIDES = (1024, 32, 1)
"""Every so many rows search first, since the links that they find cut the others' search short."""
ROWS_A_CALL, LEAF_ROWS = 4096, 16


def spanning_tree(points: Array, neighbors: int, pool: Executor) -> tuple[Array, Array]:
    """Its links, as two rows and a length, and how far each row reaches for its neighbours."""
    tree, count = _Tree(points, pool), len(points)
    group = np.arange(count, dtype=np.int32)
    reach, _ = tree.searcher(np.zeros(count, np.float32), group, neighbors)(
        np.arange(count), np.full(count, np.inf, np.float32)
    )
    # No row's link to another group can be shorter, since groups only grow.
    floors = reach.copy()
    lengths, pairs, done = np.empty(count, np.float32), np.empty((count, 2), np.int32), 0
    while (groups := count - done) > 1:
        shortest, links = np.full(groups, np.inf, np.float32), np.empty((groups, 2), np.int32)
        search = tree.searcher(reach, group, 1)
        for stride in STRIDES:
            rows = stride * np.flatnonzero(floors[::stride] < shortest[group[::stride]])
            found, ends = search(rows, shortest[group[rows]])
            loops.keep_shortest(rows, found, ends, group, shortest, links)
            floors[rows] = found
        done += loops.join(shortest, links, group, lengths[done:], pairs[done:])
    by_row = np.empty_like(reach)
    by_row[tree.order] = np.sqrt(reach)
    return np.column_stack([tree.order[pairs[:done]], np.sqrt(lengths[:done], dtype=float)]), by_row


class _Tree:
    def __init__(self, points: Array, pool: Executor) -> None:
        built = build_kdtree(points, LEAF_ROWS)
        self.order, self._pool = built.idx_array, pool
        self._x, self._boxes = built.data[self.order], built.node_bounds
        self._spans = np.column_stack([built.idx_start, built.idx_end])

    def searcher(
        self, reach: Array, group: Array, k: int
    ) -> Callable[[Array, Array], tuple[Array, Array]]:
        """Given rows and the lengths to beat, it finds `loops.search`'s lengths and ends."""
        lowest, highest = (self._by_node(each, group) for each in (np.minimum, np.maximum))
        node_group = np.where(lowest == highest, lowest, np.int32(loops.MIXED))
        tree = self._x, self._boxes, self._spans, reach, self._by_node(np.minimum, reach)

        def search(rows: Array, lengths: Array) -> tuple[Array, Array]:
            ends = np.full(len(rows), -1, np.int32)

            def some(at: slice) -> None:
                loops.search(*tree, group, node_group, k, rows[at], lengths[at], ends[at])

            list(self._pool.map(some, arrays.spans(len(rows), ROWS_A_CALL)))
            return lengths, ends

        return search

    def _by_node(self, fold: Any, values: Array) -> Array:
        """The tree is whole, and is stored level by level."""
        levels = [fold.reduceat(values, self._spans[len(self._spans) // 2 :, 0])]
        while len(levels[-1]) > 1:
            levels.append(fold(levels[-1][::2], levels[-1][1::2]))
        return np.concatenate(levels[::-1])
