"""What the user's model returns, as a table whose columns are the same in every chunk."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from relight.core.errors import OwnCodeError
from relight.data.columns.carried import as_arrow
from relight.data.names import listed


def as_table(answer: Any, frame_index: Any) -> pa.Table:
    """Raises OwnCodeError for what no other rows would mend."""
    if hasattr(answer, "to_pandas"):
        answer = answer.to_pandas()
    if hasattr(answer, "iloc") and not answer.index.equals(frame_index):
        # A frame that was only sorted still says which row each answer is for.
        sorted_only = answer.index.is_unique and frame_index.isin(answer.index).all()
        answer = (
            answer.loc[frame_index] if sorted_only and len(answer) == len(frame_index) else answer
        )
    named = isinstance(answer, Mapping) or hasattr(answer, "columns")
    columns = {}
    for name, column in answer.items() if named else [("prediction", answer)]:
        try:
            columns[str(name)] = values = _as_column(column)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise OwnCodeError(
                f"The model's {name!r} is no column of numbers, text or lists: {error}"
            ) from None
        if len(values) != len(frame_index):
            raise OwnCodeError(
                f"The model returned {len(values):,} rows for {len(frame_index):,}. "
                "It must return one row for each row that it gets."
            )
    if not columns:
        raise OwnCodeError("The model returned no columns.")
    return pa.table(columns)


def first_columns(schema: pa.Schema) -> pa.Schema:
    """What all chunks will have. A column of nothing but None is most likely text."""
    return pa.schema(
        pa.field(each.name, pa.string() if pa.types.is_null(each.type) else each.type)
        for each in schema
    )


def conformed(table: pa.Table, expected: pa.Schema) -> pa.Table:
    """Numbers may change their type where that loses nothing."""
    if sorted(table.column_names) != sorted(expected.names):
        raise OwnCodeError(
            f"The model returned the columns {listed(table.column_names)}, after "
            f"{listed(expected.names)} for earlier rows. They must be the same for every chunk."
        )
    columns = []
    for field in expected:
        column = table[field.name]
        if (same := _losslessly(column, field.type)) is None:
            raise OwnCodeError(
                f"The model returned {field.name!r} as {column.type}, after {field.type} for "
                "earlier rows. Give the column one type, as with astype."
            )
        columns.append(same)
    return pa.table(columns, schema=expected)


def _losslessly(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if pa.types.is_string(kind) != pa.types.is_string(column.type):
        return None
    try:
        cast = column.cast(kind)
        nested = pa.types.is_nested(kind)
        return cast if nested or cast.cast(column.type).equals(column) else None
    except pa.ArrowException:
        return None


def _as_column(values: Any) -> pa.Array:
    if hasattr(values, "detach"):  # PyTorch's, whose short floats NumPy or Parquet lacks.
        short = values.is_floating_point() and values.element_size() < 4
        values = (values.float() if short else values).detach().cpu().numpy()
    elif type(values).__module__.startswith("cupy"):
        values = values.get()
    if hasattr(values, "tocsr"):
        values = values.toarray()
    if isinstance(values, np.ndarray) and values.ndim > 1:
        return _plain(as_arrow(values.reshape(len(values), -1)))
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise TypeError(f"it is {type(values).__name__}")
    return _plain(pa.array(values, from_pandas=hasattr(values, "iloc")))


def _plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    column = as_arrow(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    wider = {pa.large_string(): pa.string(), pa.list_(pa.float16()): pa.list_(pa.float32())}
    return column.cast(wider.get(column.type, column.type))
