"""Telling a table's folder, and refusing a glob that would read its deleted rows too."""

import re
import zlib
from collections.abc import Iterable
from importlib import import_module

from relight.core.errors import InputError
from relight.data.readers.tables.snapshot import Snapshot, UnsupportedError
from relight.data.readers.walking import Walk

MARKS = {"_delta_log": "a Delta", "metadata": "an Iceberg", ".hoodie": "a Hudi"}
READERS = {"_delta_log": "delta", "metadata": "iceberg"}


def current_snapshot(walk: Walk, path: str) -> Snapshot | None:
    """None unless `path` is a table's folder, or a metadata file of an Iceberg table."""
    if path in walk.files:
        marks = ["metadata"] * bool(re.search(r"\.metadata\.json(\.gz)?$", path))
    else:
        logs = {mark: f"{path}/{mark}" for mark in READERS}
        marks = [
            mark
            for mark, log in logs.items()
            if any(f"{name}/".startswith(f"{log}/") for name in walk.seen) and _is_log(walk, log)
        ]
    if not marks:
        return None
    kind = f"data.path: {path} is {MARKS[marks[0]]} table"
    try:
        reader = import_module(f"{__package__}.{READERS[marks[0]]}")
    except ImportError as error:
        raise InputError(
            f'{kind}, which needs {error.name}. Install Relight with its extra: ".[tables]".'
        ) from None
    try:
        snapshot: Snapshot = reader.snapshot(walk.fs, path, walk.local)
    except UnsupportedError as error:
        raise InputError(f"{kind} that Relight cannot read: {error}.") from error
    except (ValueError, EOFError, FileNotFoundError, zlib.error) as error:
        raise InputError(f"{kind} whose log is damaged or cut short: {error}") from error
    return snapshot


def refuse_tables(walk: Walk, names: Iterable[str]) -> None:
    """Looks in every folder above these files, since a glob or a link can point into a table."""
    parents = {each.rpartition("/")[0] for name in names for each in (name, walk.real(name))}
    walked = {folder for name in walk.seen for folder in _with_ancestors(name)}
    for folder in sorted({folder for parent in parents for folder in _with_ancestors(parent)}):
        listed = f"{folder}/".startswith(f"{walk.root}/")
        for mark, kind in MARKS.items():
            log = f"{folder}/{mark}"
            if (log in walked or not listed) and _is_log(walk, log):
                fix = "Give that folder itself" if mark in READERS else "Export it as plain Parquet"
                raise InputError(
                    f"data.path: {folder} is {kind} table, whose folder also keeps deleted and "
                    f"replaced rows. {fix}."
                )


def _with_ancestors(name: str) -> list[str]:
    parts = name.split("/")
    return [path for depth in range(len(parts)) if (path := "/".join(parts[: depth + 1]))]


def _is_log(walk: Walk, folder: str) -> bool:
    usual_name = folder.endswith("/metadata")
    try:
        names = walk.fs.ls(folder, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:  # Access often starts at a prefix, with nothing allowed above it.
        return walk.local and not usual_name and walk.fs.isdir(folder)
    return any(".metadata.json" in name for name in names) if usual_name else True
