"""Columns of numbers that would mislead a model as they stand."""

from typing import Any

import numpy as np

from relight.data.columns.name_hints import hint_of, is_variable
from relight.data.columns.profile import Profile

FEW_ROWS, MANY_ROWS = 10, 100


def numbers_the_rows(name: str, profile: Profile) -> bool:
    """Whether it is a row counter or a key, and so says nothing about a row."""
    if "fraction" in profile.traits or profile.bad:
        return False
    if (hint := hint_of(name)) == "id":
        return profile.rows > FEW_ROWS and "repeats" not in profile.traits
    counts = profile.run is not None and profile.run[0] in (0, 1) and profile.rows >= MANY_ROWS
    return counts and hint is None and not is_variable(name)


def holds_codes(name: str, profile: Profile) -> bool:
    """Such as 02134, but not the month 01."""
    padded = "leading zeros" in profile.traits and "fraction" not in profile.traits
    return padded and hint_of(name) not in ("quantity", "date")


def centre_of(profile: Profile, part: int | None) -> float:
    """What to take from values that are so large and so close that float32 would merge them."""
    if profile.huddled is None or 2 * profile.huddled_rows < profile.numbers:
        return 0.0
    sample: Any = profile.huddled[:, part or 0]
    distinct = np.unique(sample[np.isfinite(sample)])
    if len(np.unique(distinct.astype(np.float32))) >= 0.95 * len(distinct):
        return 0.0
    return float(distinct[len(distinct) // 2])
