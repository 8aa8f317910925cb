"""Fingerprints of what decides an answer, which stay the same from release to release."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from relight.core.redact import redact

_MOST_CHANGES, _LONGEST_VALUE = 4, 40


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def dotted(tables: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in tables.items():
        if isinstance(value, Mapping):
            flat |= dotted(value, f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = redact(json.dumps(value, default=str))
    return flat


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """In words. Only dotted keys are settings, whose values are worth showing."""
    keys = [key for key in {**after, **before} if before.get(key) != after.get(key)]
    if not (before and keys):
        return "the data or the settings changed"
    if "model.kind" in keys:
        keys = ["model.kind"]

    def describe(key: str) -> str:
        old, new = (each.get(key, "its default") for each in (before, after))
        shown = "." in key and max(len(old), len(new)) <= _LONGEST_VALUE
        return f"{key} changed from {old} to {new}" if shown else f"{key} changed"

    more = [f"and {len(keys) - _MOST_CHANGES} more"] if len(keys) > _MOST_CHANGES else []
    return ", ".join([*map(describe, keys[:_MOST_CHANGES]), *more])
