"""Drives an engine as the flows do, on arrays cut into any blocks."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from relight.core import arrays
from relight.data.base import Batch, Block, Dataset, Feature, Schema, Target
from relight.data.readers.scanning import in_this_process
from relight.models.base import CheckpointPace, FitRequest
from relight.models.stored import engine_for, load_model, save_model
from relight.store.bundle import load_bundle, save_bundle
from relight.store.folder import Folder


def split_of(rows):
    return np.arange(rows) * 0.6180339887498949 % 1


class ArrayBlock(Block):
    def __init__(self, batch):
        self.start, self.stop = batch.start, batch.start + batch.features.shape[0]
        self.batch = batch

    def read(self, device="cpu", *, split=False):
        x = self.batch.features
        x = x if arrays.is_sparse(x) else arrays.to_device(x, device)
        return replace(self.batch, features=x, split=self.batch.split if split else None)


class ArrayDataset(Dataset):
    """`cuts` forces block boundaries; one given twice makes an empty block."""

    def __init__(self, x, *, target=None, classes=None, usable=None, cuts=None, neighbors=None):
        self.neighbors = neighbors
        self.x, self.target, self.usable, self.cuts = x, target, usable, cuts
        self.rows, self.notices = x.shape[0], []
        self.row_bytes = arrays.nbytes(x) / self.rows
        self.schema = Schema(
            features=[Feature(name=f"x{i}") for i in range(x.shape[1])],
            target=None if target is None else Target(name="y", classes=classes),
            dtype=x.dtype.name,
            sparse=arrays.is_sparse(x),
        )

    def block(self, start, stop):
        def cut(values):
            return None if values is None else values[start:stop]

        target = None if self.target is None else cut(self.target).astype(float)
        split = cut(split_of(self.rows))
        batch = Batch(start, cut(self.x), target, None, cut(self.usable), split)
        return ArrayBlock(replace(batch, neighbors=cut(self.neighbors)))

    def blocks(self, max_rows):
        if self.cuts is None:
            return super().blocks(max_rows)
        return [self.block(*bounds) for bounds in pairwise([0, *self.cuts, self.rows])]


def graph_dataset(x, k=15, *, among=None, own=True, queries=None, **options):
    """The exact graph of `x`, or of new `queries`. Only the rows `among` are neighbours."""
    positions = np.arange(len(x)) if among is None else np.flatnonzero(among)
    queries, own = (x, own) if queries is None else (queries, False)
    found, distances = exact_neighbors(queries, x[positions], k + own)
    found = positions[found]
    if own:
        itself = found == np.arange(len(x))[:, None]
        itself[:, -1] |= ~itself.any(axis=1)
        found, distances = (each[~itself].reshape(-1, k) for each in (found, distances))
    return ArrayDataset(distances.astype(x.dtype), neighbors=found, **options)


def file_dataset(path, model, **data):
    from relight.job.as_work import open_source
    from relight.job.spec import Job

    job = Job(data={"kind": "files", "path": str(path), **data}, model=model)
    return open_source(job).scan(in_this_process)


@dataclass
class Fitted:
    engine: object
    model: object
    dataset: object
    test_fraction: float
    steps: list = field(default_factory=list)

    @property
    def checkpoints(self):
        return [step.checkpoint for step in self.steps if step.checkpoint]

    def metrics(self):
        return self.engine.evaluate(self.model, self.dataset, self.test_fraction)

    def predictions(self, chunk_rows=None):
        return predict(self.engine, self.model, self.dataset, True, chunk_rows)


def fit(
    compute, spec, dataset, folder, *, test_fraction=0.0, resume=None, every=None, resident=None
):
    """The model, and the checkpoint to resume from, go through their stored forms."""
    folder = Folder(folder)
    if resume is not None:
        save_bundle(folder / "checkpoint", resume)
        resume = load_bundle(folder / "checkpoint")
    engine, steps = engine_for(compute, spec, resident), []
    pace = CheckpointPace(every, 3600)
    fitting = engine.fit(FitRequest(spec, dataset, test_fraction, resume, pace, folder / "model"))
    while True:
        try:
            steps.append(next(fitting))
        except StopIteration as end:
            save_model(folder / "model", spec, dataset.schema, end.value)
            return Fitted(engine, load_model(folder / "model"), dataset, test_fraction, steps)


def _apply(apply, block, device):
    return apply(block.read(device))


def run_chunk(compute, predictor, block, number=0):
    if not predictor.on_worker:
        return predictor.apply(block.read())
    worker = compute.workers[number % len(compute.workers)]
    task = (_apply, predictor.apply, block, compute.plan.device)
    return compute.client.submit(*task, workers=[worker], pure=False).result()


def predict(engine, model, dataset, own_rows=False, chunk_rows=None):
    predictor = engine.predictor(model, dataset, own_rows=own_rows)
    spans = arrays.spans(dataset.rows, chunk_rows or predictor.chunk_rows)
    return pa.concat_tables(
        run_chunk(engine.compute, predictor, dataset.block(span.start, span.stop), number)
        for number, span in enumerate(spans)
    )


def clustered(rows, columns, *, centers=4, dtype="float32", shift=0, seed=0):
    """Well separated clusters, and each row's."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(centers, size=rows)
    x = rng.normal(0, 10, (centers, columns))[labels] + rng.normal(size=(rows, columns))
    return (x + shift).astype(dtype), labels


def exact_neighbors(queries, x, k, metric="euclidean"):
    """By (distance, position), in float64."""
    from scipy.spatial.distance import cdist

    distances = np.nan_to_num(cdist(arrays.dense(queries), arrays.dense(x), metric), nan=1.0)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return indices, np.take_along_axis(distances, indices, axis=1)


def lists(table, name):
    return np.array(table[name].to_pylist())


def matrix(table):
    return np.column_stack([column.to_numpy() for column in table.columns])


def assert_identical(first, second):
    assert first.state.meta == second.state.meta
    assert first.state.arrays.keys() == second.state.arrays.keys()
    for name, array in first.state.arrays.items():
        assert np.array_equal(array, second.state.arrays[name]), name
