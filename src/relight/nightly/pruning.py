"""Free the space that old runs and versions take. What is in use is never touched."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from relight.core.errors import StorageError
from relight.core.result import Result
from relight.nightly.registry import Registry
from relight.nightly.versions import rolled_back
from relight.store.folder import Folder
from relight.store.generations import set_aside
from relight.store.locks import LOCK, hold_folder
from relight.store.own_files import (
    CHECKPOINTS,
    RESULT,
    RUN,
    remove_checkpoints,
    remove_results,
    step_folders,
)

DAY = 86_400

Removal = tuple[str, Callable[[], None]]
"""What can go, and the call that removes it. Call it before asking for the next."""


def old_runs(root: Folder, registry: Registry, days: float) -> Iterator[Removal]:
    """Runs and set-aside results over `days` old, and checkpoints that nothing can resume.

    `root` is a run's folder, or holds such folders.
    """
    used = [version.origin for name in registry.names() for version in registry.in_use(name)]
    flow_runs = {origin.flow_run_id for origin in used if origin.flow_run_id}
    places = {os.path.realpath(origin.folder) for origin in used if origin.folder}
    oldest = time.time() - days * DAY
    inside = [] if _identity(root) else [root / name for name in root.names() if "::" not in name]
    for folder in inside or [root]:
        if not _identity(folder) or (inside and folder.is_link()):
            continue
        with suppress(StorageError), hold_folder(folder):  # A live run holds its own.
            kept = _identity(folder).get("flow_run_id") in flow_runs
            kept |= os.path.realpath(folder.url) in places
            for earlier, when in set_aside(folder):
                if when < oldest and _identity(earlier).get("flow_run_id") not in flow_runs:
                    yield str(earlier), partial(_remove_run, earlier)
            if kept:
                continue
            if folder.fs.modified(folder.path(RUN)).timestamp() < oldest:
                yield str(folder), partial(_remove_run, folder)
            elif _has_checkpoints(folder) and _completed(folder):
                yield str(folder / CHECKPOINTS), partial(remove_checkpoints, folder)


def old_versions(registry: Registry, keep: int) -> Iterator[Removal]:
    """All but each model's `keep` newest, and those that anything still uses."""
    removable = registry.sole_owners()
    for name in registry.names():
        versions = registry.versions(name)
        # Without a rolled-back version, nothing would stop its night from being promoted again.
        used = registry.in_use(name) + rolled_back(versions, registry.champion(name))
        for version in versions[:-keep]:
            if version in removable and version not in used:
                yield str(version), partial(registry.delete, version)


def killed_registrations(registry: Registry) -> Iterator[Removal]:
    with registry.leftovers() as (runs, folders):
        for run in runs:
            remove = partial(registry.files.delete_run, run, whole=True)
            yield f"MLflow run {run}, whose registration was killed", remove
        for folder in folders:
            yield str(folder), partial(shutil.rmtree, folder, ignore_errors=True)


def _identity(folder: Folder) -> dict[str, Any]:
    """Empty for a folder that no run wrote."""
    try:
        found = dict(json.loads(folder.read(RUN)))
    except (OSError, ValueError, TypeError):
        return {}
    return found if {"kind", "fingerprint"} <= found.keys() else {}


def _has_checkpoints(run: Folder) -> bool:
    return any((run / place).exists(CHECKPOINTS) for place in ("", *step_folders(run)))


def _completed(folder: Folder) -> bool:
    try:
        return Result.model_validate_json(folder.read(RESULT)).status == "completed"
    except (OSError, ValueError):
        return False


def _remove_run(folder: Folder) -> None:
    """Its identity goes last, so that a prune that is cut short can be run again."""
    remove_results(folder)
    folder.remove(LOCK)
    folder.remove_if_empty()
