"""Tables and arrays that are already in memory, read exactly as files would be."""

from typing import Any

import numpy as np
import pyarrow as pa

from relight.core.arrays import dense
from relight.core.errors import InputError
from relight.data.base import Batch, Schema
from relight.data.names import MATRIX, Names, made_up
from relight.data.readers.files import DataFile
from relight.data.readers.pieces import Findings, Layout, Raw, matrix_column
from relight.data.schema.encoder import Encoder
from relight.data.schema.stored_schema import StoredSchema
from relight.data.spec import FilesData

WHERE = "The table"


def batch_from(table: Any, schema: Schema) -> Batch:
    """`table` is a pandas DataFrame, an Arrow table, a NumPy array or a SciPy sparse matrix."""
    layout = Layout(DataFile(WHERE, 0, ""), "memory", [], 0, [])
    if isinstance(table, pa.Table | pa.RecordBatch):
        layout.columns = table.column_names
    elif hasattr(table, "iloc") and table.ndim == 2:
        layout.named = list(table.columns) != list(range(table.shape[1]))
        layout.columns = list(map(str, table.columns)) if layout.named else made_up(table.shape[1])
    else:
        table = _matrix(table)
        layout.named, layout.matrix_names = False, made_up(table.shape[1])
    schema = schema.model_copy(update={"hold_out": None})
    stored = StoredSchema(FilesData(path=WHERE), schema, (), layout)
    names = Names(layout.matrix_names or layout.columns, WHERE)
    raw: Raw = {
        name: table if name == MATRIX else column_of(table, names.position(name))
        for name in stored.ask.wanted
    }
    rows, findings = table.shape[0], Findings()
    findings.observe(raw, stored.ask, lambda row: f"row {row:,}")
    encoder = Encoder(stored.understand(findings, whole=True), findings.ids)
    return encoder.encode([(rows, [(raw, frozenset())])] if rows else [], 0, "cpu", split=False)


def as_frame(table: Any) -> Any:
    import pandas as pd

    if isinstance(table, pa.Table | pa.RecordBatch):
        return table.to_pandas()
    if isinstance(table, pd.DataFrame):
        return table.copy()
    return pd.DataFrame(matrix := dense(_matrix(table)), columns=made_up(matrix.shape[1]))


def _matrix(table: Any) -> Any:
    try:
        matrix = table.tocsr() if hasattr(table, "tocsr") else np.asarray(table)
        if matrix.dtype.kind not in "biuf":
            matrix = matrix.astype(
                np.float64, casting="unsafe" if matrix.dtype == object else "safe"
            )
    except (TypeError, ValueError) as error:
        raise InputError(f"Give a data frame, or an array of real numbers: {error}") from error
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise InputError(f"Give an array of rows and columns, not one of shape {matrix.shape}.")
    return matrix


def column_of(table: Any, position: int) -> pa.Array:
    if isinstance(table, pa.Table | pa.RecordBatch):
        column = table.column(position)
    elif hasattr(table, "iloc"):
        series = table.iloc[:, position]
        try:
            column = pa.array(series, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # Mixed types: read them as a CSV's cells.
            column = pa.array(series.astype("string"), from_pandas=True)
    else:
        return matrix_column(table, position)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
