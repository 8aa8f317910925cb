"""Score a booster block by block, from sums that merge exactly."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relight.compute.scaling import Floats
from relight.core.result import Metrics
from relight.models.xgboost.losses import cox_scores, explained_share, loss_from_sums, loss_sums
from relight.models.xgboost.objectives import Loss

SAMPLE_ROWS = 2**18


class Scoring(NamedTuple):
    own_loss: Loss | None
    """None if it is among the usual metrics."""
    step: int
    """Every so many rows are in the sample that `d2` comes from."""

    @classmethod
    def of(cls, loss: Loss, rows: float, *, classification: bool) -> "Scoring":
        usual = loss.name == ("log_loss" if classification else "rmse")
        # Cox's likelihood holds each row against all the later ones, so it needs them together.
        step = 1 if loss.name == "cox_nloglik" else math.ceil(rows / SAMPLE_ROWS)
        return cls(None if usual else loss, step)


class Sums(NamedTuple):
    rows: int = 0
    loss: float = 0.0
    """Log loss, or squared error."""
    correct: int = 0
    mean: float = 0.0
    spread: float = 0.0
    """The target's squared distance from this block's own mean."""
    own_loss: Floats = np.zeros(2)
    sample: Floats = np.empty((2, 0))
    """Predictions, and their targets."""


def block_sums(scores: NDArray[Any], target: Floats, scoring: Scoring) -> Sums:
    """`scores` holds a value per row, or a row of class probabilities."""
    if not len(target):
        return Sums()
    sums, loss = _usual_sums(scores, target), scoring.own_loss
    if loss is None:
        return sums
    if scores.ndim == 2:
        scores, target = scores[:, loss.positive], target == loss.positive
    pairs = np.array([scores, target], np.float64)
    if loss.name != "cox_nloglik":
        sums = sums._replace(own_loss=loss_sums(loss, *pairs))
    return sums._replace(sample=pairs[:, :: scoring.step].copy())


def merge_sums(blocks: Sequence[Sums], scoring: Scoring, *, classification: bool) -> Metrics:
    """Empty if no row was scored."""
    if not any(block.rows for block in blocks):
        return {}
    usual, loss = _usual_metrics(blocks, classification), scoring.own_loss
    if loss is None:
        return usual
    sample = np.hstack([block.sample for block in blocks])
    if loss.name == "cox_nloglik":
        return {**cox_scores(*sample)}
    value = loss_from_sums(loss, np.sum([block.own_loss for block in blocks], axis=0))
    if not math.isfinite(value):  # A held-out target is one that the objective does not allow.
        return usual
    return {loss.name: value, "d2": explained_share(loss, *sample), **usual}


def likeliest(scores: NDArray[Any]) -> NDArray[Any]:
    """Each row's class. NumPy is slow to find the larger of two."""
    two = scores.shape[1] == 2
    return (scores[:, 1] > scores[:, 0]).view(np.int8) if two else scores.argmax(axis=1)


def _usual_sums(scores: NDArray[Any], target: Floats) -> Sums:
    rows = len(target)
    if scores.ndim == 1:
        mean = float(target.mean())
        error, spread = np.square(target - scores).sum(), np.square(target - mean).sum()
        return Sums(rows, float(error), mean=mean, spread=float(spread))
    codes = target.astype(np.intp)
    likelihood = np.maximum(scores[np.arange(rows), codes], np.finfo(np.float32).eps)
    loss = -np.log(likelihood, dtype=np.float64).sum()
    return Sums(rows, float(loss), correct=int((likeliest(scores) == codes).sum()))


def _usual_metrics(blocks: Sequence[Sums], classification: bool) -> Metrics:
    rows, loss = sum(block.rows for block in blocks), math.fsum(block.loss for block in blocks)
    if classification:
        return {"accuracy": sum(block.correct for block in blocks) / rows, "log_loss": loss / rows}
    mean = math.fsum(block.rows * block.mean for block in blocks) / rows
    spread = math.fsum(block.spread + block.rows * (block.mean - mean) ** 2 for block in blocks)
    # A constant target has no variance to explain; this is scikit-learn's convention.
    r2 = 1 - loss / spread if spread else float(loss == 0)
    return {"r2": r2, "rmse": math.sqrt(loss / rows)}
