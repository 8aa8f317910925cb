"""RELIGHT_HOME, where state that belongs to no one run lives."""

import hashlib
import os
import re
from pathlib import Path


def relight_home() -> Path:
    return Path(os.environ.get("RELIGHT_HOME") or "~/.relight").expanduser().absolute()


def slug(name: str) -> str:
    """A file name for any text. Different texts get different names."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:60]
    if safe == name:
        return name
    return f"{safe or 'job'}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"


def default_run_folder(name: str, suffix: str = "") -> str:
    return str(relight_home() / "runs" / (f"{slug(name)}-{suffix}" if suffix else slug(name)))
