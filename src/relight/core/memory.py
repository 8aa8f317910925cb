"""How much memory a fit needs, from the shape of its data alone."""

from typing import NamedTuple

from relight.core.model_spec import KMeansSpec, KNNSpec, ModelSpec, PCASpec, XGBoostSpec

SMALLEST_BLOCK_ROWS = 1024
WIDEST_COVARIANCE = 8192
"""Wider data takes PCA's randomized path, which never forms the covariance matrix."""

# Per row and class XGBoost holds a margin, a probability, and a gradient with its hessian.
BOOSTING_BYTES_PER_OUTPUT = 16
# Per row it holds the label, the row's place in the tree, and scratch space to move it.
BOOSTING_BYTES_PER_ROW = 32


class MemoryEstimate(NamedTuple):
    """Bytes over the whole cluster, on top of what idle workers use."""

    resident: int
    """To keep the data in memory for the whole fit."""
    minimum: int
    """The least that will do, when blocks are streamed."""


def estimate_memory(
    spec: ModelSpec, *, rows: int, n_features: int, row_bytes: float, n_classes: int
) -> MemoryEstimate:
    """`row_bytes` is the mean size of a row of features; `n_classes` is 0 without classes."""
    data = rows * row_bytes
    block_rows = min(rows, SMALLEST_BLOCK_ROWS)
    match spec:
        case KMeansSpec():
            state = spec.n_clusters * (3 * n_features + block_rows) * 8
        case PCASpec():
            subspace = 2 * spec.fewest_components + 10
            width = n_features if n_features <= WIDEST_COVARIANCE else subspace
            state = 3 * n_features * width * 8
        case KNNSpec():
            state = block_rows * (block_rows * 8 + spec.n_neighbors * 32)
        case XGBoostSpec():
            outputs = n_classes if n_classes > 2 else 1
            state = rows * (BOOSTING_BYTES_PER_ROW + outputs * BOOSTING_BYTES_PER_OUTPUT)
            # Beside the rows lies their quantised copy, which is at most half their size.
            data *= 1.5
    minimum = state + 2 * block_rows * row_bytes
    return MemoryEstimate(resident=int(minimum + data), minimum=int(minimum))
