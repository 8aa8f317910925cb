"""The silhouette of a sample of rows."""

import numpy as np
from numpy.typing import NDArray

from relight.compute.scaling import Floats

MOST_ROWS, MOST_VALUES, FEWEST_ROWS = 2048, 2**22, 256
SAMPLE_KEY = 20_260_101


def sample_size(width: int) -> int:
    return max(FEWEST_ROWS, min(MOST_ROWS, MOST_VALUES // width))


def silhouette(rows: Floats, labels: NDArray[np.intp], weights: Floats | None) -> float | None:
    """As scikit-learn's, whose import would take longer than this. None for one cluster."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(rows):
        return None
    rows = rows - rows.mean(axis=0)
    norms, distances = np.einsum("ij,ij->i", rows, rows), rows @ (-2 * rows.T)
    distances += norms
    distances += norms[:, None]
    np.fill_diagonal(np.sqrt(np.maximum(distances, 0, out=distances), out=distances), 0)
    sums, own = distances @ np.eye(len(sizes))[labels], (np.arange(len(rows)), labels)
    within = sums[own] / np.maximum(sizes[labels] - 1, 1)
    sums[own] = np.inf
    nearest = (sums / sizes).min(axis=1)
    scores = (nearest - within) / np.maximum(np.maximum(within, nearest), 1e-300)
    return float(np.average(scores * (sizes[labels] > 1), weights=weights))
