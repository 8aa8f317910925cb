"""The one way to a path, so that no access forgets the storage options that came with it."""

from collections.abc import Mapping
from typing import Any

import fsspec

from relight.core.credentials import note_credentials, revealed


def locate(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """The fsspec file system of a path or URL, and the path within it."""
    arguments = revealed(options)
    if url.startswith(("s3://", "s3a://")):
        # s3fs and `wait_out` both retry. A third layer would outlast the watchdog in one call.
        configured = (fsspec.config.conf.get("s3", {}) | arguments).get("config_kwargs") or {}
        arguments["config_kwargs"] = {"retries": {"total_max_attempts": 1}, **configured}
    fs, path = fsspec.url_to_fs(note_credentials(url), **arguments)
    return fs, path
