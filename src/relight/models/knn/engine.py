"""Nearest neighbours, block by block."""

import math
import operator
from functools import partial

import numpy as np

from relight.compute import budget
from relight.compute.rows import Rows, View
from relight.compute.scaling import Scaling
from relight.compute.shards import contiguous_runs
from relight.core import arrays
from relight.core.arrays import Array
from relight.core.result import Metrics
from relight.data.base import Dataset
from relight.models.base import Fit, FitRequest, Model, Predictor, Step
from relight.models.blockwise import MOST_COPIES, BlockwiseEngine, CheckpointClock, require_rows
from relight.models.knn.cells.fit import CellFit, rows_at
from relight.models.knn.cells.index import CellIndex
from relight.models.knn.cells.parts import CellFiles
from relight.models.knn.declaration import FILE_NAMES, SUBFOLDER, KNNSpec
from relight.models.knn.files import ReferenceFile, intact, stack, write_files
from relight.models.knn.index import Index
from relight.models.knn.model import KNNModel, Search, neighbor_table
from relight.models.resumable_pass import ResumablePass
from relight.store.bundle import Bundle
from relight.store.own_files import matching_files

# The sample that `mean_distance` is measured on: so many rows from each of so many places.
_SAMPLE_ROWS, _SAMPLE_PLACES = 32, 8
_FEWEST_CHUNKS, _SMALLEST_CHUNK = 10, 1024
# A part that is ready to search, against its files.
_PREPARED_SIZE = 1.6


class KNNEngine(BlockwiseEngine):
    _index: tuple[KNNModel, bool, Index] | None = None
    _cell_index: CellIndex | None = None

    def fit(self, request: FitRequest) -> Fit:
        spec, dataset, folder = request.spec, request.dataset, request.folder / SUBFOLDER
        assert isinstance(spec, KNNSpec)
        if spec.recall < 1:
            return (yield from CellFit(self, request, self.cell_index).run())
        step, files, scaling = 0, [], Scaling()
        if request.resume:
            step, scaling = request.resume.meta["step"], Scaling.stored_in(request.resume)
            files = intact(folder, [ReferenceFile(**file) for file in request.resume.meta["files"]])
        elif spec.standardize:
            scaling = Scaling.standardizing(self.stats(dataset, View(), keep=False), dataset.schema)
        done = [(file.start, file.stop) for file in files]
        sweep = ResumablePass(self, dataset, View(scaling=scaling), done, keep=False)
        steps, clock = step + sweep.count, CheckpointClock(request.pace)
        yield Step(step, steps)
        write = partial(write_files, folder, self.compute.threads)
        for results in sweep.rounds(write, operator.add):
            files += [file for written in self.compute.client.gather(results) for file in written]
            step, checkpoint = step + 1, None
            if clock.due(step):
                meta = {"step": step, "files": [file._asdict() for file in files]}
                checkpoint = Bundle(meta, scaling.arrays)
            yield Step(step, steps, checkpoint=checkpoint)
        files = sorted(file for file in files if file.rows)
        found, needed = sum(file.rows for file in files), spec.n_neighbors + (not spec.include_self)
        require_rows(found, needed, f"model.n_neighbors = {spec.n_neighbors}")
        # What an earlier attempt wrote after its last checkpoint.
        folder.discard(*set(matching_files(folder, "", FILE_NAMES)) - {file.name for file in files})
        meta = {"positions": dataset.rows, "files": [file._asdict() for file in files]}
        stored = scaling.arrays
        if spec.standardize and spec.metric == "cosine" and dataset.schema.sparse:
            stored["center"] = self.stats(dataset, View(scaling=scaling), keep=False).mean
        return Bundle(meta, stored)

    def evaluate(self, model: Model, dataset: Dataset, test_fraction: float) -> Metrics:
        assert isinstance(model, KNNModel)
        queries = self._sample(dataset, View.scored(test_fraction, model.scaling))
        if not queries.shape[0]:
            return {}
        k = min(model.spec.n_neighbors, model.n_rows - 1)
        if stored := model.cell_files:
            find: Search = partial(self.cell_index(stored).from_driver.search, len(stored.cells))
        else:
            find = self.cluster_search(model)
        _, distances = find(model.rescaling.apply(queries), k + 1)
        # One exact match is taken for the row itself, so that a model gains nothing by holding it.
        held = distances[:, :1] <= (1e-12 if model.spec.metric == "cosine" else 0)
        others = np.where(held, distances[:, 1:], distances[:, :-1]) if k else distances
        measured = {"recall": model.state.meta["recall"]} if stored else {}
        return {"mean_distance": float(others.mean()), **measured}

    def predictor(self, model: Model, dataset: Dataset, *, own_rows: bool) -> Predictor:
        assert isinstance(model, KNNModel)
        if stored := model.cell_files:
            return self._cell_predictor(model, self.cell_index(stored), dataset, own_rows)
        on_worker = self.searches_alone(model)
        work = model.n_rows * len(model.schema.features)
        if on_worker:
            find = self._index_of(model, whole=True).local_search()
        else:
            find, work = self.cluster_search(model), max(1, work // len(self.compute.workers))
        row_bytes = dataset.row_bytes + 64 * model.spec.n_neighbors
        rows = min(
            budget.chunk_rows(self.compute, row_bytes, work),
            max(_SMALLEST_CHUNK, -(-dataset.rows // _FEWEST_CHUNKS)),
        )
        device = self.device if on_worker else "cpu"
        apply = partial(neighbor_table, model.spec, model.scaling, find, own_rows, device)
        return Predictor(apply, on_worker, rows)

    def searches_alone(self, model: KNNModel) -> bool:
        """Whether each worker takes whole chunks, so that no query passes through the driver."""
        size = _PREPARED_SIZE * sum(file.size for file in model.files)
        return len(self.compute.workers) == 1 or size <= budget.resident_bytes(self.compute)

    def cluster_search(self, model: KNNModel) -> Search:
        return self._index_of(model, whole=False).search

    def close(self) -> None:
        super().close()
        self._index = self._cell_index = None

    def _cell_predictor(
        self, model: KNNModel, index: CellIndex, dataset: Dataset, own_rows: bool
    ) -> Predictor:
        def draw(positions: Array) -> Array:
            blocks = dataset.blocks(budget.block_rows(self.compute, dataset))
            runs = contiguous_runs(blocks, [1] * len(blocks), len(self.compute.workers))
            return rows_at(self.place(runs, View(scaling=model.scaling)), positions)[0]

        probes = model.state.meta["probes"]
        if not own_rows:
            probes = model.probes_for_new(index.from_driver, dataset.rows, draw)
        prober, device = (
            (index.on_worker, self.device) if index.whole else (index.from_driver, "cpu")
        )
        find = partial(prober.search, probes)
        apply = partial(neighbor_table, model.spec, model.scaling, find, own_rows, device)
        row_bytes = dataset.row_bytes + 64 * model.spec.n_neighbors
        rows = index.chunk_rows(dataset.rows, row_bytes, probes)
        return Predictor(apply, index.whole, rows, reads_ahead=index.reads_ahead)

    def cell_index(self, stored: CellFiles) -> CellIndex:
        """The index that the fit has measured serves its model too."""
        if not (self._cell_index and self._cell_index.stored.is_same(stored)):
            self._index = self._cell_index = None
            self._cell_index = index = CellIndex(self.compute, stored)
            if index.size + stored.size > index.room:
                self.resident.release()  # The index needs the room.
        return self._cell_index

    def _index_of(self, model: KNNModel, *, whole: bool) -> Index:
        whole = whole and len(self.compute.workers) > 1
        if not (self._index and self._index[0] is model and self._index[1] == whole):
            self._cell_index = None
            self._index, size = None, _PREPARED_SIZE * sum(file.size for file in model.files)
            if size * MOST_COPIES > (MOST_COPIES - 1) * budget.resident_bytes(self.compute):
                self.resident.release()  # The index needs the room.
            self._index = model, whole, Index(self.compute, model, whole=whole)
        return self._index[2]

    def _sample(self, dataset: Dataset, view: View) -> Array:
        """Rows from evenly spaced places: the same ones on any plan."""
        stride = -(-dataset.rows // _SAMPLE_PLACES)
        affordable = max(1, int(16 * budget.MIB / dataset.row_bytes))
        length = min(stride, affordable, math.ceil(_SAMPLE_ROWS / view.below))
        starts = range(0, dataset.rows, stride)
        read = self.resident.reading(dataset).block
        blocks = [read(start, min(start + length, dataset.rows)) for start in starts]
        runs = contiguous_runs(blocks, [1] * len(blocks), len(self.compute.workers))
        return stack(self.place(runs, view).fold(_on_host, operator.add), "cpu")


def _on_host(rows: Rows) -> list[Array]:
    return [arrays.to_host(rows.features)]
