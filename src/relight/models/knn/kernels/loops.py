"""The compiled steps of a neighbour search on CPUs."""

import numpy as np
from numba.types import float64, int64

from relight.compute.compiled import compiled, reads, writes
from relight.core.arrays import Array

_RUN = 128
"""So many scores are compared at once, and looked at one by one only if any counts."""


@compiled(
    lambda real: (
        *(reads(real, 2), reads(float64, 2), writes(real, 2), writes(real)),
        *(int64, writes(int64), writes(real), int64),
    )
)
def collect(
    scores: Array,
    rules: Array,
    leaders: Array,
    limits: Array,
    first: int,
    pairs: Array,
    values: Array,
    held: int,
) -> int:
    """Appends to `pairs` and `values` the scores that reach their query's limit, and counts them.

    `scores` has a row for each query. `leaders` has its best k so far, rising. The limit follows
    the least of those, by the query's `rules`: a factor, an offset and a floor.
    """
    count, width = scores.shape
    k = leaders.shape[1]
    for query in range(count):
        limit = limits[query]
        for start in range(0, width, _RUN):
            if start + _RUN <= width:
                reached = False
                for i in range(_RUN):
                    reached |= scores[query, np.uintp(start + i)] >= limit
                if not reached:
                    continue
            for i in range(start, min(start + _RUN, width)):
                score = scores[query, i]
                if score < limit:
                    continue
                pairs[held], values[held] = (first + i) * count + query, score
                held += 1
                if score > leaders[query, 0]:
                    place = 0
                    while place + 1 < k and leaders[query, place + 1] < score:
                        leaders[query, place] = leaders[query, place + 1]
                        place += 1
                    leaders[query, place] = score
                    factor, offset, floor = rules[query]
                    limits[query] = max(factor * leaders[query, 0] + offset, floor)
                    limit = limits[query]
    return held


@compiled(lambda real: (reads(int64), reads(int64), reads(real), writes(int64, 2), writes(real, 2)))
def admit(queries: Array, rows: Array, found: Array, indices: Array, distances: Array) -> None:
    """Puts each measured pair in its query's list, which is ordered by distance, then position."""
    k = indices.shape[1]
    for pair in range(len(queries)):
        names, lengths, place = indices[queries[pair]], distances[queries[pair]], k
        while place and (found[pair], rows[pair]) < (lengths[place - 1], names[place - 1]):
            place -= 1
            if place + 1 < k:
                names[place + 1], lengths[place + 1] = names[place], lengths[place]
        if place < k:
            names[place], lengths[place] = rows[pair], found[pair]
