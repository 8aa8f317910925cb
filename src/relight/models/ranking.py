"""How well scores rank one class above the rest, from a histogram that merges across blocks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight.compute.scaling import Floats

MOST_BINS = 2**16
CURVE_POINTS, CALIBRATION_BINS = 200, 10
_HALF = int(np.float32(0.5).view(np.int32))


@dataclass(frozen=True)
class Ranking:
    """Exact while the scores are few. Beyond that, close scores share a bin, and count as ties."""

    shift: int
    keys: NDArray[np.int64]
    """Rising. Each is a score's place among all float32 values, less `shift` bits."""
    weights: Floats
    """For each key: the weight of the positive rows, and of the others."""

    @classmethod
    def of(
        cls, scores: NDArray[Any], positive: NDArray[np.bool_], weight: Floats | None, bins: int
    ) -> "Ranking":
        # Counted from the nearer end, so that scores near 1 keep their detail too.
        near = np.minimum(scores, 1 - scores).astype(np.float32, copy=False).view(np.int32)
        keys, shift = np.where(scores > 0.5, 2 * _HALF - near, near), 0
        if len(keys) <= bins:
            found, index = np.unique(keys, return_inverse=True)
        else:  # Sorting would take longer than the predictions did.
            shift = (int(keys.max() - keys.min()) // (4 * bins)).bit_length()
            index = (keys >> shift) - (first := int(keys.min()) >> shift)
            found = np.arange(first, first + int(index.max()) + 1)
        both = np.bincount(2 * index + ~positive, weight, 2 * len(found)).reshape(-1, 2)
        filled = both.any(axis=1)
        return cls(shift, found[filled].astype(np.int64), both[filled].T.astype(np.float64))

    def merge(self, other: "Ranking", bins: int) -> "Ranking":
        shift = max(self.shift, other.shift)
        keys = np.concatenate([each.keys >> (shift - each.shift) for each in (self, other)])
        found, index = np.unique(keys, return_inverse=True)
        while len(found) > 4 * bins:
            shift, (found, coarser) = shift + 1, np.unique(found >> 1, return_inverse=True)
            index = coarser[index]
        weights = np.hstack([self.weights, other.weights])
        return Ranking(shift, found, np.stack([np.bincount(index, w, len(found)) for w in weights]))

    @property
    def is_defined(self) -> bool:
        return bool(self.weights.any(axis=1).all())

    @property
    def roc_auc(self) -> float:
        hits, misses = self.weights
        return float(hits @ (misses.cumsum() - misses / 2) / (hits.sum() * misses.sum()))

    @property
    def average_precision(self) -> float:
        hits, misses = self.weights[:, ::-1]
        return float(hits @ (hits.cumsum() / (hits + misses).cumsum()) / hits.sum())

    def curves(self) -> dict[str, list[list[float]]]:
        """Each as its x and its y values."""
        hits, misses = self.weights[:, ::-1].cumsum(axis=1)
        recall, alarms = hits / hits[-1], misses / misses[-1]
        marks = np.searchsorted(recall + alarms, np.linspace(0, 2, CURVE_POINTS))
        at = np.unique(marks.clip(max=len(hits) - 1))
        return {
            "roc": [[0.0, *alarms[at].tolist()], [0.0, *recall[at].tolist()]],
            "precision": [recall[at].tolist(), (hits / (hits + misses))[at].tolist()],
            "calibration": self._calibration(),
        }

    def _calibration(self) -> list[list[float]]:
        keys = np.minimum((self.keys << self.shift) + (1 << self.shift) // 2, 2 * _HALF)
        near = np.minimum(keys, 2 * _HALF - keys).astype(np.int32).view(np.float32)
        scores, rows = np.where(keys > _HALF, 1 - near, near), self.weights.sum(axis=0)
        band = np.minimum(scores * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        total, said, seen = (np.bincount(band, w) for w in (rows, rows * scores, self.weights[0]))
        return [(each[total > 0] / total[total > 0]).tolist() for each in (said, seen)]
