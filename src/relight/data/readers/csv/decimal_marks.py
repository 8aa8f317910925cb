"""Whether a column's numbers have decimal points or decimal commas."""

import pyarrow as pa
import pyarrow.compute as pc

from relight.data.columns.profile import Locate
from relight.data.columns.values import (
    any_match,
    as_text,
    cast_or_none,
    number_pattern,
    undecorated,
)
from relight.data.readers.csv.rows import BadLineError

SAMPLED_COLUMNS = 200
SAMPLED_ROWS = 200


def proven_marks(columns: list[pa.Array]) -> dict[int, str]:
    found = (_mark_of(column[:SAMPLED_ROWS]) for column in columns[:SAMPLED_COLUMNS])
    return {i: mark for i, mark in enumerate(found) if isinstance(mark, str)}


def comma_columns(
    columns: dict[str, tuple[pa.Array, str | None]],
    file_marks: set[str],
    delimiter: str,
    locate: Locate,
) -> frozenset[str]:
    """Each column comes with its mark, if proven. The others follow the rest of the file."""
    if len(file_marks) == 1:
        (usual,) = file_marks
        return frozenset(name for name, (_, mark) in columns.items() if (mark or usual) == ",")
    found = {name: mark or _mark_of(column) for name, (column, mark) in columns.items()}
    proven = file_marks | {mark for mark in found.values() if isinstance(mark, str)}
    for name, row in found.items():
        if isinstance(row, int) and len(proven) != 1:
            value = columns[name][0][row].as_py()
            conventional = delimiter == "," or ("." in value and delimiter != ";")
            if proven or not conventional:
                problem = (
                    f"has {value!r} in column {name!r}, which may have a decimal mark or a "
                    'thousands separator. Set data.decimal to "." or ",".'
                )
                raise BadLineError(locate(row), problem)
    return frozenset(name for name, mark in found.items() if mark == "," or proven == {","})


def _mark_of(column: pa.Array) -> str | int | None:
    """The mark that the values prove; else the row of a value such as 1,234; else None."""
    data = (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    if b"." not in data and b"," not in data:
        return None
    # The usual case, which spares compiling the long patterns below for every column.
    if cast_or_none(column, pa.float64()) and any_match(column, r"\.(\d\d?|\d{4,})$"):
        return "."
    text = undecorated(as_text(column))
    point = pc.match_substring_regex(text, number_pattern("."))
    comma = pc.match_substring_regex(text, number_pattern(","))
    points, commas = _count(pc.and_not(point, comma)), _count(pc.and_not(comma, point))
    if 2 * _count(pc.or_(point, comma)) < _count(pc.match_substring_regex(text, r"\d")):
        return None
    if points or commas:
        return "," if commas > points else "."
    either = pc.and_(point, pc.match_substring_regex(text, "[.,]"))
    return int(pc.index(either, True).as_py()) if _count(either) else None


def _count(mask: pa.Array) -> int:
    return int(pc.sum(mask, min_count=0).as_py())
