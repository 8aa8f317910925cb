"""The one way to a path, so that no access forgets the storage options that came with it."""

import re
from collections.abc import Mapping
from typing import Any

import fsspec
from pydantic import SecretStr


def locate(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """The fsspec file system of a path or URL, and the path within it."""
    arguments = _revealed(options)
    if url.startswith(("s3://", "s3a://")):
        # s3fs and `wait_out` both retry. A third layer would outlast the watchdog in one call.
        configured = (fsspec.config.conf.get("s3", {}) | arguments).get("config_kwargs") or {}
        arguments["config_kwargs"] = {"retries": {"total_max_attempts": 1}, **configured}
    fs, path = fsspec.url_to_fs(url, **arguments)
    return fs, path


def without_credentials(url: str) -> str:
    """A URL that is fit to show: it has no user, password or signed query."""
    return re.sub(r"(?<=://)[^/]*@|(?<=[^/])\?.*=.*", "", url) if "://" in url else url


def _revealed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _revealed(each) for key, each in value.items()}
    return value.get_secret_value() if isinstance(value, SecretStr) else value
