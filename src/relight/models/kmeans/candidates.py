"""Clusters a few thousand weighted rows, on the driver, to give KMeans its start."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight.compute.scaling import Floats

Indices = NDArray[np.intp]

_MAX_TRIALS = 10
_MAX_REFINEMENTS = 30
# Multiply-adds per Lloyd step on the candidates, summed over the trials.
_TRIAL_WORK = 2**27
# Swaps in a row that may fail before the search ends.
_PATIENCE = 8


class Candidates:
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
        seeds = (self._refine(self.seed(k, rng), 1)[0] for _ in range(trials))
        found = (self._refine(self._swap(centers, rng), steps) for centers in seeds)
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
            tried = _choose(chances, 2 + int(math.log(k)) if chosen else 1, rng)
            distances = np.minimum(self._distances(self._rows[tried]), closest)
            best = int((distances @ self._weights).argmin())
            chosen.append(tried[best])
            closest = distances[best]
            chances = closest * self._weights
        centers: Floats = self._rows[chosen] + self._origin
        return centers

    def nearest(self, centers: Floats) -> tuple[Indices, Floats]:
        labels = np.concatenate([scores.argmin(axis=1) for scores in self._scores(centers)])
        offsets = self._rows - (centers - self._origin)[labels]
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

    def _swap(self, centers: Floats, rng: np.random.Generator) -> Floats:
        """Move centres that share a cluster to clusters that have none, while that pays."""
        k, failures = len(centers), 0
        if k == 1:
            return centers
        labels, (first, second) = self._two_nearest(centers, slice(None))
        for _ in range(k + _PATIENCE):
            tried = _choose(first * self._weights, 8, rng)
            distances = self._distances(self._rows[tried])
            best = int((np.minimum(distances, first) @ self._weights).argmin())
            added = np.minimum(distances[best], first)
            orphaned = np.minimum(distances[best], second) - added
            losses = np.bincount(labels, orphaned * self._weights, k)
            leaving = int(losses.argmin())
            if added @ self._weights + losses[leaving] < first @ self._weights * (1 - 1e-6):
                before = self._distances(centers[leaving : leaving + 1] - self._origin)[0]
                touched = np.minimum(before, distances[best]) <= second * (1 + 1e-6)
                centers[leaving] = self._rows[tried[best]] + self._origin
                found = self._two_nearest(centers, touched)
                labels[touched], (first[touched], second[touched]) = found
                failures = 0
            elif (failures := failures + 1) == _PATIENCE:
                break
        return centers

    def _two_nearest(self, centers: Floats, rows: Any) -> tuple[Indices, Floats]:
        labels, lowest = [], []
        for scores in self._scores(centers, rows):
            labels.append(scores.argmin(axis=1))
            lowest.append(np.partition(scores, 1)[:, :2].copy())
        distances = 2 * np.concatenate(lowest).T + self._norms[rows]
        return np.concatenate(labels), np.maximum(distances, 0)

    def _scores(self, centers: Floats, rows: Any = slice(None)) -> Iterator[Floats]:
        """For a few rows at a time, half the squared distance to each centre, less a constant."""
        x, centers = self._rows[rows], centers - self._origin
        half_norms = np.einsum("ij,ij->i", centers, centers) / 2
        for piece in np.array_split(x, 1 + len(x) * len(centers) // 2**18):
            yield half_norms - piece @ centers.T

    def _distances(self, points: Floats) -> Floats:
        distances: Floats = (-2 * points) @ self._rows.T
        distances += self._norms
        distances += np.einsum("ij,ij->i", points, points)[:, None]
        np.maximum(distances, 0, out=distances)
        return distances


def _choose(chances: Floats, count: int, rng: np.random.Generator) -> Indices:
    cumulative = np.cumsum(chances)
    found: Indices = np.searchsorted(cumulative, rng.random(count) * cumulative[-1])
    return found.clip(max=len(chances) - 1)
