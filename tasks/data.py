"""Settle a data set's rows and types on the workers."""

import io
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight.core.arrays import dense
from relight.core.events import RowsCounted
from relight.core.fingerprints import fingerprint
from relight.data.base import Block, Dataset, Source
from relight.data.readers.parsed import forget_scanned
from relight.models.base import Model
from relight.models.catalog import declaration_of
from relight.models.declaration import SAMPLE_FEATURES
from relight.store.own_files import SAMPLE
from relight.supervisor.context import Context
from relight.supervisor.stage import stage

SAMPLE_RUNS, SAMPLE_ROWS = 8, 2000


@stage
def load(context: Context, source: Source) -> Dataset:
    context.enter("data")
    if not context.work.cluster.local and source.paths:
        context.cleanup.callback(context.compute.on_each_worker, forget_scanned)
    key = fingerprint(source.fingerprint, source.schema.model_dump(), source.carried)
    tell = partial(context.progress, whole_step=False)
    dataset = context.memory.once(key, lambda: source.scan(context.compute.map, tell))
    context.send(RowsCounted(rows=dataset.rows))
    for notice in dataset.notices:
        context.notify(notice)
    return dataset


def keep_sample(context: Context, model: Model, dataset: Dataset) -> None:
    if declaration_of(model.spec).plots_inputs:
        plot_sample(context, model, dataset)


@stage
def plot_sample(context: Context, model: Model, dataset: Dataset) -> None:
    """Where a few rows from all over the data lie in the report's plot."""
    edges = np.linspace(0, dataset.rows, SAMPLE_RUNS + 1).astype(int).tolist()
    blocks = [
        dataset.block(start, min(stop, start + SAMPLE_ROWS // SAMPLE_RUNS))
        for start, stop in pairwise(edges)
        if start < stop
    ]
    rows, buffer = np.concatenate(context.compute.map(_leading_features, blocks)), io.BytesIO()
    np.save(buffer, declaration_of(model.spec).plotted(model.state, rows))
    context.folder.write(SAMPLE, buffer.getvalue())


def _leading_features(block: Block) -> NDArray[Any]:
    batch = block.read()
    features = np.asarray(dense(batch.features[:, :SAMPLE_FEATURES]), dtype=np.float32)
    return features if batch.usable is None else features[batch.usable]
