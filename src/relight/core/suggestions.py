"""Offering the name that a person probably meant."""

from collections.abc import Iterable
from difflib import get_close_matches

LIKENESS = 0.7


def nearest(word: str, names: Iterable[str]) -> str | None:
    """The name that `word` is a slip or a short form of. None if no name is like it."""
    by_spelling = {name.casefold(): name for name in names}
    word = word.casefold()[:200]
    if alike := get_close_matches(word, by_spelling, 1, LIKENESS):
        return by_spelling[alike[0]]
    holding = [name for key, name in by_spelling.items() if word in key.split("_")]
    return holding[0] if len(holding) == 1 else None


def did_you_mean(word: str, names: Iterable[str], prefix: str = "") -> str:
    """A sentence that starts with a space, or nothing."""
    return f" Did you mean {prefix}{name}?" if (name := nearest(word, names)) else ""
