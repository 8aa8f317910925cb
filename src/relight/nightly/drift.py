"""Whether a column's values have moved, by the population stability index of a sample."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

QUANTILES = np.linspace(0.1, 0.9, 9)
COMMONEST_LABELS = 20
FEWEST_SIGHTINGS = 25
"""A rarer label is among the commonest by luck, and would seem to fade the next night."""
PREDICTIONS = "the predictions"
"""In a model's profile, beside the names of its columns."""
CHANCE = 1e-4
"""How often sampling alone may make a steady column look drifted."""


class Histogram(BaseModel):
    """A model stores one for each column that it learned from."""

    labels: bool
    marks: list[float]
    """The commonest labels' codes, or the numbers at which bins meet."""
    counts: list[int]
    """One for each mark, one for the rest, and last the missing values."""

    @classmethod
    def of(cls, values: NDArray[Any], *, labels: bool) -> Self:
        values = np.sort(values)  # Then they are several times as quick to rank and to count.
        present = values[~np.isnan(values)].astype(np.float64)
        if labels:
            codes, counts = np.unique(present, return_counts=True)
            commonest = np.argsort(-counts, kind="stable")[:COMMONEST_LABELS]
            marks = np.sort(codes[commonest[counts[commonest] >= FEWEST_SIGHTINGS]])
        else:
            marks = np.quantile(present, QUANTILES, method="lower") if present.size else present
            # A value that fills several deciles gets a bin to itself, so a fall from it shows.
            repeated = marks[1:][np.diff(marks) == 0]
            marks = np.union1d(marks, np.nextafter(repeated, -np.inf))
        empty = cls(labels=labels, marks=marks.tolist(), counts=[])
        return empty.model_copy(update={"counts": empty.count(values).tolist()})

    def of_gaps_only(self) -> Self:
        return type(self)(labels=False, marks=[], counts=[sum(self.counts[:-1]), self.counts[-1]])

    def count(self, values: NDArray[Any]) -> NDArray[np.int64]:
        values, rest = values.astype(np.float64), len(self.marks)
        bins = np.searchsorted(self.marks, values)
        if self.labels:
            bins[~np.isin(values, self.marks)] = rest
        bins[np.isnan(values)] = rest + 1
        return np.bincount(bins, minlength=rest + 2)


class Drift(BaseModel):
    feature: str
    score: float
    drifted: bool


def measure_drift(
    before: Mapping[str, Histogram], now: Mapping[str, NDArray[Any]], threshold: float
) -> list[Drift]:
    """For the columns in both, the most changed first."""
    from scipy.special import chdtri

    found = []
    for name in before.keys() & now.keys():
        counts = np.array([before[name].counts, before[name].count(now[name])])
        if not counts.any(axis=1).all():
            continue
        smoothed = counts[:, counts.any(axis=0)] + 0.5
        totals = smoothed.sum(axis=1)
        old, new = smoothed / totals[:, None]
        score = float((new - old) @ np.log(new / old))
        noise = chdtri(max(1, len(old) - 1), CHANCE) * (1 / totals).sum()
        found.append(Drift(feature=name, score=score, drifted=bool(score > max(threshold, noise))))
    return sorted(found, key=lambda each: (-each.score, each.feature))


def describe_drift(drift: list[Drift], baseline: str = "the champion's") -> str:
    """Empty if nothing drifted."""
    moved = [f"{each.feature} ({each.score:.2f})" for each in drift if each.drifted]
    if not moved:
        return ""
    more = f" and {len(moved) - 5} more" if len(moved) > 5 else ""
    return f"The data has drifted from {baseline}: {', '.join(moved[:5])}{more}."
