"""Which spellings are one label."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from relight.core.errors import InputError
from relight.data.columns import values
from relight.data.columns.values import Notation

_NUMBER = re.compile(r"[+-]?\d{1,40}(\.\d{0,40})?")
_FULL_STOP = re.compile(r"(?<=[^\W\d]{3})\.$")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_ONE_LETTER_ANSWERS = frozenset("mfyntux")
_TWO_LETTER_WORDS = frozenset(("no", "ok", "ja", "si", "on", "up"))
_ANSWERS = frozenset(("yes", "no", "y", "n", "true", "false"))


def likeness(label: str) -> str:
    """The same for Red and red, and for 01 and 1."""
    return f"{Decimal(label).normalize():f}" if _NUMBER.fullmatch(label) else _folded(label)


def _folded(label: str) -> str:
    """Without what typing adds: case, full-width letters, and a full stop after a word."""
    return _FULL_STOP.sub("", label.translate(_FULL_WIDTH).casefold())


def case_may_matter(labels: Iterable[str]) -> tuple[str, str] | None:
    """Two short labels, such as the genotypes Aa and aa, whose case may be what they mean."""
    for folded, spellings in _by_case(labels).items():
        letter = len(folded) == 1 and folded not in _ONE_LETTER_ANSWERS
        mixed = any(not (each.islower() or each.isupper()) for each in spellings)
        symbol = len(folded) == 2 and mixed and folded not in _TWO_LETTER_WORDS
        if len(spellings) > 1 and (letter or symbol):
            return spellings[0], spellings[1]
    return None


def in_one_case(labels: Counter[str]) -> Counter[str]:
    """Each label's rows, under its commonest spelling."""
    return Counter(
        {
            max(spellings, key=labels.__getitem__): sum(map(labels.__getitem__, spellings))
            for spellings in _by_case(labels).values()
        }
    )


def _by_case(labels: Iterable[str]) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[_folded(label)].append(label)
    return spellings


def labels_spelt_like_gaps(written: Counter[str], others: Counter[str]) -> Counter[str]:
    """None beside Minor and Severe is a label, and so is NA beside EU and APAC."""
    if set(map(str.casefold, others)) <= _ANSWERS:
        return Counter()
    codes = all(re.fullmatch(r"[A-Z]{2,5}", label) for label in others)
    return Counter({word: written[word] for word in ("None", "NA")[: 1 + codes] if word in written})


def codes_of(
    column: pa.Array, labels: pa.Array, name: str, notation: Notation, *, any_case: bool
) -> NDArray[np.float32]:
    """Each row's position in `labels`; NaN if it is not there."""
    found, index = values.distinct(column)
    codes: NDArray[np.float32] = np.asarray(pc.index_in(found, labels)).astype(np.float32)
    typed = not values.is_text(getattr(column.type, "value_type", column.type))
    # A column of numbers has lost their spelling, so even a number that is a label is in doubt.
    doubtful = np.asarray(found.is_valid()) & (typed or np.isnan(codes))
    if (typed or any_case) and doubtful.any():
        given = found.filter(doubtful).to_pylist()
        alike = alike_labels(given, labels.to_pylist(), notation)
        for place, label, matches in zip(np.flatnonzero(doubtful), given, alike, strict=True):
            if len(matches) == 1:
                codes[place] = matches[0]
            elif matches and typed:
                first, second = (labels[at].as_py() for at in matches[:2])
                raise InputError(
                    f"Column {name!r} holds {label}, which may be the label {first!r} or "
                    f"{second!r}. Give the column as text, as with pandas.read_csv(dtype=str)."
                )
    return codes.take(index, mode="clip")  # Spares the check of every index.


def alike_labels(
    given: Iterable[str], labels: Sequence[str], notation: Notation
) -> list[list[int]]:
    """For each given label, the positions of those that differ from it only in spelling."""
    positions = defaultdict(list)
    for position, label in enumerate(labels):
        positions[likeness(label)].append(position)
    gaps = {*notation.missing_labels()} - {"None"} | {*notation.missing_values}
    return [[] if label in gaps else positions.get(likeness(label), []) for label in given]
