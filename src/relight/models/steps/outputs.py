"""What a step gives, as the input of a later one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from relight.cluster.compute import Compute
from relight.compute import budget
from relight.compute.derived import Derived, Transformer
from relight.core import arrays
from relight.core.plan import Device
from relight.data.base import Batch, Dataset
from relight.data.readers.earlier_run import beside_predictions
from relight.models.base import Model
from relight.models.catalog import declaration_of
from relight.models.declaration import Shape
from relight.store.predictions import Predictions

Answer = Callable[[Batch], pa.Table]


def output_of(
    compute: Compute, model: Model, dataset: Dataset, stored: Answer | None = None
) -> Dataset:
    """What the model makes of these rows. `stored` has its answers, if they are its own rows."""
    answer = stored or partial(model.apply, device=compute.plan.device)
    # Half a block, since a piece and what is made of it lie beside the block that they join.
    piece_rows = -(-budget.block_rows(compute, dataset) // 2)
    return Derived(dataset, transformer_of(model, answer), piece_rows)


def input_of_last(compute: Compute, model: Model, dataset: Dataset) -> Dataset:
    for step in model.leading_steps:
        dataset = output_of(compute, step, dataset)
    return dataset


def transformer_of(model: Model, answer: Answer) -> Transformer:
    """Its own, or else one that goes by way of its columns."""
    if (declared := declaration_of(model.spec)).transforms:
        return model.transformer()
    shape = declared.output(model.spec, Shape(1, len(model.schema.features), 0))
    names = [f"{model.kind}_{index}" for index in range(shape.features)]
    apply = partial(_by_answers, answer, shape.features)
    return Transformer(apply, names, shape.row_bytes, looks_up=isinstance(answer, StoredAnswers))


class StoredAnswers:
    """Looks up a model's own columns in the predictions that it has written."""

    def __init__(self, predictions: Predictions) -> None:
        self._predictions, self._chunks = predictions, predictions.finished()
        self.chunk_rows = max(stop - start for start, stop in self._chunks)
        schema = predictions.columns()
        assert schema is not None
        id_column, copied = beside_predictions(schema)
        self._columns = [name for name in schema.names if name not in ("row", id_column, *copied)]

    def __call__(self, batch: Batch) -> pa.Table:
        return self._predictions.read_range(self._chunks, (batch.start, batch.stop), self._columns)


def _by_answers(answer: Answer, width: int, batch: Batch, device: Device) -> Batch:
    """The batch, with a graph's or a matrix's columns in place of its features."""
    answers = answer(batch)
    usable = np.asarray(answers.column(0).is_valid(), bool)
    neighbors, dtype = None, batch.features.dtype
    if "neighbors" in answers.column_names:
        neighbors = _matrix_of_lists(answers["neighbors"], usable, width, -1)
        features = _matrix_of_lists(answers["distances"], usable, width, 0)
    else:
        features = np.column_stack([each.fill_null(0).to_numpy() for each in answers.columns])
    features = arrays.to_device(features.astype(dtype, copy=False), device)
    return replace(
        batch, features=features, neighbors=neighbors, usable=None if usable.all() else usable
    )


def _matrix_of_lists(
    column: pa.ChunkedArray, usable: arrays.Array, width: int, absent: int
) -> arrays.Array:
    values = column.combine_chunks().flatten().to_numpy()
    matrix = np.full((len(usable), width), absent, values.dtype)
    matrix[usable] = values.reshape(-1, width)
    return matrix
