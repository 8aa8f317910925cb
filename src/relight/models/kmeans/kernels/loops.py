"""The compiled steps of KMeans on a chunk of dense rows."""

import numpy as np
from numba.types import float32, float64, int32, int64

from relight.compute.compiled import compiled, reads, writes
from relight.core.arrays import Array


@compiled(
    lambda real: (
        *(reads(real, 2), reads(int32), writes(float32), reads(real, 2), reads(float64, 2)),
        *(float64, reads(real), writes(int32), writes(real, 2), writes(real)),
    )
)
def gather_unsettled(
    x: Array,
    labels: Array,
    clearances: Array,
    centers: Array,
    margins: Array,
    slack: float,
    origin: Array,
    chosen: Array,
    centred: Array,
    squares: Array,
) -> int:
    """Copies out, less `origin`, the rows that may have left their last centre (Hamerly, 2010).

    No other centre is within a row's clearance. A centre's `margins` are how far the others have
    moved, half the gap to the nearest of them, and its own rounding.
    """
    count, zero = 0, x.dtype.type(0)
    for i in range(len(x)):
        row, label = x[i], labels[i]
        if label >= 0:
            clearances[i] = (clearances[i] - margins[label, 0]) * (1 - 2e-7)
            radius = max(clearances[i], margins[label, 1]) - margins[label, 2]
            if radius > 0:
                center, distance = centers[label], zero
                for j in range(len(row)):
                    distance += (row[j] - center[j]) ** 2
                if distance < radius * radius * (1 - 2 * slack) - 1e-30:
                    continue
        copy, square = centred[count], zero
        for j in range(len(row)):
            value = row[j] - origin[j]
            copy[j] = value
            square += value * value
        chosen[count], squares[count] = i, square
        count += 1
    return count


@compiled(
    lambda real: (
        *(reads(real, 2), reads(real), reads(real), float64),
        *(reads(real, 2), reads(float64, 2), reads(int32), writes(int32), writes(float32)),
    )
)
def pick_winners(
    products: Array,
    halves: Array,
    squares: Array,
    slack: float,
    x: Array,
    centers: Array,
    chosen: Array,
    labels: Array,
    clearances: Array,
) -> None:
    """`products` has a row for each centre. Those that come close are measured in float64."""
    k, count = products.shape
    best, second = np.empty(count, products.dtype), np.empty(count, products.dtype)
    winners = np.empty(count, np.int32)
    for i in range(count):
        best[i], second[i], winners[i] = -np.inf, -np.inf, 0
    for center in range(k):
        row, half, number = products[center], halves[center], np.int32(center)
        for i in range(count):
            score, leader, runner_up, winner = row[i] - half, best[i], second[i], winners[i]
            wins = score > leader
            loser = leader if wins else score
            best[i] = score if wins else leader
            winners[i] = number if wins else winner
            second[i] = runner_up if runner_up > loser else loser
    for i in range(count):
        # Each score errs by under slack (|x| |c| + |c|^2 / 2) / 2, and |c| <= |x| + distance.
        limit = best[i] - 3 * slack * (squares[i] + abs(squares[i] - 2.0 * best[i])) - 1e-35
        labels[chosen[i]], clearances[chosen[i]] = winners[i], 0
        if second[i] < limit:
            beyond = squares[i] - 2.0 * second[i]
            beyond -= 6 * slack * (squares[i] + abs(beyond)) + 1e-30
            if 0 < beyond < 1e70:
                clearances[chosen[i]] = np.sqrt(beyond) * (1 - 2e-7)
            continue
        point, least = x[chosen[i]], np.inf
        for center in range(k):
            if products[center, i] - halves[center] < limit:  # An overflow passes.
                continue
            square = 0.0
            for j in range(len(point)):
                square += (point[j] - centers[center, j]) ** 2
            if square < least:
                least, labels[chosen[i]] = square, center


@compiled(
    lambda real: (
        reads(real, 2),
        reads(int32),
        reads(float64, 2),
        writes(float64, 2),
        writes(int64),
    )
)
def add_residuals(x: Array, labels: Array, centers: Array, sums: Array, counts: Array) -> float:
    """Adds each row less its centre to `sums`. Returns the sum of their squares."""
    squares = 0.0
    for i in range(len(x)):
        row, center, total = x[i], centers[labels[i]], sums[labels[i]]
        for j in range(len(row)):
            residual = row[j] - center[j]
            total[j] += residual
            squares += residual * residual
        counts[labels[i]] += 1
    return squares


@compiled(lambda real: (reads(real, 2), reads(int32), reads(float64, 2), writes(float64)))
def measure(x: Array, labels: Array, centers: Array, distances: Array) -> None:
    for i in range(len(x)):
        row, center, square = x[i], centers[labels[i]], 0.0
        for j in range(len(row)):
            square += (row[j] - center[j]) ** 2
        distances[i] = square
