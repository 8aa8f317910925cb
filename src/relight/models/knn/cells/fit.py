"""Divide the rows into cells, store them by cell, and find the effort that the recall takes."""

import math
import operator
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight.compute import budget
from relight.compute.rows import Rows, View
from relight.compute.scaling import Scaling
from relight.compute.shards import Shards, send, submit
from relight.core import arrays
from relight.core.arrays import Array
from relight.models.base import Fit, FitRequest, Step
from relight.models.blockwise import BlockwiseEngine, CheckpointClock, require_rows
from relight.models.knn.cells.centers import Cells, fit_cells
from relight.models.knn.cells.effort import Integers, Prober, Sample, sample_rows
from relight.models.knn.cells.index import CellIndex, part_bytes
from relight.models.knn.cells.parts import CellFiles
from relight.models.knn.declaration import FILE_NAMES, SUBFOLDER, KNNSpec
from relight.models.knn.files import ReferenceFile, intact, stack, write_files
from relight.models.resumable_pass import ResumablePass
from relight.store.bundle import Bundle
from relight.store.folder import Folder
from relight.store.own_files import matching_files

_TRAINING_ROWS, _FEWEST_TRAINING_ROWS = 48, 16
"""For each cell."""
_SMALLEST_CELL = {"cpu": 64, "gpu": 4096}
_CELLS_BY_ROOT = {"cpu": 2.0, "gpu": 0.8}
"""Times the root of the rows. Small cells leave fewer pairs, but large ones keep a GPU busy."""
_MOST_CENTER_VALUES = 2**21
_MOST_BANDS = 32
_SAMPLES = 3
"""One chooses the effort and one checks it. The last checks a second choice."""


class CellFit:
    def __init__(
        self,
        engine: BlockwiseEngine,
        request: FitRequest,
        index_of: Callable[[CellFiles], CellIndex],
    ) -> None:
        assert isinstance(request.spec, KNNSpec)
        self.engine, self.compute, self.index_of = engine, engine.compute, index_of
        self.spec, self.dataset, self.resume = request.spec, request.dataset, request.resume
        self.folder, self.clock = request.folder / SUBFOLDER, CheckpointClock(request.pace)
        self.step = self.steps = self.resume.meta["step"] if self.resume else 0

    def run(self) -> Fit:
        spec, dataset, resume = self.spec, self.dataset, self.resume
        yield Step(self.step, self.step + 2 + _SAMPLES)
        kept = dict(resume.arrays) if resume else self._units()
        view = View(scaling=Scaling.stored_in(Bundle({}, kept)))
        count, trained = self._sizes()
        trained = resume.meta["trained"] if resume else trained
        training, samples = self._draw(view, trained)
        if not resume:
            kept |= self._train(training, count, kept.get("center"))
        del training
        cells = Cells(kept["cells"], spec.metric, kept.get("center"))
        files = yield from self._write(view, cells, Bundle({"trained": trained}, kept))
        BlockwiseEngine.close(self.engine)  # The index needs the room of the scaled rows.

        found, needed = sum(file.rows for file in files), spec.n_neighbors + (not spec.include_self)
        require_rows(found, needed, f"model.n_neighbors = {spec.n_neighbors}")
        # What an earlier attempt wrote after its last checkpoint.
        stale = set(matching_files(self.folder, "", FILE_NAMES)) - {file.name for file in files}
        self.folder.discard(*stale)
        index = self.index_of(CellFiles(self.folder, files, cells, spec.n_neighbors + 1, Scaling()))
        probes, recall = yield from self._measure(index.from_driver, samples, needed - 1)
        self.compute.notify(
            f"Each row searches its nearest {probes:,} of {len(cells):,} cells."
            if probes < len(cells)
            else f"The search is exact, since a recall of {spec.recall} would save little here."
        )
        meta = {"positions": dataset.rows, "probes": probes, "recall": recall}
        del kept["bands"]
        return Bundle(meta | {"files": [file._asdict() for file in files]}, kept)

    def _units(self) -> dict[str, Any]:
        if not self.spec.standardize:
            return {}
        stats, schema = partial(self.engine.stats, self.dataset, keep=False), self.dataset.schema
        scaling = Scaling.standardizing(stats(View()), schema)
        if self.spec.metric == "cosine" and schema.sparse:
            return scaling.arrays | {"center": stats(View(scaling=scaling)).mean}
        return scaling.arrays

    def _affordable_rows(self) -> int:
        return budget.chunk_rows(self.compute, 2 * self.dataset.row_bytes, 1)

    def _sizes(self) -> tuple[int, int]:
        """How many cells to make, and from how many rows."""
        rows, device = self.dataset.rows, self.engine.device
        count = min(
            int(_CELLS_BY_ROOT[device] * math.sqrt(rows)),
            rows // max(_SMALLEST_CELL[device], 2 * self.spec.n_neighbors),
            min(_MOST_CENTER_VALUES, budget.block_bytes(self.compute) // 8)
            // len(self.dataset.schema.features),
        )
        return count, min(_TRAINING_ROWS * count, rows // 2, self._affordable_rows())

    def _draw(self, view: View, trained: int) -> tuple[Array, list[Sample]]:
        """Rows for the centres, and samples of others, which meet the cells as new queries do."""
        rows, random = self.dataset.rows, np.random.default_rng(0)
        training = random.choice(rows, trained, replace=False)
        most = _SAMPLES * min(sample_rows(self.spec.recall), self._affordable_rows())
        others = random.choice(rows, min(rows, 2 * most), replace=False)
        others = others[~np.isin(others, training)][:most]
        wanted = others if self.resume else np.concatenate([training, others])
        x, positions = rows_at(self.engine.shards(self.dataset, view), wanted)
        first = int(np.isin(positions, training).sum())
        shares = np.array_split(np.arange(first, len(positions)), _SAMPLES)
        return x[:first], [Sample(x[share], positions[share]) for share in shares]

    def _train(self, sample: Array, count: int, origin: Array | None) -> dict[str, Any]:
        """The centres, and each cell's band: the cells that share files, and load together."""
        compute, worker = self.compute, self.compute.workers[0]
        count = min(count, sample.shape[0] // _FEWEST_TRAINING_ROWS)
        train = partial(fit_cells, count, self.spec.metric, origin, self.engine.device)
        sent = send(compute, worker, sample)
        cells, sizes = submit(compute, worker, "cells", train, sent).result()
        size = self.dataset.rows * (self.dataset.row_bytes + budget.ROW_OVERHEAD)
        bands = min(_MOST_BANDS, math.ceil(1.15 * size / part_bytes(compute)))
        return {"cells": cells.centers, "bands": (sizes.cumsum() - sizes) * bands // sizes.sum()}

    def _write(
        self, view: View, cells: Cells, kept: Bundle
    ) -> Generator[Step, None, list[ReferenceFile]]:
        blocks = self._intact_blocks()
        done = [(files[0].start, files[-1].stop) for files in blocks]
        work = cells.centers.size
        sweep = ResumablePass(self.engine, self.dataset, view, done, keep=False, row_work=work)
        self.steps = self.step + 1 + sweep.count + _SAMPLES

        def advance() -> Step:
            self.step += 1
            if not self.clock.due(self.step):
                return Step(self.step, self.steps)
            written = [[file._asdict() for file in files] for files in blocks]
            meta = kept.meta | {"step": self.step, "blocks": written}
            return Step(self.step, self.steps, checkpoint=Bundle(meta, dict(kept.arrays)))

        yield advance()
        write = partial(
            _write_block, self.folder, self.compute.threads, cells, kept.arrays["bands"]
        )
        for results in sweep.rounds(write, operator.add):
            blocks += [files for some in self.compute.client.gather(results) for files in some]
            yield advance()
        return sorted(file for files in blocks for file in files if file.rows)

    def _intact_blocks(self) -> list[list[ReferenceFile]]:
        entries = self.resume.meta["blocks"] if self.resume else []
        blocks = [[ReferenceFile(**file) for file in files] for files in entries]
        there = {file.name for file in intact(self.folder, [f for files in blocks for f in files])}
        return [files for files in blocks if there >= {file.name for file in files}]

    def _measure(
        self, prober: Prober, samples: list[Sample], k: int
    ) -> Generator[Step, None, tuple[int, float]]:
        """The probes, and their recall on a sample that had no part in choosing them."""
        every, probes, needs = len(prober.cells), 0, []
        for sample in samples if k and every > 1 and samples[-1].features.shape[0] else ():
            truth = prober.truth(sample, k)
            if probes and (recall := prober.recall(sample, truth, probes)) >= self.spec.recall:
                break
            needs.append(prober.needs(sample, truth))
            probes = max(probes + 1, prober.probes_for(np.concatenate(needs), self.spec.recall))
            if probes == every:
                recall = 1.0
                break
            self.step += 1
            yield Step(self.step, self.steps)
        else:
            probes, recall = every, 1.0
        yield Step(self.steps, self.steps)
        return probes, recall


def rows_at(shards: Shards[Rows], positions: Integers) -> tuple[Array, Integers]:
    """The usable rows among those at some positions, on the host and in that order."""
    rising = np.sort(positions)
    pieces = shards.fold(_picked, operator.add, rising)
    found = np.concatenate([piece[1] for piece in pieces])
    order = np.argsort(np.argsort(positions)[np.searchsorted(rising, found)])
    return stack([piece[0] for piece in pieces], "cpu")[order], found[order]


def _picked(rows: Rows, wanted: Integers) -> list[tuple[Array, Integers]]:
    positions, x = rows.positions(), _for_indexing(rows.features)
    own = wanted[slice(*np.searchsorted(wanted, (rows.start, rows.stop)))]
    chosen = np.flatnonzero(np.isin(positions, own))
    return [(arrays.to_host(x[arrays.array_module(x).asarray(chosen)]), positions[chosen])]


def _for_indexing(x: Array) -> Array:
    return arrays.to_host(x) if arrays.is_sparse(x) else x


def _write_block(
    folder: Folder, threads: int, cells: Cells, bands: NDArray[np.int64], rows: Rows
) -> list[list[ReferenceFile]]:
    """Each band's files cover the block's positions."""
    homes, offsets = cells.homes(rows.features), rows.positions() - rows.start
    x, row_bands = _for_indexing(rows.features), bands[homes]
    present = np.unique(row_bands).tolist() or [0]

    def write(band: int) -> list[ReferenceFile]:
        chosen, kept = np.flatnonzero(row_bands == band), np.zeros(rows.stop - rows.start, bool)
        kept[offsets[chosen]] = True
        own = x if len(present) == 1 else x[arrays.array_module(x).asarray(chosen)]
        share = -(-threads // len(present))
        return write_files(folder, share, Rows(rows.start, own, kept, None), band, homes[chosen])

    with ThreadPoolExecutor(threads) as pool:
        return [[file for files in pool.map(write, present) for file in files]]
