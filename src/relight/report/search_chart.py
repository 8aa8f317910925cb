"""The report's plot of a search."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from relight.core.result import Result
from relight.report.drawing import DOTS, QUIET, Chart, counting_axes, picture


def search_chart(result: Result) -> Iterator[Chart]:
    scored = {trial.number: trial.value for trial in result.trials if trial.value is not None}
    if not scored:
        return
    best = next(
        t.value for t in result.trials if t.value is not None and t.params == result.best_params
    )
    so_far = accumulate(scored.values(), min if best == min(scored.values()) else max)
    axes = counting_axes("trial", result.tuned_for or "")
    axes.plot(list(scored), list(scored.values()), label="complete", markersize=9, **DOTS)
    axes.step(list(scored), list(so_far), where="post", label="best so far")
    for state, marker in (("pruned", "|"), ("failed", "x")):
        if numbers := [trial.number for trial in result.trials if trial.state == state]:
            floor = {"transform": axes.get_xaxis_transform(), "color": QUIET, "linestyle": ""}
            look: dict[str, Any] = floor | {"marker": marker, "label": state}
            axes.plot(numbers, [0.04] * len(numbers), **look)
    axes.legend(frameon=False, fontsize=7)
    settings = (
        f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}"
        for k, v in (result.best_params or {}).items()
    )
    yield Chart("Search", picture(axes), f"best: {', '.join(settings)}")
