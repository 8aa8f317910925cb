"""The two settings of a job that may hold credentials."""

from collections.abc import Mapping
from typing import Any

from relight.core.job import Job

_SECRET_SETTINGS = {"data": "storage_options", "cluster": "options"}


def secrets_of(job: Job) -> dict[str, Any]:
    """Those that are set, as overrides."""
    return {
        f"{table}.{key}": value
        for table, key in _SECRET_SETTINGS.items()
        if (value := getattr(getattr(job, table), key, None))
    }


def without_secrets(tables: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: {key: value for key, value in table.items() if key != _SECRET_SETTINGS[name]}
        if name in _SECRET_SETTINGS
        else table
        for name, table in tables.items()
    }
