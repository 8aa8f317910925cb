"""XGBoost's losses in float64, and how much of each a model explains."""

import math

import numpy as np

from relight.compute.scaling import Floats
from relight.models.xgboost.objectives import Loss

_LEAST_CHANCE = float(np.finfo(np.float32).eps)
_LEAST_MEAN = float(np.finfo(np.float32).tiny)


@np.errstate(all="ignore")
def loss_sums(loss: Loss, predicted: Floats, target: Floats, weights: Floats) -> Floats:
    """The total loss and the total weight of some rows. Those of several blocks add up."""
    if loss.name == "weighted_log_loss":
        weights = weights * np.where(target == 1, loss.setting, 1)
    elif loss.name == "mape":  # No error is a percentage of zero.
        predicted, target, weights = (each[target != 0] for each in (predicted, target, weights))
    return np.array([_by_row(loss, predicted, target) @ weights, weights.sum()])


def loss_from_sums(loss: Loss, sums: Floats) -> float:
    mean = float(sums[0] / sums[1]) if sums[1] else math.nan
    return math.sqrt(mean) if loss.name in ("rmse", "rmsle") else mean


def explained_share(loss: Loss, predicted: Floats, target: Floats, weights: Floats) -> float:
    """D²: the share of the best constant prediction's loss that the model does away with."""
    from scipy.optimize import minimize_scalar

    middle, width = float(np.median(target)), float(np.ptp(target))

    def guess(place: float) -> float:
        return float(
            loss_sums(loss, np.full(len(target), middle + place * width), target, weights)[0]
        )

    total = float(loss_sums(loss, predicted, target, weights)[0])
    if not width:
        return float(total == 0)
    bounds = (target.min() - middle) / width, (target.max() - middle) / width
    best = minimize_scalar(guess, bounds=bounds, options={"xatol": 1e-12})
    return 1 - total / float(best.fun)


def cox_scores(hazard: Floats, target: Floats, weights: Floats) -> dict[str, float]:
    """Breslow's partial likelihood per event, and Cox and Snell's R². Negative is censored."""
    order = np.argsort(-np.abs(target))
    hazard, target = np.maximum(hazard[order], _LEAST_MEAN), target[order]
    weights = weights[order]
    events = target > 0
    if not events.any():
        return {}
    at_risk = np.searchsorted(-np.abs(target), -target[events], "right")
    counts = weights[events]
    total = float(counts @ np.log(np.cumsum(weights * hazard)[at_risk - 1] / hazard[events]))
    gain = float(counts @ np.log(np.cumsum(weights)[at_risk - 1])) - total
    return {
        "cox_nloglik": total / float(counts.sum()),
        "d2": -math.expm1(-2 * gain / weights.sum()),
    }


def _by_row(loss: Loss, predicted: Floats, target: Floats) -> Floats:
    error, setting = target - predicted, loss.setting
    losses: Floats
    match loss.name:
        case "rmse":
            losses = error**2
        case "mae":
            losses = np.abs(error)
        case "misses":
            losses = (np.rint(predicted) != target).astype(float)
        case "mape":
            losses = np.abs(error / target)
        case "pinball":
            losses = np.abs(error) * np.where(error > 0, setting, 1 - setting)
        case "expectile_loss":
            losses = error**2 * np.where(error > 0, setting, 1 - setting)
        case "pseudo_huber":  # In a form that loses nothing of an error far below the slope.
            losses = error**2 / (np.hypot(1, error / setting) + 1)
        case "rmsle":
            losses = (np.log1p(target) - np.log1p(np.maximum(predicted, _LEAST_CHANCE - 1))) ** 2
        case "log_loss" | "weighted_log_loss":
            chance = np.clip(predicted, _LEAST_MEAN, 1 - _LEAST_CHANCE)
            losses = -target * np.log(chance) - (1 - target) * np.log1p(-chance)
        case _:
            power = {"poisson_deviance": 1, "gamma_deviance": 2}.get(loss.name, setting)
            losses = _deviance(power, np.maximum(predicted, _LEAST_MEAN), target)
    return losses


def _deviance(power: float, mean: Floats, target: Floats) -> Floats:
    """Twice XGBoost's negative log likelihood, less that of a perfect prediction."""
    ratio = target / mean
    if power == 1:
        half = np.where(target == 0, 0, ratio * np.log(ratio)) - ratio + 1
    elif power == 2:
        half = ratio - np.log(ratio) - 1
    else:
        half = (ratio ** (2 - power) / (2 - power) - ratio) / (1 - power) + 1 / (2 - power)
    deviance: Floats = 2 * half * mean ** (2 - power)
    return deviance
