"""Fingerprints of what decides an answer, which stay the same from release to release."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from relight.core.job import Job
from relight.core.job_secrets import without_secrets
from relight.core.model_spec import ModelSpec
from relight.core.redact import redact

# The first release hashed these even at their defaults. Never add to them: a newer key counts
# only when it is set, so that adding one orphans no checkpoint.
_ALWAYS_HASHED = {
    "kmeans": {"kind", "standardize", "n_clusters", "max_iter", "tol", "n_init", "seed"},
    "pca": {"kind", "standardize", "n_components", "seed"},
    "knn": {"kind", "standardize", "n_neighbors", "metric", "include_self"},
    "xgboost": {"kind", "task", "rounds", "params", "early_stopping_rounds", "seed"},
}
_MOST_CHANGES, _LONGEST_VALUE = 4, 40


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def model_settings(spec: ModelSpec) -> dict[str, Any]:
    always = spec.model_dump(include=_ALWAYS_HASHED.get(spec.kind, {"kind"}))
    return spec.model_dump(exclude={"engine"}, exclude_defaults=True) | always


def data_settings(job: Job) -> dict[str, Any]:
    """Those that are set, and that decide how the rows are read."""
    table = job.data.model_dump(exclude={"path", "test_fraction"}, exclude_defaults=True)
    return dict(without_secrets({"data": table})["data"])


def output_settings(job: Job) -> dict[str, Any]:
    """Those that are set, and that decide what the predictions hold."""
    layout = {"path", "predictions", "chunk_rows"}
    return job.output.model_dump(exclude=layout, exclude_defaults=True)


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
