"""Settle a data set's rows and types on the workers."""

import io
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight.data.base import Block, Dataset, Source
from relight.kernels.arrays import dense
from relight.store.written import SAMPLE
from relight.tasks.stage import Site, stage

SAMPLE_RUNS, SAMPLE_ROWS, SAMPLE_FEATURES = 8, 2000, 64


@stage
def load(site: Site, source: Source) -> Dataset:
    site.enter("data")
    if not site.folder.local or any("://" in path for path in source.paths[:1]):
        site.hear_outages()
    dataset = source.scan(site.map)
    site.link.send("data", rows=dataset.rows)
    for notice in dataset.notices:
        site.notify(notice)
    return dataset


@stage
def keep_sample(site: Site, dataset: Dataset) -> None:
    """A few rows from all over the data, for the report's plot."""
    edges = np.linspace(0, dataset.rows, SAMPLE_RUNS + 1).astype(int).tolist()
    blocks = [
        dataset.block(start, min(stop, start + SAMPLE_ROWS // SAMPLE_RUNS))
        for start, stop in pairwise(edges)
        if start < stop
    ]
    buffer = io.BytesIO()
    np.save(buffer, np.concatenate(site.map(_leading_features, blocks)))
    site.folder.write(SAMPLE, buffer.getvalue())


def _leading_features(block: Block) -> NDArray[Any]:
    batch = block.read()
    features = np.asarray(dense(batch.features[:, :SAMPLE_FEATURES]), dtype=np.float32)
    return features if batch.usable is None else features[batch.usable]
