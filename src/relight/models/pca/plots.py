"""The report's plots of a PCA model."""

from collections.abc import Iterator

import numpy as np

from relight.models.plots import ModelFiles, sampled
from relight.report.drawing import DOTS, TIPPED, Chart, counting_axes, new_axes, picture
from relight.store.bundle import Bundle


def plots(files: ModelFiles) -> Iterator[Chart]:
    yield from _explained_variance(files.state)
    columns = files.predictions
    if {"pc_0", "pc_1"} <= columns.keys():
        pairs = zip(columns["pc_0"], columns["pc_1"], strict=True)
        if points := [pair for pair in pairs if None not in pair]:
            axes = new_axes("pc_0", "pc_1")
            axes.plot(*np.transpose(points), **DOTS)
            yield Chart("Projection", picture(axes), sampled(points))


def _explained_variance(model: Bundle) -> Iterator[Chart]:
    ratios = model.arrays.get("explained_variance_ratio")
    if ratios is None:
        return
    percent = 100 * np.nan_to_num(ratios)
    axes = counting_axes("component", "% of variance")
    axes.stairs(percent, np.arange(len(percent) + 1) - 0.5, fill=True, color="C0", label="each")
    axes.plot(np.cumsum(percent), color="C1", label="running total", **TIPPED)
    axes.legend(frameon=False)
    yield Chart("Explained variance", picture(axes), f"{percent.sum():.1f}% in all")
