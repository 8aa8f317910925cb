"""Free the space that old runs and versions take. A champion's is never touched."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from relight.core.errors import StorageError
from relight.core.result import Result
from relight.store.folder import Folder
from relight.store.locks import LOCK, hold_folder
from relight.store.predictions import WRITER
from relight.store.registry import Registry
from relight.store.run_folder import CONTENTS, PREVIOUS, RESULT, RUN

DAY = 86_400

Removal = tuple[str, Callable[[], None]]
"""What can go, and the call that removes it. Call it before asking for the next."""


def old_runs(root: Path, registry: Registry, days: float) -> Iterator[Removal]:
    """Runs below `root` that began over `days` ago, and checkpoints that nothing can resume."""
    champions = filter(None, map(registry.champion, registry.names()))
    kept = {Path(champion.origin.folder).resolve() for champion in champions}
    for marker in sorted(root.glob(f"*/{RUN}")):
        folder = marker.parent
        if folder.resolve() in kept or not (folder / LOCK).exists():
            continue
        with suppress(StorageError), hold_folder(Folder(folder)):  # A live run holds its own.
            if time.time() - marker.stat().st_mtime > days * DAY:
                yield str(folder), partial(_remove_run, folder)
            elif (folder / "checkpoints").exists() and _completed(folder):
                yield str(folder / "checkpoints"), partial(shutil.rmtree, folder / "checkpoints")


def old_versions(registry: Registry, keep: int) -> Iterator[Removal]:
    """All but each model's `keep` newest, its champion, and the one a rollback would restore."""
    for name in registry.names():
        champion = registry.champion(name)
        kept = (champion.number, champion.replaced) if champion else ()
        for version in registry.versions(name)[:-keep]:
            if version.number not in kept:
                yield str(version), partial(registry.delete, version)


def _completed(folder: Path) -> bool:
    try:
        return Result.model_validate_json((folder / RESULT).read_bytes()).status == "completed"
    except (OSError, ValueError):
        return False


def _remove_run(folder: Path) -> None:
    """Whatever a person has put there stays."""
    for name in (*CONTENTS, PREVIOUS, WRITER, RUN, LOCK):
        Folder(folder).remove(name)
    with suppress(OSError):
        folder.rmdir()
