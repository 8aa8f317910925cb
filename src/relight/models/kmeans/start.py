"""KMeans' starting centres, by a k-means|| that needs few passes.

Each round oversamples rows in proportion to their squared distance from the centres so far,
weights them to stand for all the rows, and clusters these candidates on the driver. Randomness is
keyed by row position, so blocks, workers and devices do not change the result.
"""

from collections.abc import Generator

import numpy as np

from relight.compute.scaling import Floats
from relight.compute.shards import Shards
from relight.models.base import Step
from relight.models.kmeans.candidates import Candidates
from relight.models.kmeans.passes import Points, Sample, draw

_MAX_ROUNDS = 5


def starting_centers(
    shards: Shards[Points], k: int, width: int, seed: tuple[int, int], alive: Step
) -> Generator[Step, None, Floats]:
    """Yields `alive` between the passes."""
    rng = np.random.default_rng(seed)
    size = max(4 * k, min(8192, 2**21 // width, 2**29 // (k * width)))

    def sample(centers: Floats | None, floor: float) -> Sample:
        key = int(rng.integers(2**63))
        return shards.fold(draw, Sample.merge, size, centers, floor, key, big=True)

    uniform = sample(None, 1.0)
    yield alive
    count, rows = float(uniform.counts.sum()), uniform.rows.astype(np.float64)
    shares = np.ones(len(rows)) if uniform.weights is None else uniform.weights
    if uniform.seen > size and uniform.weights is not None:
        shares = np.maximum(shares, uniform.priorities[-1])
    candidates = Candidates(rows, shares * (count / shares.sum()))
    if uniform.seen <= size:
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


def _weighted(drawn: Sample, centers: Floats, floor: float) -> Candidates:
    """The centres and the drawn rows, weighted so that each centre's rows keep their number."""
    rows = np.concatenate([centers, drawn.rows])
    labels, distances = Candidates(rows, np.ones(len(rows))).nearest(centers)
    # The inverse of each row's chance of being drawn.
    least = np.ones(len(rows))
    if drawn.weights is not None:
        least = np.append(np.full(len(centers), drawn.weights.min()), drawn.weights)
    weights = np.maximum(least, drawn.priorities[-1] / (distances + floor))
    weights[: len(centers)] = least[: len(centers)]
    weights *= drawn.counts[labels] / np.bincount(labels, weights)[labels]
    return Candidates(rows, weights)
