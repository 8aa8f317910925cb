"""Whether a column's numbers have decimal points or decimal commas."""

import pyarrow as pa
import pyarrow.compute as pc

from relight.data.values import as_text, number_pattern, undecorated


def mark_of(column: pa.Array) -> str | int | None:
    """The mark that the values prove; else the row of a value such as 1,234; else None."""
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


def may_have_marks(column: pa.Array) -> bool:
    data = (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return b"." in data or b"," in data


def usual_mark(value: str, delimiter: str) -> str | None:
    """What 1.234 or 1,234 means with no other clue, where convention settles it."""
    return "." if delimiter == "," or ("." in value and delimiter != ";") else None


def _count(mask: pa.Array) -> int:
    return int(pc.sum(mask, min_count=0).as_py())
