"""The report's plots of a KMeans model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight.models.plots import ModelFiles, history, predictions
from relight.report.drawing import DOTS, INK, Chart, new_axes, picture
from relight.report.wording import counted
from relight.store.bundle import Bundle


def plots(files: ModelFiles) -> Iterator[Chart]:
    yield from history(files, "Convergence", "iteration", "inertia")
    yield from _clusters(files.state, files.features, files.inputs)
    yield from predictions(files)


def _clusters(model: Bundle, features: list[str], inputs: NDArray[Any] | None) -> Iterator[Chart]:
    centers = model.arrays.get("centers")
    if centers is None:
        return
    names = features
    rows = centers if inputs is None else inputs[np.isfinite(inputs).all(axis=1)]
    if not rows.size:
        return
    width = rows.shape[1]
    scale = model.arrays.get("scale", np.ones(width))[:width]
    origin = rows.mean(axis=0, dtype=np.float64)
    points, middles = (rows - origin) / scale, (centers[:, :width] - origin) / scale
    groups = (np.square(middles).sum(axis=1) - 2 * points @ middles.T).argmin(axis=1)
    if width > 2:
        plane = np.linalg.eigh(points.T @ points)[1][:, :-3:-1]
        rows, centers, names = points @ plane, middles @ plane, ["direction 1", "direction 2"]
    elif width == 1:
        rows = np.column_stack([rows, groups])
        centers, names = np.column_stack([centers, range(len(centers))]), [names[0], "cluster"]
    axes = new_axes(*names[:2])
    for colour in np.unique(groups % 10):
        axes.plot(*rows[groups % 10 == colour].T, color=f"C{colour}", **DOTS)
    axes.plot(*centers[:, :2].T, "x", color=INK, markersize=5)
    note = "centres" if inputs is None else f"{counted(len(rows), 'row')} and the centres"
    if width < len(features):
        note += f", first {width} features"
    yield Chart("Clusters", picture(axes), note + (", projected" if width > 2 else ""))
