"""Score a booster block by block, from sums that merge exactly."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relight.core.result import Metrics


class Sums(NamedTuple):
    rows: int = 0
    loss: float = 0.0
    """Log loss, or squared error."""
    correct: int = 0
    mean: float = 0.0
    spread: float = 0.0
    """The target's squared distance from this block's own mean."""


def block_sums(scores: NDArray[np.float32], target: NDArray[np.float64]) -> Sums:
    """`scores` holds a value per row, or a row of class probabilities."""
    rows = len(target)
    if not rows:
        return Sums()
    if scores.ndim == 1:
        mean = float(target.mean())
        error, spread = np.square(target - scores).sum(), np.square(target - mean).sum()
        return Sums(rows, float(error), mean=mean, spread=float(spread))
    codes = target.astype(np.intp)
    likelihood = np.maximum(scores[np.arange(rows), codes], np.finfo(np.float32).eps)
    loss = -np.log(likelihood, dtype=np.float64).sum()
    return Sums(rows, float(loss), correct=int((scores.argmax(axis=1) == codes).sum()))


def merge_sums(blocks: Sequence[Sums], *, classification: bool) -> Metrics:
    """Empty if no row was scored."""
    rows = sum(block.rows for block in blocks)
    if not rows:
        return {}
    loss = math.fsum(block.loss for block in blocks)
    if classification:
        return {"accuracy": sum(block.correct for block in blocks) / rows, "log_loss": loss / rows}
    mean = math.fsum(block.rows * block.mean for block in blocks) / rows
    spread = math.fsum(block.spread + block.rows * (block.mean - mean) ** 2 for block in blocks)
    # A constant target has no variance to explain; this is scikit-learn's convention.
    r2 = 1 - loss / spread if spread else float(loss == 0)
    return {"r2": r2, "rmse": math.sqrt(loss / rows)}
