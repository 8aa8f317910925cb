"""A fitted neighbour model: the rows to search, kept in files beside its manifest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from relight.compute.rows import View, rows_of
from relight.compute.scaling import Floats, Scaling
from relight.core import arrays
from relight.core.arrays import Array
from relight.core.plan import Device
from relight.data.base import Batch
from relight.models.base import Model
from relight.models.knn.cells.centers import Cells
from relight.models.knn.cells.effort import Prober
from relight.models.knn.cells.parts import CellFiles, search_cells
from relight.models.knn.declaration import SUBFOLDER, KNNSpec
from relight.models.knn.files import FILE_BYTES, IndexRows, ReferenceFile, read_files
from relight.models.knn.kernels.points import Metric, Neighbors
from relight.models.knn.kernels.search import Reference, search

Search = Callable[[Array, int], Neighbors]
"""The k nearest of the model's rows to each of some scaled queries."""


@dataclass
class KNNModel(Model):
    spec: KNNSpec
    rescaling: Scaling = field(default_factory=Scaling, kw_only=True)
    """From its own scaled units to a rival's, in which it is then scored."""

    @property
    def n_rows(self) -> int:
        """How many rows can be neighbours."""
        return sum(file.rows for file in self.files)

    @property
    def scaling(self) -> Scaling:
        return Scaling.stored_in(self.state)

    @property
    def center(self) -> Floats | None:
        """The mean of the scaled rows, where they are sparse and the cosine needs it taken off."""
        return self.state.arrays.get("center")

    @property
    def files(self) -> list[ReferenceFile]:
        return [ReferenceFile(**entry) for entry in self.state.meta["files"]]

    @property
    def cell_files(self) -> CellFiles | None:
        """None if the model is an exact one."""
        if "cells" not in self.state.arrays:
            return None
        cells = Cells(self.state.arrays["cells"], self.spec.metric, self.center)
        copies = self.spec.n_neighbors + 1
        return CellFiles(self.folder / SUBFOLDER, self.files, cells, copies, self.rescaling)

    def probes_for_new(self, prober: Prober, rows: int, draw: Callable[[Array], Array]) -> int:
        k, fitted = self.spec.n_neighbors, self.state.meta["probes"]
        return prober.probes_for_new(rows, draw, k, self.spec.recall, fitted)

    def reader(
        self, files: Sequence[ReferenceFile], device: Device, threads: int = 1
    ) -> Callable[[], IndexRows]:
        width = len(self.schema.features)
        read = partial(read_files, self.folder / SUBFOLDER, files, width, device, threads)
        return partial(_rescaled, self.rescaling, read)

    def in_terms_of(self, rival: Model) -> Model:
        """Each standardises by its own night's data, which alone would move its distances."""
        assert isinstance(rival, KNNModel)
        order, ours, theirs = self.columns_in(rival), self.scaling.arrays, rival.scaling.arrays
        if order is None or not (ours and theirs):
            return self
        shift = np.zeros(len(order))
        stored = dict(ours)
        if "cells" in self.state.arrays:  # Scores come from an exact search, in any units.
            stored["cells"] = self.state.arrays["cells"]
        if self.spec.metric == "cosine":  # Only it depends on where the origin lies.
            shift = rival.origin[order] - ours["offset"]
            if self.schema.sparse:
                stored["center"], shift = shift / theirs["scale"][order], np.zeros(len(order))
        rescaling = Scaling(shift / ours["scale"], theirs["scale"][order] / ours["scale"])
        return replace(self, state=replace(self.state, arrays=stored), rescaling=rescaling)

    @property
    def origin(self) -> Floats:
        """What a standardising model takes as zero, in the data's own units."""
        zero = np.zeros(len(self.schema.features))
        return self.scaling.undo(zero if self.center is None else self.center)

    def apply(self, batch: Batch, device: Device) -> pa.Table:
        metric = self.spec.metric

        def stream(queries: Array, k: int) -> Neighbors:
            shards = (prepare(self.reader([file], device), metric, device) for file in self.files)
            return search(queries, shards, k, metric, device, self.center)

        stored = self.cell_files
        find = partial(self._search_cells, stored, device) if stored else stream
        return neighbor_table(self.spec, self.scaling, find, False, device, batch)

    def _search_cells(self, stored: CellFiles, device: Device, queries: Array, k: int) -> Neighbors:
        def stream(some: Array, k: int, probes: int) -> Neighbors:
            parts = (stored.loader(files, device)() for files in stored.grouped(2 * FILE_BYTES))
            return search_cells(parts, None, some, k, probes, stored.cells, device)

        def draw(rows: Array) -> Array:
            return arrays.to_host(queries[arrays.array_module(queries).asarray(rows)])

        prober = Prober(stored.cells, stream)
        return prober.search(self.probes_for_new(prober, queries.shape[0], draw), queries, k)


def _rescaled(scaling: Scaling, read: Callable[[], IndexRows]) -> IndexRows:
    rows = read()
    return IndexRows(scaling.apply(rows.features), rows.positions)


def prepare(read: Callable[[], IndexRows], metric: Metric, device: Device) -> Reference:
    rows = read()
    return Reference(rows.features, rows.positions, metric, device)


def neighbor_table(
    spec: KNNSpec, scaling: Scaling, find: Search, own_rows: bool, device: Device, batch: Batch
) -> pa.Table:
    rows, k = rows_of(batch, View(scaling=scaling), device), spec.n_neighbors
    wanted = k + (own_rows and not spec.include_self)
    indices, distances = np.empty((0, k), np.int64), np.empty((0, k))
    if len(rows):
        indices, distances = find(rows.features, wanted)
        if own_rows:
            indices, distances = self_first(indices, distances, rows.positions())
            indices, distances = indices[:, -k:], distances[:, -k:]
    offsets = pa.array(np.arange(len(rows) + 1) * k, pa.int32())
    columns = {"neighbors": indices, "distances": distances.astype(rows.features.dtype)}
    return rows.table(
        {name: pa.ListArray.from_arrays(offsets, lists.ravel()) for name, lists in columns.items()}
    )


def self_first(
    indices: NDArray[np.int64], distances: NDArray[np.float64], positions: NDArray[np.int64]
) -> Neighbors:
    """Each row itself, then the nearest others."""
    if (indices[:, 0] == positions).all() and not distances[:, 0].any():
        return indices, distances
    own = indices == positions[:, None]
    # Earlier duplicates can crowd a row out of its own list. Then the farthest makes room.
    own[:, -1] |= ~own.any(axis=1)
    shape = len(indices), indices.shape[1] - 1
    return (
        np.column_stack([positions, indices[~own].reshape(shape)]),
        np.column_stack([np.zeros(len(indices)), distances[~own].reshape(shape)]),
    )
