"""Scanning clean CSV text without converting its numbers, which is most of the cost.

If the other columns account for every empty cell, and for every byte that no number has, then the
rest are numbers. What slips through, such as 1.2.3, is reported when the rows are read.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relight.data.readers.csv.rows import Table

STEP_BYTES = 2**17  # Keeps the temporaries in the CPU's cache.
IN_NUMBERS_OR_LAYOUT = b'eE+"\r\n'


def skim(
    table: Table, data: bytes, begin: int, numbers: frozenset[int]
) -> tuple[int, dict[int, pa.Array]] | None:
    """The row count and the other columns, if the rows are regular and `numbers` all filled."""
    dialect = table.dialect
    if not numbers or dialect.padded or dialect.width != len(dialect.names):
        return None
    text, separator = np.frombuffer(data, np.uint8), ord(dialect.delimiter)
    if others := [i for i in range(dialect.width) if i not in numbers]:
        try:
            columns = table.parse_regular(data, begin, others)
        except pa.ArrowInvalid:
            return None
        rows = len(columns[0])
        if pc.any(pc.equal(columns[0], dialect.names[others[0]])).as_py():  # The header again?
            return None
    else:
        columns, rows = [], int(np.count_nonzero(text == ord("\n")))
        separators = np.count_nonzero(text == separator)
        if not 0 < separators == rows * (dialect.width - 1) or b'"' in data:
            return None
    cells = (np.frombuffer(column.buffers()[2] or b"", np.uint8) for column in columns)
    allowed = [separator, *(byte for byte in IN_NUMBERS_OR_LAYOUT if byte in data)]
    if _foreign(text, allowed) != sum(_foreign(column, allowed) for column in cells):
        return None
    empty = _empty_cells(text, separator) + (data.count(b'""') if b'"' in data else 0)
    if empty != sum(column.null_count for column in columns):
        return None
    return rows, dict(zip(others, columns, strict=True))


def _foreign(text: Any, allowed: list[int]) -> int:
    """Counts the bytes that are neither part of a number nor of the table's layout."""
    count = 0
    for at in range(0, len(text), STEP_BYTES):
        step = text[at : at + STEP_BYTES]
        foreign = step - np.uint8(ord("-")) > ord("9") - ord("-")
        for byte in allowed:
            foreign &= step != byte
        count += int(np.count_nonzero(foreign))
    return count


def _empty_cells(text: Any, separator: int) -> int:
    """It may count too many, as inside quotes, but never too few."""
    count = int(text[0] == separator) + int(text[-1] == separator)
    for at in range(0, len(text), STEP_BYTES):
        step = text[at : at + STEP_BYTES + 1]
        separates = step == separator
        edges = separates | (step <= ord("\r"))
        count += int(np.count_nonzero(edges[:-1] & edges[1:] & (separates[:-1] | separates[1:])))
    return count
