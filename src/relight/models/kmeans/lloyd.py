"""Lloyd's iterations over the workers' shards."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from relight.compute.scaling import Floats
from relight.compute.shards import Shard, Shards, fold_parts, submit
from relight.models.kmeans.kernels.rows import LloydSums
from relight.models.kmeans.passes import Points, Sample, add_sums, draw, lloyd

_SEGMENT_SECONDS = 0.5


@dataclass(frozen=True)
class Segment:
    """One or more iterations."""

    centers: Floats
    losses: list[float]
    shift: float
    """The squared distance that the centres moved in the last iteration, or a bound on it."""
    empty: NDArray[np.intp]
    """The clusters that it left without rows."""


class Lloyd:
    def __init__(self, shards: Shards[Points], variance: float, tolerance: float) -> None:
        self._shards = shards
        self._variance = variance
        self._tolerance = tolerance
        self._quick = False

    def advance(self, centers: Floats, limit: int) -> Segment:
        """Up to `limit` iterations."""
        started = time.monotonic()
        if self._quick and len(self._shards.futures) == 1:
            # A lone worker has nobody to wait for, so many iterations share one round trip.
            ((worker, shard),) = self._shards.futures.items()
            task = partial(_iterate_on_shard, centers, limit, self._tolerance)
            segment: Segment = submit(self._shards.compute, worker, "lloyd", task, shard).result()
        else:
            sums = partial(self._shards.fold, lloyd, add_sums)
            segment = _iterate(sums, centers, 1, self._tolerance)
        self._quick = (time.monotonic() - started) / len(segment.losses) < _SEGMENT_SECONDS
        return self._refill(segment) if len(segment.empty) else segment

    def _refill(self, segment: Segment) -> Segment:
        """Move the centres that have no rows to the rows that are farthest from theirs."""
        far = self._shards.fold(draw, Sample.merge, len(segment.empty), segment.centers, 0.0, None)
        # With fewer distinct rows than clusters, only rounding is left to chase.
        rows = far.rows[far.priorities > 1e-10 * self._variance]
        if not (len(rows) and self._variance):
            return segment
        centers = segment.centers.copy()
        centers[segment.empty[: len(rows)]] = rows
        return Segment(centers, segment.losses, np.inf, segment.empty[len(rows) :])


def _iterate_on_shard(
    centers: Floats, limit: int, tolerance: float, shard: Shard[Points]
) -> Segment:
    def sums(centers: Floats) -> LloydSums:
        return fold_parts(lloyd, add_sums, iter(shard), None, centers)

    return _iterate(sums, centers, limit, tolerance)


def _iterate(
    sums_for: Callable[[Floats], LloydSums], centers: Floats, limit: int, tolerance: float
) -> Segment:
    deadline = time.monotonic() + _SEGMENT_SECONDS
    losses = []
    while True:
        sums, counts, inertia = sums_for(centers)
        moved = np.where(counts[:, None] > 0, sums / (counts + (counts == 0))[:, None], centers)
        losses.append(float(inertia))
        shift, centers = float(((moved - centers) ** 2).sum()), moved
        finished = len(losses) == limit or shift <= tolerance or not counts.all()
        if finished or time.monotonic() > deadline:
            return Segment(centers, losses, shift, np.flatnonzero(counts == 0))
