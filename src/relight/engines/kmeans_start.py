"""KMeans' starting centres, by a k-means|| that needs few passes.

Each round oversamples rows in proportion to their squared distance from the centres so far,
weights them to stand for all the rows, and clusters these candidates on the driver. Randomness is
keyed by row position, so blocks, workers and devices do not change the result.
"""

import math
from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

from relight.engines.base import Step
from relight.engines.kmeans_passes import Points, Sample, draw
from relight.engines.scaling import Floats
from relight.engines.shards import Shards

_MAX_ROUNDS = 5
_MAX_TRIALS = 10
_MAX_REFINEMENTS = 30
# Multiply-adds per Lloyd step on the candidates, summed over the trials.
_TRIAL_WORK = 2**27


def starting_centers(
    shards: Shards[Points], k: int, width: int, seed: tuple[int, int], alive: Step
) -> Generator[Step, None, Floats]:
    """Yields `alive` between the passes."""
    rng = np.random.default_rng(seed)
    size = max(4 * k, min(8192, 2**21 // width, 2**29 // (k * width)))

    def sample(centers: Floats | None, floor: float) -> Sample:
        return shards.fold(draw, Sample.merge, size, centers, floor, int(rng.integers(2**63)))

    uniform = sample(None, 1.0)
    yield alive
    count = int(uniform.counts.sum())
    rows = uniform.rows.astype(np.float64)
    candidates = _Candidates(rows, np.full(len(rows), count / len(rows)))
    if count <= size:
        return candidates.cluster(k, rng)[0]
    centers = candidates.seed(k, rng)
    inertia = candidates.inertia(centers)
    for _ in range(_MAX_ROUNDS):
        # The floor keeps rows that are close to a centre in the sample too.
        floor = inertia / count + 1e-100
        drawn = sample(centers, floor)
        yield alive
        centers, inertia = _weighted(drawn, centers, floor).cluster(k, rng)
        # A large gain means that far rows crowded the sample, and may have hidden nearer ones.
        if inertia >= drawn.inertia / 4:
            break
    return centers


def _weighted(drawn: Sample, centers: Floats, floor: float) -> "_Candidates":
    """The centres and the drawn rows, weighted so that each centre's rows keep their number."""
    rows = np.concatenate([centers, drawn.rows])
    labels, distances = _Candidates(rows, np.ones(len(rows))).nearest(centers)
    # The inverse of each row's chance of being drawn.
    weights = np.maximum(1, drawn.priorities[-1] / (distances + floor))
    weights[: len(centers)] = 1
    weights *= drawn.counts[labels] / np.bincount(labels, weights)[labels]
    return _Candidates(rows, weights)


class _Candidates:
    """Weighted rows, few enough to cluster many times over."""

    def __init__(self, rows: Floats, weights: Floats) -> None:
        self._origin = rows.mean(axis=0)
        self._rows = rows - self._origin
        self._norms = np.einsum("ij,ij->i", self._rows, self._rows)
        self._weights = weights

    def cluster(self, k: int, rng: np.random.Generator) -> tuple[Floats, float]:
        """The best centres of several trials, and their inertia."""
        count, width = self._rows.shape
        affordable = _TRIAL_WORK / (count * k * (width + 16))
        steps = int(np.clip(10 * affordable, 2, _MAX_REFINEMENTS))
        trials = int(np.clip(affordable, 1, _MAX_TRIALS))
        found = (self._refine(self.seed(k, rng), steps) for _ in range(trials))
        best = next(found)
        for trial in found:
            # Rounding must not choose between trials that found the same clusters.
            if trial[1] < best[1] * (1 - 1e-6):
                best = trial
        return best

    def seed(self, k: int, rng: np.random.Generator) -> Floats:
        """Greedy k-means++."""
        chosen: list[int] = []
        closest, chances = np.full(len(self._rows), np.inf), self._weights
        for _ in range(k):
            cumulative = np.cumsum(chances)
            draws = rng.random(2 + int(math.log(k)) if chosen else 1) * cumulative[-1]
            tried = np.searchsorted(cumulative, draws).clip(max=len(cumulative) - 1)
            distances = np.minimum(self._distances(self._rows[tried]), closest)
            best = int((distances @ self._weights).argmin())
            chosen.append(tried[best])
            closest = distances[best]
            chances = closest * self._weights
        centers: Floats = self._rows[chosen] + self._origin
        return centers

    def nearest(self, centers: Floats) -> tuple[NDArray[np.intp], Floats]:
        centers = centers - self._origin
        half_norms = np.einsum("ij,ij->i", centers, centers) / 2
        pieces = np.array_split(self._rows, 1 + len(self._rows) * len(centers) // 2**20)
        labels = np.concatenate([(half_norms - x @ centers.T).argmin(axis=1) for x in pieces])
        offsets = self._rows - centers[labels]
        return labels, np.einsum("ij,ij->i", offsets, offsets)

    def inertia(self, centers: Floats) -> float:
        return float(self.nearest(centers)[1] @ self._weights)

    def _refine(self, centers: Floats, steps: int) -> tuple[Floats, float]:
        k, width = centers.shape
        weighted = (self._rows * self._weights[:, None]).ravel()
        labels, distances = self.nearest(centers)
        for _ in range(steps):
            cells = (labels[:, None] * width + np.arange(width)).ravel()
            sums = np.bincount(cells, weighted, k * width).reshape(k, width)
            mass = np.bincount(labels, self._weights, k)
            centers[mass > 0] = sums[mass > 0] / mass[mass > 0, None] + self._origin
            before, (labels, distances) = labels, self.nearest(centers)
            if np.array_equal(before, labels):
                break
        return centers, float(distances @ self._weights)

    def _distances(self, points: Floats) -> Floats:
        distances: Floats = (-2 * points) @ self._rows.T
        distances += self._norms
        distances += np.einsum("ij,ij->i", points, points)[:, None]
        np.maximum(distances, 0, out=distances)
        return distances
