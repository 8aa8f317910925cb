"""What a worker computes from one block for KMeans, and how the results add up."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight.compute.rows import Rows, View, read_rows
from relight.compute.scaling import Floats
from relight.core import arrays
from relight.core.arrays import Array
from relight.core.plan import Device
from relight.data.base import Block
from relight.models.kmeans.kernels.rows import KMeansRows, LloydSums


@dataclass
class Points(Rows):
    kernel: KMeansRows

    @property
    def nbytes(self) -> int:
        return super().nbytes - arrays.nbytes(self.features) + self.kernel.nbytes


def read_points(block: Block, view: View, device: Device) -> Points:
    rows = read_rows(block, view, device, target=True)
    kernel = KMeansRows(rows.features, device)
    return Points(rows.start, rows.features, rows.kept, rows.target, kernel, weight=rows.weight)


def lloyd(points: Points, centers: Floats) -> LloydSums:
    if points.weight is None:
        return points.kernel.lloyd(centers)
    x, (labels, distances) = points.features, points.kernel.assign(centers)
    xp, k = arrays.array_module(labels), len(centers)
    sums, counts = xp.zeros(centers.shape), xp.zeros(k)
    for span in arrays.scratch_spans(len(points), 8 * sum(centers.shape), arrays.device_of(x)):
        members = (labels[span] == xp.arange(k)[:, None]) * points.weight[span]
        sums += members @ arrays.dense(x[span]).astype(np.float64)
        counts += members.sum(axis=1)
    return LloydSums(arrays.to_host(sums), arrays.to_host(counts), float(distances @ points.weight))


def add_sums(first: LloydSums, second: LloydSums) -> LloydSums:
    return LloydSums(
        first.sums + second.sums, first.counts + second.counts, first.inertia + second.inertia
    )


@dataclass(frozen=True)
class Sample:
    """The `size` rows of highest priority, highest first."""

    size: int
    rows: NDArray[Any]
    priorities: Floats
    counts: NDArray[np.int64]
    """How many of all the rows are nearest to each centre."""
    inertia: float
    seen: int = 0
    weights: Floats | None = None
    """Of `rows`, if rows have weights. Then `counts` and `inertia` are weighted too."""

    def merge(self, other: "Sample") -> "Sample":
        priorities = np.concatenate([self.priorities, other.priorities])
        best = np.argsort(-priorities, kind="stable")[: self.size]
        rows = np.concatenate([self.rows, other.rows])[best]
        counts, inertia = self.counts + other.counts, self.inertia + other.inertia
        weights = [each.weights for each in (self, other) if each.weights is not None]
        kept = np.concatenate(weights)[best] if weights else None
        return Sample(
            self.size, rows, priorities[best], counts, inertia, self.seen + other.seen, kept
        )


def draw(
    points: Points, size: int, centers: Floats | None, floor: float, key: int | None
) -> Sample:
    """Rows by `(squared distance to centers + floor) / u`.

    `u` is uniform, and depends only on `key` and the row's position. With no key it is 1, which
    gives the farthest rows.
    """
    device = arrays.device_of(points.features)
    xp = arrays.module_for(device)
    counts = np.array([len(points)]) if centers is None else np.zeros(len(centers), np.int64)
    if not len(points):
        return Sample(size, np.empty((0, points.features.shape[1])), np.empty(0), counts, 0.0)
    priorities, inertia = xp.full(len(points), floor, np.float64), 0.0
    weight = points.weight
    if centers is not None:
        labels, distances = points.kernel.assign(centers)
        counts = arrays.to_host(xp.bincount(labels, weight, minlength=len(centers)))
        priorities += distances
        inertia = float(distances.sum() if weight is None else distances @ weight)
    elif weight is not None:
        counts = np.array([float(weight.sum())])
    if weight is not None:
        priorities *= weight
    if key is not None:
        priorities /= _uniform(points.positions(device), key)
    best = _highest(priorities, size)
    rows = arrays.to_host(arrays.dense(points.features[best]))
    weights = None if weight is None else arrays.to_host(weight[best])
    return Sample(
        size, rows, arrays.to_host(priorities[best]), counts, inertia, len(points), weights
    )


def _highest(values: Array, count: int) -> Array:
    """The indices of the highest values, in that order, with ties going to the first."""
    xp = arrays.array_module(values)
    # Any subset's count-th highest value is a bound that spares sorting most of them.
    subset = xp.sort(values[: max(count, len(values) // 32)])
    candidates = xp.flatnonzero(values >= subset[max(0, len(subset) - count)])
    order = xp.lexsort(xp.stack([candidates.astype(np.float64), -values[candidates]]))
    return candidates[order[:count]]


def _uniform(positions: Array, key: int) -> Array:
    """A number in (0, 1] per position, by SplitMix64."""
    bits = positions.astype(np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(key)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return ((bits >> np.uint64(11)).astype(np.float64) + 1) / 2.0**53


@dataclass(frozen=True)
class Score:
    rows: int
    inertia: float
    pairs: Counter[tuple[int, int]]
    """The contingency table: rows by (true class, cluster)."""
    weighted: bool = False

    def merge(self, other: "Score") -> "Score":
        return Score(
            self.rows + other.rows,
            self.inertia + other.inertia,
            self.pairs + other.pairs,
            self.weighted or other.weighted,
        )

    @property
    def adjusted_rand(self) -> float:
        by_class: Counter[int] = Counter()
        by_cluster: Counter[int] = Counter()
        for (true, cluster), count in self.pairs.items():
            by_class[true] += count
            by_cluster[cluster] += count
        # Python's integers, because these products overflow 64 bits.
        both, true, found, total = (
            sum(count * (count - (not self.weighted)) for count in counts)
            for counts in (
                self.pairs.values(),
                by_class.values(),
                by_cluster.values(),
                [self.pairs.total()],
            )
        )
        room = (true + found) * total - 2 * true * found
        return 2 * (both * total - true * found) / room if room else 1.0


def score(points: Points, centers: Floats, labelled: bool) -> Score:
    labels, distances = points.kernel.assign(centers)
    pairs: Counter[tuple[int, int]] = Counter()
    if labelled and points.target is not None and len(points):
        cells = points.target.astype(np.int64) * len(centers) + labels
        xp = arrays.array_module(cells)
        if points.weight is None:
            found = xp.unique(cells, return_counts=True)
        else:
            distinct, index = xp.unique(cells, return_inverse=True)
            found = distinct, xp.bincount(index, points.weight)
        for cell, count in zip(*(part.tolist() for part in found), strict=True):
            if cell >= 0:
                pairs[divmod(cell, len(centers))] = count
    inertia = distances.sum() if points.weight is None else distances @ points.weight
    return Score(len(points), float(inertia), pairs, points.weight is not None)
