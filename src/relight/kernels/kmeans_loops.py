"""The compiled steps of KMeans on a chunk of dense rows."""

import numpy as np
from numba.types import float64, int32, int64

from relight.kernels.arrays import Array
from relight.kernels.compiled import compiled, reads, writes


@compiled(
    lambda real: (
        *(reads(real, 2), reads(int32), reads(real, 2), reads(real), reads(real)),
        *(writes(int32), writes(real, 2), writes(real)),
    )
)
def gather_unsettled(
    x: Array,
    labels: Array,
    centers: Array,
    reach: Array,
    origin: Array,
    chosen: Array,
    centred: Array,
    squares: Array,
) -> int:
    """Copies out, less `origin`, the rows that are beyond the `reach` of their last centre."""
    count, zero = 0, x.dtype.type(0)
    for i in range(len(x)):
        row, label = x[i], labels[i]
        if label >= 0 and reach[label] > 0:
            center, distance = centers[label], zero
            for j in range(len(row)):
                distance += (row[j] - center[j]) ** 2
            if distance < reach[label]:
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
        *(reads(real, 2), reads(float64, 2), reads(int32), writes(int32)),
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
        labels[chosen[i]] = winners[i]
        if second[i] < limit:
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
