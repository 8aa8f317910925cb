"""Score a challenger and the champion on the same rows, which neither trained on."""

import math
from dataclasses import replace

import numpy as np

from relight.core.promotion import Comparison, reshaped
from relight.core.result import Metrics
from relight.data.base import Dataset
from relight.data.held_out import FRACTION, CommonRows, Marked, common_rows
from relight.engines.base import Engine, Model
from relight.engines.kmeans_model import KMeansModel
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
    if set(champion.feature_names) != set(challenger.feature_names):
        changes.append("the features")
    if challenger.kind == "knn":  # An index holds every row. Its score leaves the row itself out.
        ours, theirs = (engine.evaluate(*each, 0) for each in zip(models, datasets, strict=True))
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
    theirs = engine.evaluate(champion, marked, FRACTION) if common.unknown < common.count else {}
    if common.unknown:
        theirs = _with_unknown_classes(theirs, common)
    if rescaled := _in_challengers_units(champion, challenger):
        theirs["inertia"] = engine.evaluate(rescaled, marked, FRACTION)["inertia"]
    return Comparison(
        challenger=ours, champion=theirs, rows=common.count, guess=_guess(common), reshaped=changes
    )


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


def _in_challengers_units(champion: Model, challenger: Model) -> Model | None:
    """Each standardises by its own night's data, which alone would move its inertia."""
    if not (isinstance(champion, KMeansModel) and isinstance(challenger, KMeansModel)):
        return None
    names = challenger.feature_names
    if champion.scaling == challenger.scaling or set(champion.feature_names) != set(names):
        return None
    position = {name: index for index, name in enumerate(names)}
    order = [position[name] for name in champion.feature_names]
    units = {key: array[order] for key, array in challenger.scaling.arrays.items()}
    arrays = {"centers": champion.state.arrays["centers"], **units}
    return replace(champion, state=replace(champion.state, arrays=arrays))
