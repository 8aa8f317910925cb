"""Refusing a last row that sums up the table, or is a note below it."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relight.data.columns.values import Notation, Numbers, as_numbers
from relight.data.readers.csv.rows import BadLineError, Place

TOTAL = re.compile(
    r"(?i)(grand |sub)?(totals?|sum|totaa?le?|total g.n.ral|(gesamt)?summe|(ins)?gesamt(ergebnis)?)"
    r"\s*:?"
)
NOTE = re.compile(r"\D+: .+|\S+( \S+){3,}")
CHECKED_COLUMNS = 50
FEWEST_TERMS = 4


def check_last_row(
    columns: dict[int, pa.Array], commas: set[int], place: Place, *, whole: bool
) -> list[str]:
    """Returns notices. `whole` says that these are all the file's cells, so sums can be checked."""
    shown = dict(list(columns.items())[:CHECKED_COLUMNS])
    filled = [column for column in shown.values() if column[-1].is_valid]
    if not filled or (whole and len(filled[0]) == 1):
        return []
    label = filled[0][-1].as_py()
    is_new = pc.sum(pc.equal(filled[0], label)).as_py() == 1
    if is_new and len(filled) == 1 and len(shown) > 2 and NOTE.fullmatch(label.strip()):
        raise BadLineError(
            place,
            "looks like a note below the table. "
            "Set data.skip_footer to the number of such lines, or to 0 to keep them.",
        )
    is_total = is_labelled = bool(is_new and TOTAL.fullmatch(label.strip()))
    has_gap = len(filled) < len(shown)
    if whole and (is_total or has_gap or (is_new and label[0].isalpha())):
        numbers = [_numbers(column, i in commas) for i, column in shown.items()]
        numbers = [column for column in numbers if np.isfinite(column[-1])]
        if is_total:  # It may be a name, if its numbers are like the others.
            among_numbers = len(_above(_numbers(filled[0], False))) > 0
            is_total = has_gap or among_numbers or not numbers or any(map(_stands_out, numbers))
        else:
            is_total = len(numbers) > (not has_gap) and all(map(_ends_in_long_sum, numbers))
    if is_total:
        raise BadLineError(
            place,
            "looks like a row of totals. Set data.skip_footer to 1 to skip it, or 0 to keep it.",
        )
    return [f"Kept the last row, {label!r}; data.skip_footer = 1 skips it."] if is_labelled else []


def _numbers(column: pa.Array, comma: bool) -> Numbers:
    return as_numbers(column, "", Notation(comma_columns=frozenset([""] if comma else [])))


def _above(numbers: Numbers) -> Numbers:
    return numbers[:-1][np.isfinite(numbers[:-1])]


def _ends_in_sum(numbers: Numbers) -> bool:
    return bool(np.isclose(_above(numbers).sum(), numbers[-1], rtol=1e-6))


def _ends_in_long_sum(numbers: Numbers) -> bool:
    """Few terms, or a sum that is one of them, may be chance."""
    terms = _above(numbers)
    long = np.count_nonzero(terms) >= FEWEST_TERMS and numbers[-1] not in terms
    return bool(long) and _ends_in_sum(numbers)


def _stands_out(numbers: Numbers) -> bool:
    return _ends_in_sum(numbers) or abs(numbers[-1]) > np.abs(_above(numbers)).max(initial=0)
