"""A fifth kind of model, which scores each row by its distance from the mean of all rows."""

from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa

from relight.core.arrays import dense, to_host
from relight.core.plan import EngineTraits
from relight.models.base import Engine, Model, Predictor, Step
from relight.models.declaration import Declaration, Metric, Spec
from relight.store.bundle import Bundle


class BaselineSpec(Spec):
    """The distance from the mean."""

    kind: Literal["baseline"] = "baseline"
    rows_a_step: int = 100


class Baseline(Declaration):
    title, spec = "Distance from the mean", BaselineSpec
    model = "baseline:BaselineModel"
    engines = {EngineTraits("plain"): "baseline:BaselineEngine"}
    metrics = (Metric("spread", is_distance=True),)
    tolerance = 0.1

    def state_bytes(self, spec, shape):
        return 8 * shape.features


class BaselineModel(Model):
    def distances(self, batch):
        return np.linalg.norm(dense(to_host(batch.features)) - self.state.arrays["mean"], axis=1)

    def apply(self, batch, device):
        unusable = None if batch.usable is None else ~batch.usable
        return pa.table({"prediction": pa.array(self.distances(batch), mask=unusable)})


class BaselineEngine(Engine):
    def fit(self, request):
        dataset, size, resume = request.dataset, request.spec.rows_a_step, request.resume
        done, total = (resume.meta["done"], resume.arrays["total"]) if resume else (0, 0)
        steps = -(-dataset.rows // size)
        for step in range(done, steps):
            block = dataset.block(step * size, min((step + 1) * size, dataset.rows))
            total = total + self._on_a_worker(_sums, block, request.test_fraction)
            yield Step(step + 1, steps, checkpoint=Bundle({"done": step + 1}, {"total": total}))
        return Bundle(arrays={"mean": total[:-1] / total[-1]})

    def evaluate(self, model, dataset, test_fraction):
        block = dataset.block(0, dataset.rows)
        return {"spread": self._on_a_worker(_spread, model, block, test_fraction)}

    def predictor(self, model, dataset, *, own_rows):
        return Predictor(partial(model.apply, device="cpu"), on_worker=True, chunk_rows=10_000)

    def _on_a_worker(self, function, *arguments):
        return self.compute.client.submit(
            function, *arguments, workers=self.compute.workers, pure=False
        ).result()


def _sums(block, test_fraction):
    """Of each column, and last the number of rows."""
    batch = block.read(split=True)
    used = (batch.split >= test_fraction) & (True if batch.usable is None else batch.usable)
    return np.append(dense(batch.features)[used].sum(axis=0, dtype=float), used.sum())


def _spread(model, block, test_fraction):
    batch = block.read(split=True)
    return float(np.nanmean(model.distances(batch)[batch.split < (test_fraction or 1)]))
