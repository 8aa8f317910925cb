"""Whole fits of the cases in cases.py, by Relight's blockwise engine and by `cuml.dask`.

Both start from the same rows, already on the worker's device, and end with the answer on the host.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from distributed import get_worker

from relight.compute.cuml_input import as_dask_array
from relight.compute.rows import View, read_rows
from relight.compute.shards import Shards, finished, submit
from relight.core import arrays
from relight.data.base import Batch, Block, Dataset, Feature, Schema
from relight.models.base import CheckpointPace, FitRequest
from relight.models.kmeans.declaration import KMeansSpec
from relight.models.kmeans.kernels import plain
from relight.models.knn.declaration import KNNSpec
from relight.models.pca.declaration import PCASpec
from relight.models.stored import engine_for, save_model
from relight.store.checkpoints import Checkpoint, Checkpoints

ITERATIONS = 20
LARGEST_PART = 1_500_000_000
"""Values in one part of cuML's input, so that 32 bits can count them."""


@dataclass
class HeldBlock(Block):
    key: str
    index: int
    start: int
    stop: int

    def read(self, device="cpu", *, split=False):
        return Batch(self.start, get_worker().data[self.key][self.index][self.start : self.stop])


class Held(Dataset):
    """One of the matrices in a task's result."""

    def __init__(self, future, index, rows, width):
        self.key, self.index, self.rows, self.row_bytes = future.key, index, rows, 4 * width
        self.schema = Schema(features=[Feature(name=f"x{i}") for i in range(width)])

    def block(self, start, stop):
        return HeldBlock(self.key, self.index, start, stop)


class Fit:
    """Setting one up makes the data, in the layout that each side wants."""

    def __init__(self, case, compute, folder):
        self.case, self.compute, self.folder = case, compute, folder
        self.device = compute.plan.device
        self.inputs = finished(self.on_worker(case.inputs, self.device))

    def on_worker(self, function, *arguments):
        return submit(self.compute, self.compute.workers[0], "benchmark", function, *arguments)

    def held(self, index, rows, order):
        """As a data set for Relight, and as a Dask array for cuML."""
        dataset, width = Held(self.inputs, index, rows, self.case.d), self.case.d
        blocks = dataset.blocks(LARGEST_PART // width)
        loaders = [partial(read_rows, block, View(), self.device) for block in blocks]
        shards = Shards(self.compute, [loaders], 0)
        return dataset, as_dask_array(shards, partial(_in_order, order), width, "float32")

    def fitted(self, spec):
        """The engine and its stored model, made as a job's fit stage makes them."""
        engine, folder = engine_for(self.compute, spec), self.folder / "model"
        checkpoints = Checkpoints(self.folder / "checkpoints", self.case.name)
        steps = engine.fit(FitRequest(spec, self.rows, 0, None, CheckpointPace(None, 30), folder))
        while True:
            try:
                step = next(steps)
            except StopIteration as end:
                return engine, save_model(folder, spec, self.rows.schema, end.value)
            if step.checkpoint:
                checkpoints.save(Checkpoint(step.number, step.checkpoint))

    def errors(self, answers):
        return self.on_worker(partial(_errors, self.case, answers), self.inputs).result()

    def check(self, answers):
        """A line about the answers, and whether Relight's is good enough."""
        errors = self.errors(answers)
        cells = ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
        return f"{self.case.error_name}: {cells}", errors["Relight"] <= 1e-4


class KMeansFit(Fit):
    """Each side chooses its own start. cuML cannot be kept from stopping early, so it goes first,
    and Relight does as many iterations as it did."""

    def __init__(self, case, *others):
        super().__init__(case, *others)
        self.rows, self.array = self.held(0, case.n, "C")
        self.iterations = ITERATIONS

    def cuml(self):
        from cuml.dask.cluster import KMeans

        model = KMeans(
            n_clusters=self.case.k, max_iter=ITERATIONS, tol=1e-30, n_init=1, random_state=0
        ).fit(self.array)
        self.iterations = min(ITERATIONS, max(1, int(model.n_iter_)))
        return arrays.to_host(model.cluster_centers_)

    def relight(self):
        spec = KMeansSpec(n_clusters=self.case.k, max_iter=self.iterations, tol=0)
        return self.fitted(spec)[1].centers

    def check(self, answers):
        found = self.on_worker(partial(_inertias, answers), self.inputs).result()
        cells = ", ".join(f"{name} {inertia:.6g}" for name, inertia in found.items())
        good = found["Relight"] <= 1.01 * min(found.values())
        return f"{self.iterations} iterations, float64 inertia: {cells}", good


class PCAFit(Fit):
    def __init__(self, case, *others):
        super().__init__(case, *others)
        self.rows, self.array = self.held(0, case.n, "F")

    def cuml(self):
        from cuml.dask.decomposition import PCA

        model = PCA(n_components=self.case.k, svd_solver="full").fit(self.array)
        return self.on_worker(_variances, model.internal_model).result()

    def relight(self):
        return self.fitted(PCASpec(n_components=self.case.k))[1].explained_variance


class NeighborsFit(Fit):
    """The fit and the queries. Relight's fit writes the rows to files, which cuML's does not."""

    def __init__(self, case, *others):
        super().__init__(case, *others)
        self.queries, self.query_array = self.held(0, case.queries, "F")
        self.rows, self.array = self.held(1, case.n, "F")

    def cuml(self):
        from cuml.dask.neighbors import NearestNeighbors

        model = NearestNeighbors(n_neighbors=self.case.k).fit(self.array)
        found = model.kneighbors(self.query_array)
        on_host = [x.map_blocks(arrays.to_host, meta=np.empty((0, 0), x.dtype)) for x in found]
        return self.compute.client.compute(on_host, sync=True)[1]

    def relight(self):
        engine, model = self.fitted(KNNSpec(n_neighbors=self.case.k))
        predictor = engine.predictor(model, self.queries, own_rows=False)
        blocks = self.queries.blocks(predictor.chunk_rows)
        tasks = [self.on_worker(partial(_predict, predictor.apply, block)) for block in blocks]
        tables = self.compute.client.gather(tasks)
        found = [table["neighbors"].combine_chunks().flatten().to_numpy() for table in tables]
        return np.concatenate(found).reshape(-1, self.case.k)


FITS = {"kmeans": KMeansFit, "pca": PCAFit, "neighbors": NeighborsFit}


def _in_order(order, x):
    xp = arrays.array_module(x)
    x = xp.asarray(x, order=order)
    float(x[-1, -1])  # Waits for the device, so that the copy is not part of anyone's time.
    return x


def _errors(case, answers, inputs):
    return {name: float(error) for name, error in case.errors(answers, *inputs).items()}


def _inertias(answers, inputs):
    return {
        name: float(plain.assign(inputs[0], np.array(centers, np.float64))[1].sum())
        for name, centers in answers.items()
    }


def _variances(model):
    return np.array(arrays.to_host(model.explained_variance_), np.float64)


def _predict(apply, block):
    return apply(block.read())
