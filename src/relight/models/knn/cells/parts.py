"""A model's files as parts that are sorted by cell, and the search of those."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any, Protocol

import numpy as np

from relight.compute.scaling import Scaling
from relight.compute.shards import contiguous_runs
from relight.core import arrays
from relight.core.arrays import Array
from relight.core.plan import Device
from relight.models.knn.cells.centers import Cells
from relight.models.knn.files import ReferenceFile, read_files
from relight.models.knn.kernels.points import Neighbors, scattered_order
from relight.store.folder import Folder

_CROWDED = 4
"""A cell with so many times the mean of rows may be full of copies."""


class Part(Protocol):
    @property
    def nbytes(self) -> int: ...

    def improve(self, queries: Array, wanted: Array, indices: Array, distances: Array) -> None:
        """Puts its rows in the lists of the queries that want their cells."""


_Sorted = tuple[Array, Array, dict[int, Array]]
"""A part's rows, their tags, and each cell's rows."""


class _KeptOnHost:
    def __init__(self, read: Callable[[], _Sorted]) -> None:
        self._read = read
        self._kept: _Sorted | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _KeptOnHost, (self._read,)  # When Dask spills it, nothing big is written.

    def __call__(self) -> _Sorted:
        if self._kept:
            return arrays.to_device(self._kept[0], "gpu"), *self._kept[1:]
        x, tags, members = self._read()
        self._kept = arrays.to_pinned(x), tags, members
        return x, tags, members


@dataclass(frozen=True, eq=False)
class CellFiles:
    folder: Folder
    files: Sequence[ReferenceFile]
    cells: Cells
    copies: int
    """The longest list that a search asks for. Later copies of a row are in none."""
    rescaling: Scaling

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    def is_same(self, other: "CellFiles") -> bool:
        ours, theirs = ((str(x.folder), x.files, x.copies, x.rescaling) for x in (self, other))
        origins = np.asarray(self.cells.origin), np.asarray(other.cells.origin)
        return (
            ours == theirs and self.cells.metric == other.cells.metric and np.array_equal(*origins)
        )

    def grouped(self, part_bytes: int) -> list[list[ReferenceFile]]:
        """A band holds whole cells, so a part does too if there is room for a band."""
        parts, band_of = [], attrgetter("band")
        for _, band in groupby(sorted(self.files, key=band_of), band_of):
            files = list(band)
            sizes = [file.size for file in files]
            parts += contiguous_runs(files, sizes, -(-sum(sizes) // part_bytes))
        return [part for part in parts if part]

    def loader(
        self,
        files: Sequence[ReferenceFile],
        device: Device,
        threads: int = 1,
        *,
        on_host: bool = False,
    ) -> Callable[[], Part]:
        """With `on_host`, a part that its GPU cannot keep is read from its files only once."""
        read = partial(self._read, files, device, threads)
        return partial(self._prepare, _KeptOnHost(read) if on_host else read, device)

    def _read(self, files: Sequence[ReferenceFile], device: Device, threads: int) -> _Sorted:
        cells = self.cells
        rows = read_files(self.folder, files, cells.centers.shape[1], device, threads)
        assert rows.cells is not None
        x = arrays.as_floats(self.rescaling.apply(rows.features), device)
        order = scattered_order(len(rows.cells), np)
        order = order[np.argsort(rows.cells[order], kind="stable")]
        numbers, starts = np.unique(rows.cells[order], return_index=True)
        members, crowded = {}, _CROWDED * self.rows / len(cells) if len(cells) > _CROWDED else 0
        for cell, (start, stop) in zip(numbers, pairwise([*starts, len(order)]), strict=True):
            own = order[start:stop]
            if len(own) > max(crowded, self.copies):
                own = own[~_spare_copies(x, own, rows.positions[own], self.copies)]
            members[int(cell)] = own
        return x, rows.positions * len(cells) + rows.cells, members

    def _prepare(self, read: Callable[[], _Sorted], device: Device) -> Part:
        (x, tags, members), cells = read(), self.cells
        if device == "gpu":
            from relight.models.knn.kernels.gpu_cells import GpuCells

            return GpuCells(x, tags, members, cells.metric, cells.origin)
        from relight.models.knn.kernels.cpu_cells import CpuCells, SparseCells

        kind = SparseCells if SparseCells.suits(x, cells.metric, cells.origin) else CpuCells
        return kind(x, tags, members, cells.metric, cells.origin)


def _spare_copies(x: Array, rows: Array, positions: Array, copies: int) -> Array:
    """Which of some rows equal so many earlier ones. Every pair of those would be a tie."""
    xp, device, width = arrays.array_module(x), arrays.device_of(x), x.shape[1]
    spans = partial(arrays.scratch_spans, item_bytes=16 * width, device=device)

    def take(chosen: Array) -> Array:
        return arrays.dense(x[xp.asarray(chosen)])

    mix = xp.asarray(np.random.default_rng(0).random(width))
    sums = [arrays.to_host((take(rows[some]) * mix).sum(axis=1)) for some in spans(len(rows))]
    keys = np.concatenate(sums)
    order = np.lexsort((positions, keys))
    same = np.append(False, np.diff(keys[order]) == 0)
    alike, rows = np.flatnonzero(same), rows[order]
    for some in (alike[span] for span in spans(len(alike))):
        same[some] = arrays.to_host((take(rows[some]) == take(rows[some - 1])).all(axis=1))
    places, spare = np.arange(len(rows)), np.empty(len(rows), bool)
    spare[order] = places - np.maximum.accumulate(np.where(same, 0, places)) >= copies
    return spare


def search_cells(
    parts: Iterable[Part],
    earlier: Neighbors | None,
    queries: Array,
    k: int,
    probes: int,
    cells: Cells,
    device: Device,
) -> Neighbors:
    """As `kernels.search.search`, within each query's nearest cells, and on top of `earlier`.

    It gives tags, `position * len(cells) + cell`, which sort as the positions do.
    """
    queries, xp = arrays.as_floats(queries, device), arrays.module_for(device)
    shape = queries.shape[0], k
    wanted = cells.nearest(queries, probes)
    if earlier is None:
        tags, distances = xp.full(shape, -1, np.int64), xp.full(shape, np.inf)
    else:
        tags, distances = (xp.array(each) for each in earlier)
    for part in parts:
        part.improve(queries, wanted, tags, distances)
        del part  # before the next one is read
    return arrays.to_host(tags), arrays.to_host(distances)
