"""Score a booster block by block, from sums that merge."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relight.compute.scaling import Floats
from relight.core.result import Metrics
from relight.models.ranking import MOST_BINS, Ranking
from relight.models.xgboost.losses import cox_scores, explained_share, loss_from_sums, loss_sums
from relight.models.xgboost.objectives import Loss

SAMPLE_ROWS = 2**18
FEWEST_BINS, MOST_CURVES = 2**10, 6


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
    weight: float = 0.0
    loss: float = 0.0
    """Log loss, or squared error."""
    other: float = 0.0
    """The weight of the correct rows, or the absolute error."""
    mean: float = 0.0
    spread: float = 0.0
    """The target's squared distance from its mean."""
    rankings: tuple[Ranking, ...] = ()
    """Of the positive class of two, or of each of several."""
    own_loss: Floats = np.zeros(2)
    sample: Floats = np.empty((3, 0))
    """Predictions, their targets and their weights."""

    def merge(self, more: "Sums") -> "Sums":
        if not (self.weight and more.weight):
            return self if self.weight else more
        weight, shift = self.weight + more.weight, more.mean - self.mean
        bins, pairs = _bins(len(self.rankings)), zip(self.rankings, more.rankings, strict=True)
        return Sums(
            weight,
            self.loss + more.loss,
            self.other + more.other,
            self.mean + shift * (more.weight / weight),
            self.spread + more.spread + shift**2 * (self.weight * more.weight / weight),
            tuple(first.merge(second, bins) for first, second in pairs),
            self.own_loss + more.own_loss,
            np.hstack([self.sample, more.sample]),
        )

    def metrics(self, scoring: Scoring) -> Metrics:
        """Empty if no row was scored."""
        if not self.weight:
            return {}
        usual, loss = self._usual_metrics(), scoring.own_loss
        if loss is None:
            return usual
        if loss.name == "cox_nloglik":
            return {**cox_scores(*self.sample)}
        value = loss_from_sums(loss, self.own_loss)
        if not math.isfinite(value):  # A held-out target is one that the objective does not allow.
            return usual
        return {loss.name: value, "d2": explained_share(loss, *self.sample), **usual}

    def curves(self, classes: list[Any]) -> dict[str, Any]:
        """By class, for the commonest few."""
        pairs = zip(map(str, reversed(classes)), reversed(self.rankings), strict=False)
        ranked = sorted(pairs, key=lambda pair: -pair[1].weights[0].sum())[:MOST_CURVES]
        return {label: ranking.curves() for label, ranking in ranked if ranking.is_defined}

    def _usual_metrics(self) -> Metrics:
        loss, other = self.loss / self.weight, self.other / self.weight
        if not self.rankings:
            # A constant target has no variance to explain; this is scikit-learn's convention.
            r2 = 1 - self.loss / self.spread if self.spread else float(loss == 0)
            return {"r2": float(r2), "rmse": math.sqrt(loss), "mae": other}
        metrics: Metrics = {"accuracy": other, "log_loss": loss}
        if defined := [each for each in self.rankings if each.is_defined]:
            for name in ("roc_auc", "average_precision"):
                metrics[name] = float(np.mean([getattr(each, name) for each in defined]))
        return metrics


def block_sums(
    scores: NDArray[Any], target: Floats, weight: Floats | None, scoring: Scoring
) -> Sums:
    """`scores` holds a value per row, or a row of class probabilities."""
    if not len(target):
        return Sums()
    sums, loss = _usual_sums(scores, target, weight), scoring.own_loss
    if loss is None:
        return sums
    if scores.ndim == 2:
        scores, target = scores[:, loss.positive], target == loss.positive
    rows = np.array([scores, target, np.ones(len(target)) if weight is None else weight], float)
    if loss.name != "cox_nloglik":
        sums = sums._replace(own_loss=loss_sums(loss, *rows))
    return sums._replace(sample=rows[:, :: scoring.step].copy())


def likeliest(scores: NDArray[Any]) -> NDArray[Any]:
    """Each row's class. NumPy is slow to find the larger of two."""
    two = scores.shape[1] == 2
    return (scores[:, 1] > scores[:, 0]).view(np.int8) if two else scores.argmax(axis=1)


def _usual_sums(scores: NDArray[Any], target: Floats, weight: Floats | None) -> Sums:
    def total(values: NDArray[Any]) -> float:
        return float((values if weight is None else values * weight).sum(dtype=np.float64))

    rows = len(target) if weight is None else float(weight.sum())
    if scores.ndim == 1:
        mean, error = target[0] + total(target - target[0]) / rows, np.abs(target - scores)
        return Sums(rows, total(error**2), total(error), mean, total((target - mean) ** 2))
    codes, classes = target.astype(np.intp), scores.shape[1]
    likelihood = np.maximum(scores[np.arange(len(codes)), codes], np.finfo(np.float32).eps)
    ranked = [1] if classes == 2 else range(classes)
    rankings = (Ranking.of(scores[:, at], codes == at, weight, _bins(len(ranked))) for at in ranked)
    loss = -total(np.log(likelihood, dtype=np.float64))
    return Sums(rows, loss, total(likeliest(scores) == codes), rankings=tuple(rankings))


def _bins(rankings: int) -> int:
    return max(FEWEST_BINS, min(MOST_BINS, 4 * MOST_BINS // max(1, rankings)))
