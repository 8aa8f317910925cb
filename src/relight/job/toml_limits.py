"""Refuse TOML that would exhaust its parser, whose memory grows with the square of a key."""

import re
from collections.abc import Mapping
from typing import Any

from relight.core.errors import InputError

MAX_DEPTH = 32
MAX_ENTRIES = 100_000

# An end is optional and no repeat backtracks, so any text takes linear time.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]++|\\.|"{1,2}+(?!"))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'''(?:[^']++|'{1,2}+(?!'))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+",
    re.DOTALL,
)
_DOTTED = re.compile(r"(\.[\w. \t-]*+)([=\]]?)")


def check_toml(text: str, where: str) -> None:
    bare = _STRING_OR_COMMENT.sub("_", text)
    entries = sum(map(bare.count, "=[{"))
    for run in _DOTTED.finditer(bare):
        dots = run[1].count(".")
        if dots >= MAX_DEPTH:
            raise InputError(f"{where} has a key of over {MAX_DEPTH} dotted parts.")
        entries += dots if run[2] else 0  # Else it is a number.
    if entries > MAX_ENTRIES:
        raise InputError(f"{where} has over {MAX_ENTRIES:,} keys, tables and arrays.")


def check_depth(value: Any, where: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        # By identity, since a dict from Python may hold itself.
        nests = {id(each): each for each in level if isinstance(each, Mapping | list | tuple)}
        if not nests:
            return
        level = [
            item
            for nest in nests.values()
            for item in (nest.values() if isinstance(nest, Mapping) else nest)
        ]
    raise too_deep(where)


def too_deep(where: str) -> InputError:
    return InputError(f"{where} nests tables or arrays over {MAX_DEPTH} deep.")
