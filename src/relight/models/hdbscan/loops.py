"""The compiled steps of a spanning tree. Lengths are squared, and rows are in the tree's order."""

import numpy as np
from numba.types import int32, int64

from relight.compute.compiled import compiled, reads, writes
from relight.core.arrays import Array

MIXED = -1
"""The group of a node whose rows are in several."""
_DEEPEST = 64


@compiled(
    lambda real: (
        *(reads(real, 2), reads(real, 3), reads(int64, 2), reads(real), reads(real)),
        *(reads(int32), reads(int32), int64, reads(int64), writes(real), writes(int32)),
    )
)
def search(
    x: Array,
    boxes: Array,
    spans: Array,
    reach: Array,
    least_reach: Array,
    group: Array,
    node_group: Array,
    k: int,
    rows: Array,
    lengths: Array,
    ends: Array,
) -> None:
    """Lowers each of the rows' `lengths` to that of its k-th shortest link to another group.

    A link is no shorter than the `reach` of either row. `ends` gets the last row that lowered it.
    """
    nodes, gaps = np.empty(_DEEPEST, np.int64), np.empty(_DEEPEST, x.dtype)
    heap, width, zero = np.empty(k, x.dtype), x.shape[1], np.float32(0)
    for at, row in enumerate(rows):
        heap[:] = lengths[at]
        own, floor = group[row], reach[row]
        nodes[0], gaps[0], waiting = 0, floor, 1
        while waiting:
            waiting -= 1
            node = nodes[waiting]
            if gaps[waiting] >= heap[0]:
                continue
            if 2 * node + 1 < len(spans):
                before = waiting
                for child in range(2 * node + 1, 2 * node + 3):
                    if node_group[child] == own:
                        continue
                    gap = zero
                    for axis in range(width):
                        value = x[row, axis]
                        out = max(
                            boxes[0, child, axis] - value, value - boxes[1, child, axis], zero
                        )
                        gap += out * out
                    place = waiting
                    if waiting > before and gap > gaps[before]:  # The nearer one goes on top.
                        nodes[waiting], gaps[waiting], place = nodes[before], gaps[before], before
                    nodes[place], gaps[place], waiting = child, gap, waiting + 1
                for place in range(before, waiting):
                    gaps[place] = max(gaps[place], floor, least_reach[nodes[place]])
                continue
            for other in range(spans[node, 0], spans[node, 1]):
                if group[other] == own:
                    continue
                length = zero
                for axis in range(width):
                    length += (x[row, axis] - x[other, axis]) ** 2
                length = max(length, floor, reach[other])
                if length < heap[0]:
                    ends[at], place = other, 0
                    while 2 * place + 1 < k:
                        child = 2 * place + 1
                        if child + 1 < k and heap[child + 1] > heap[child]:
                            child += 1
                        if heap[child] <= length:
                            break
                        heap[place] = heap[child]
                        place = child
                    heap[place] = length
        lengths[at] = heap[0]


@compiled(
    lambda real: (
        reads(int64),
        reads(real),
        reads(int32),
        reads(int32),
        writes(real),
        writes(int32, 2),
    )
)
def keep_shortest(
    rows: Array, lengths: Array, ends: Array, group: Array, shortest: Array, links: Array
) -> None:
    """For each group. Of equal links, the first stays."""
    for at, row in enumerate(rows):
        own = group[row]
        if lengths[at] < shortest[own]:
            shortest[own], links[own, 0], links[own, 1] = lengths[at], row, ends[at]


@compiled(
    lambda real: (reads(real), reads(int32, 2), writes(int32), writes(real), writes(int32, 2))
)
def join(shortest: Array, links: Array, group: Array, lengths: Array, pairs: Array) -> int:
    """Joins the groups along their links, but for those that close a circle. Lists the others."""
    parent, count = np.arange(len(shortest)), 0
    for own in range(len(shortest)):
        first, second = own, group[links[own, 1]]
        while parent[first] != first:
            parent[first] = parent[parent[first]]
            first = parent[first]
        while parent[second] != second:
            parent[second] = parent[parent[second]]
            second = parent[second]
        if first != second:
            parent[max(first, second)] = min(first, second)
            lengths[count], pairs[count], count = shortest[own], links[own], count + 1
    numbers, left = np.empty(len(parent), np.int32), 0
    for own in range(len(parent)):
        numbers[own] = left if parent[own] == own else numbers[parent[own]]
        left += parent[own] == own
    for row in range(len(group)):
        group[row] = numbers[group[row]]
    return count
