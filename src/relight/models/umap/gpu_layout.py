"""A graph's map, by UMAP's descent on a GPU.

Given a seed, cuML's own is slow where rows have many copies, and keeps far fewer neighbours.
"""

from collections.abc import Callable
from functools import partial

import cupy
import numpy as np

from relight.compute import cuda
from relight.compute.cuda import ceil_div
from relight.core import arrays
from relight.core.arrays import Array
from relight.models.umap.declaration import UMAPSpec
from relight.models.whole.links import connectivities
from relight.models.whole.rows import WholeRows

TURNS, AVERAGINGS, LANES = 6, 100, 8
ROWS_PER_AREA, SIDES = 600, (10, 40)
"""The steps are too coarse for a crowded start, and a wider one tears into false islands."""
PUSH_BY_SIDE = 0.5
"""Rows push harder at first, which spreads what lies folded. Too hard a push throws some out."""
COOLING = 3
"""The rate falls with this power of the epochs that are left, so that near rows can settle."""
EPOCHS_A_REPORT = 10


def lay_out(tell: Callable[[int], None], spec: UMAPSpec, rows: WholeRows) -> Array:
    graph = connectivities(*(arrays.to_device(x, "gpu") for x in (rows.neighbors, rows.features)))
    places = first_places(graph, spec.n_components, spec.seed)
    return arrays.to_host(descend(tell, spec, graph, places))


def first_places(graph: Array, axes: int, seed: int) -> Array:
    """Random places, averaged among neighbours until near rows lie together.

    They go by rank, or a few rows that are cut off would press the others into a dot.
    """
    count, average = graph.shape[0], _kernel("average", axes, graph, LANES)
    places = cupy.asarray(np.random.default_rng(seed).standard_normal((count, axes), np.float32))
    for _ in range(TURNS):
        places = _uncorrelated(places)
        before = places.copy()
        for step in range(AVERAGINGS):
            average(step / (step + 3), places, before)
            places, before = before, places
        places = _ranks(_uncorrelated(places))
    return places * np.float32(_side(count, axes))


def descend(tell: Callable[[int], None], spec: UMAPSpec, graph: Array, places: Array) -> Array:
    move, moved = _kernel("descend", spec.n_components, graph, 1), cupy.empty_like(places)
    epochs, curve = spec.epochs_for(len(places)), _curve(spec.min_dist)
    push = PUSH_BY_SIDE * _side(*places.shape)
    for epoch in range(epochs):
        if epoch % EPOCHS_A_REPORT == 0:
            cuda.wait()
            tell(epoch)
        left = 1 - epoch / epochs
        move(epoch, spec.seed, *curve, 1 + push * left**2, left**COOLING, places, moved)
        places, moved = moved, places
    return places


def _side(count: int, axes: int) -> float:
    return float(np.clip((count / ROWS_PER_AREA) ** (1 / axes), *SIDES))


def _kernel(name: str, axes: int, graph: Array, threads_a_row: int) -> cuda.Launch:
    count, launch = graph.shape[0], cuda.kernel("models/umap/layout.cu", name, AXES=axes)
    starts, ends = (each.astype(np.int32, copy=False) for each in (graph.indptr, graph.indices))
    blocks = ceil_div(count * threads_a_row, 128)
    return partial(launch, blocks, 128, starts, ends, graph.data, int(count))


def _uncorrelated(places: Array) -> Array:
    """Or the axes would all turn the same way."""
    places = places - places.mean(axis=0)
    spread = arrays.to_host(places.T @ places).astype(np.float64) / len(places)
    spread += np.eye(len(spread)) * (1e-5 * spread.trace() + 1e-30)
    return places @ cupy.asarray(np.linalg.inv(np.linalg.cholesky(spread)).T.copy(), np.float32)


def _ranks(places: Array) -> Array:
    ranks, shares = cupy.empty_like(places), cupy.arange(len(places)) / len(places)
    for axis in range(places.shape[1]):
        ranks[cupy.argsort(places[:, axis]), axis] = shares
    return ranks


def _curve(min_dist: float) -> tuple[float, float]:
    """UMAP's `a` and `b`. Importing umap-learn for them would take longer than the map."""
    from scipy.optimize import curve_fit

    gaps = np.linspace(0, 3, 300)
    likeness = np.exp(-np.maximum(gaps - min_dist, 0))
    (a, b), _ = curve_fit(lambda gap, a, b: 1 / (1 + a * gap ** (2 * b)), gaps, likeness)
    return float(a), float(b)
