"""Why rows are set aside."""

from typing import Any

import numpy as np
import pyarrow as pa

from relight.data.readers.pieces import REASON, Raw, row_count


class Reasons:
    """For some consecutive rows. A row's first reason stands."""

    def __init__(self, raw: Raw) -> None:
        self._rows = row_count(raw)
        self._found: dict[int, str] = {}
        if (given := raw.get(REASON)) is not None:
            self._found = {at: given[at].as_py() for at in _positions(given.is_valid())}

    def note(self, bad: Any, name: str, cells: Any, problem: str) -> None:
        for row in _positions(bad) if bad is not None else ():
            shown = repr(str(cells[row])[:60]) if isinstance(cells, pa.Array) else "a value"
            self._found.setdefault(row, f"Column {name!r} has {shown}, which {problem}.")

    def as_column(self) -> pa.Array:
        return reasons_column(self._found, self._rows)


def reasons_column(found: dict[int, str], rows: int) -> pa.Array:
    """Null for each row that is in order."""
    if not found:
        return pa.nulls(rows, pa.string())
    index = np.full(rows, -1)
    index[list(found)] = np.arange(len(found))
    return pa.array(list(found.values()), pa.string()).take(pa.array(index, mask=index < 0))


def _positions(flags: Any) -> list[int]:
    return list(np.flatnonzero(np.asarray(flags)).tolist())
