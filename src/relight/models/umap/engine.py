"""Lay a graph out, and measure how many neighbours the map has kept together."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np

from relight.core.arrays import Array, spans
from relight.core.parallel import threads
from relight.core.plan import Device
from relight.data.base import Dataset
from relight.models.base import Fit, FitRequest, Step
from relight.models.declaration import Shape
from relight.models.umap.declaration import UMAP, UMAPSpec
from relight.models.whole.engine import WholeEngine
from relight.models.whole.rows import WholeRows
from relight.store.bundle import Bundle

SAMPLED_ROWS, REACH = 2000, 10
"""A neighbour is kept if it is among the nearest on the map, of `REACH` times as many."""
MOST_GPU_LINKS = 2**30
"""Each is stored from both ends, and numbered in 32 bits."""


class UMAPEngine(WholeEngine):
    declared = UMAP()

    def fit(self, request: FitRequest) -> Fit:
        spec, dataset = request.spec, request.dataset
        assert isinstance(spec, UMAPSpec)
        yield (start := Step(0, spec.epochs_for(dataset.rows)))
        device: Device = "gpu" if self._takes_the_gpu(spec, dataset) else "cpu"
        rows = self.gather(request)
        places = yield from self.long_call(dataset, start, partial(_lay_out, device), spec, rows)
        state: Bundle = self.on_lead(partial(_state, spec.seed), rows, places).result()
        kept, chance = state.meta["metrics"]["neighbors_kept"], state.meta["chance"]
        if kept < 2 * chance < 0.5:
            self.compute.notify(
                f"The map keeps {kept:.1%} of the neighbours, and chance would keep {chance:.1%}. "
                "Its shapes say little about the data."
            )
        yield Step(start.total, start.total)
        return state

    def _takes_the_gpu(self, spec: UMAPSpec, dataset: Dataset) -> bool:
        compute = self.compute
        if not compute.device_memory or self.device != "gpu":
            return False
        shape = Shape(dataset.rows, len(dataset.schema.features), dataset.row_bytes)
        if shape.rows * shape.features >= MOST_GPU_LINKS:
            compute.notify("UMAP runs on the worker's CPUs, since its graph has so many links.")
            return False
        need = self.declared.state_bytes(spec, shape)
        room = compute.device_memory * compute.room(self.lead)
        self.require_memory("device-memory", need, room, dataset)
        return True


def _lay_out(device: Device, tell: Callable[[int], None], spec: UMAPSpec, rows: WholeRows) -> Array:
    return import_module(f"{__package__}.{device}_layout").lay_out(tell, spec, rows)


def _state(seed: int, rows: WholeRows, places: Array) -> Bundle:
    assert rows.neighbors is not None
    if lost := int((~np.isfinite(places).all(axis=1)).sum()):
        raise FloatingPointError(f"UMAP found no place for {lost:,} of {len(places):,} rows.")
    sample = np.random.default_rng(seed).choice(len(rows), min(len(rows), SAMPLED_ROWS), False)
    reach = min(REACH * rows.neighbors.shape[1], len(rows) - 1)
    nearest = _nearest(places, places[sample], reach + 1)
    kept = [np.isin(*pair).mean() for pair in zip(rows.neighbors[sample], nearest, strict=True)]
    meta = {"metrics": {"neighbors_kept": float(np.mean(kept))}, "chance": reach / (len(rows) - 1)}
    return Bundle(meta, {"places": rows.spread(places, np.nan)})


def _nearest(places: Array, queries: Array, k: int) -> Array:
    """Building the trees takes most of the time, so each thread builds one."""
    from scipy.spatial import KDTree

    def among(rows: slice) -> tuple[Array, Array]:
        tree = KDTree(places[rows], balanced_tree=False, compact_nodes=False)
        distances, found = tree.query(queries, k)
        return distances, found + rows.start

    parts = threads.map(among, list(spans(len(places), len(places) // threads.count + 1)))
    distances, found = (np.hstack(each) for each in zip(*parts, strict=True))
    return np.take_along_axis(found, np.argsort(distances, kind="stable")[:, :k], axis=1)
