"""The metric that is watched each round, over the rows of all the workers together.

XGBoost's own figure is used where it is that. It is not for `auc` and `aucpr`, which it averages
over workers, for `ams`, which it cannot distribute, for `mape`, or for an encoded target.
"""

import math
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray
from xgboost import collective

from relight.compute.scaling import Floats
from relight.models.xgboost.losses import loss_from_sums, loss_sums
from relight.models.xgboost.objectives import Loss, objective_of
from relight.models.xgboost.params import VALUE_METRICS, Params
from relight.models.xgboost.target_unit import Unit

# A curve is exact up to this many positive rows. Beyond, it is drawn through evenly spaced ones.
_THRESHOLDS = 2**15
_AMS_BACKGROUND = 10


def measure(
    booster: xgboost.Booster, rows: xgboost.DMatrix, params: Params, unit: Unit
) -> tuple[str, float]:
    """The metric's name and value. Every worker calls it at once, and gets the same answer."""
    metric = params["eval_metric"][-1] if params.get("eval_metric") else ""
    family, _, setting = metric.partition("@")
    lone_curve = collective.get_world_size() == 1 and "num_class" not in params
    curve = family == "ams" or (family in ("auc", "aucpr") and not lone_curve)
    if not (curve or family == "mape" or unit.converts):
        name, value = booster.eval_set([(rows, "")]).split()[-1].rsplit(":", 1)
        return name.removeprefix("-"), float(value)
    predicted, target = booster.predict(rows, validate_features=False), rows.get_label()
    weights = rows.get_weight() if len(rows.get_weight()) else np.ones(len(target))
    if family == "ams":
        hits, misses = _counts(predicted, target, weights)[0]
        return metric, _median_significance(hits, misses, float(setting))
    if curve:
        return family, _area(family, _counts(predicted, target, weights))
    loss = Loss.named(VALUE_METRICS.get(family, objective_of(params).loss), unit.defaults | params)
    if family == "tweedie-nloglik":
        loss = loss._replace(setting=float(setting))
    sums = loss_sums(loss, unit.decode(predicted), unit.decode(target), weights.astype(np.float64))
    return loss.name, loss_from_sums(loss, _total(sums))


def _total(array: NDArray[Any]) -> Floats:
    total: Floats = collective.allreduce(array.astype(np.float64), collective.Op.SUM)
    return total.reshape(array.shape)


def _counts(scores: NDArray[Any], target: NDArray[Any], weights: NDArray[Any]) -> Floats:
    """By class, the positive and the negative rows in each band of scores, the highest first.

    The bands are the scores of positive rows, and the gaps between those.
    """
    binary, scores = scores.ndim == 1, scores.reshape(len(target), -1).T
    classes, workers = len(scores), collective.get_world_size()

    def truth(code: int) -> NDArray[Any]:
        return target if binary else (target == code).astype(np.float32)

    room = max(16, _THRESHOLDS // (classes * workers))
    offered = np.zeros((classes, workers, room))
    for code in range(classes):
        positive = np.sort(scores[code, truth(code) > 0])
        chosen = positive[:: max(1, math.ceil(len(positive) / room))]
        offered[code, collective.get_rank(), : len(chosen)] = chosen
    thresholds = [np.unique(each) for each in _total(offered)]
    bands = 2 * max(map(len, thresholds)) + 1
    counts = np.zeros((classes, 2, bands))
    for code, edges in enumerate(thresholds):
        band = np.searchsorted(edges, scores[code]) + np.searchsorted(edges, scores[code], "right")
        counts[code] = [
            np.bincount(band, each * weights, bands) for each in (truth(code), 1 - truth(code))
        ]
    return _total(counts)[:, :, ::-1]


def _area(metric: str, counts: Floats) -> float:
    """Each class against the rest, averaged as XGBoost does. A class with no rows is left out."""
    counts = counts[counts.sum(axis=2).min(axis=1) > 0]
    if not len(counts):
        return math.nan
    if metric == "aucpr":
        return float(np.mean([_precision_area(*each) for each in counts]))
    hits, misses = counts[:, 0], counts[:, 1]
    ranked_above = (misses * (hits.cumsum(axis=1) - hits / 2)).sum(axis=1)
    return float((ranked_above / misses.sum(axis=1)).sum() / hits.sum())


def _precision_area(hits: Floats, misses: Floats) -> float:
    """The integral of precision over recall, with the rows of a band evenly mixed."""
    rows, found = hits + misses, hits > 0
    earlier_hits, earlier_rows = ((each.cumsum() - each)[found] for each in (hits, rows))
    hits, rows = hits[found], rows[found]
    rate = hits / rows
    growth = np.log1p(rows / np.where(earlier_rows > 0, earlier_rows, np.inf))
    return float(rate @ (hits + (earlier_hits - rate * earlier_rows) * growth) / hits.sum())


def _median_significance(hits: Floats, misses: Floats, share: float) -> float:
    """Of the top `share` of the rows or, where that is none or all of them, of the best cut."""
    rows, signal = np.append(0, (hits + misses).cumsum()), np.append(0, hits.cumsum())
    if 0 < (top := int(np.float32(share) * np.float32(rows[-1]))) < rows[-1]:
        rows, signal = np.array([top]), np.interp([top], rows, signal)
    background = rows - signal + _AMS_BACKGROUND
    squares = 2 * ((signal + background) * np.log1p(signal / background) - signal)
    return math.sqrt(max(0, squares.max()))
