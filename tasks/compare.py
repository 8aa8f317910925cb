"""Score a challenger and the champion on the same rows, which neither trained on."""

import math

import numpy as np

from relight.core.model_spec import ModelSpec, XGBoostSpec
from relight.core.promotion import DISTANCES, Comparison, reshaped
from relight.core.result import Metrics
from relight.data.base import Dataset, Schema
from relight.data.held_out import FRACTION, CommonRows, Marked, common_rows
from relight.engines.base import Engine, Model
from relight.engines.xgboost_model import XGBoostModel
from relight.tasks.stage import Site, stage

SURPRISE = -math.log(np.finfo(np.float32).eps)
"""The log loss of a class that was given no chance."""


@stage
def compare(
    site: Site, engine: Engine, models: tuple[Model, Model], datasets: tuple[Dataset, Dataset]
) -> Comparison:
    """Each pair is the challenger's, then the champion's."""
    site.enter("evaluate")
    challenger, champion = models
    changes = reshaped(champion.spec, challenger.spec)
    if champion.columns_in(challenger) is None:
        changes.append("the features")
    rival = champion.in_terms_of(challenger)
    if challenger.kind == "knn":  # An index holds every row. Its score leaves the row itself out.
        ours = engine.evaluate(challenger, datasets[0], 0)
        theirs = engine.evaluate(rival, datasets[1], 0)
        return Comparison(challenger=ours, champion=theirs, reshaped=changes)

    fractions = (site.job.test_fraction, champion.extra["test_fraction"])
    common = common_rows(datasets, fractions, site.map, labelled=challenger.kind == "xgboost")
    if not common.count:
        return Comparison(
            challenger=engine.evaluate(challenger, datasets[0], fractions[0]),
            obstacle="No row was held out from both models. Raise data.test_fraction.",
        )
    if champion.schema.split_by == "position" and site.job.data.kind == "files":
        site.notify(
            "Rows are held out by position, so the champion may have trained on rows that have "
            "since moved. Name a column in data.id."
        )
    ours = engine.evaluate(challenger, Marked(datasets[0], common), FRACTION)
    marked = Marked(datasets[1], common)
    found = Comparison(challenger=ours, rows=common.count, guess=_guess(common), reshaped=changes)
    found.champion = (
        engine.evaluate(rival, marked, FRACTION) if common.unknown < common.count else {}
    )
    if isinstance(challenger, XGBoostModel) and isinstance(champion, XGBoostModel):
        found.own_loss = challenger.loss.name
        if (found.own_loss == "cox_nloglik") != (champion.loss.name == "cox_nloglik"):
            found.obstacle = "Only one of the two models predicts hazard ratios."
        if isinstance(misses := found.champion.get("misses"), float):
            found.champion = {"accuracy": 1 - misses}
        elif common.unknown and challenger.classes:
            found.champion = _with_unknown_classes(found.champion, common)
    elif rival is not champion and "adjusted_rand" in found.champion:
        # Its distances are in the challenger's units, but its clusters are its own.
        distances = {name: found.champion[name] for name in DISTANCES & found.champion.keys()}
        found.champion = engine.evaluate(champion, marked, FRACTION) | distances
    return found


def now_read_as_classes(champion: Model, spec: ModelSpec, schema: Schema) -> bool:
    """Whether the same job now takes for classes the whole numbers that the champion regressed.

    Nobody changed the task, so the two are compared, by accuracy.
    """
    before, now = champion.schema.target, schema.target
    inferred = all(
        isinstance(each, XGBoostSpec) and not each.task for each in (champion.spec, spec)
    )
    if not (inferred and before and now and before.name == now.name):
        return False
    return not before.classes and all(type(label) is int for label in now.classes or [None])


def _guess(common: CommonRows) -> dict[str, float]:
    shares = [count / common.count for count in common.classes]
    if not shares:
        return {}
    return {"accuracy": max(shares), "log_loss": -sum(share * math.log(share) for share in shares)}


def _with_unknown_classes(known: Metrics, common: CommonRows) -> Metrics:
    """The champion is wrong about every row of a class that it never saw."""
    share = common.unknown / common.count
    accuracy, loss = known.get("accuracy", 0.0), known.get("log_loss", 0.0)
    assert isinstance(accuracy, float) and isinstance(loss, float)
    return {"accuracy": accuracy * (1 - share), "log_loss": loss * (1 - share) + SURPRISE * share}
