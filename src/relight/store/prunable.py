"""Which files in a folder Relight wrote. Nothing else is ever deleted."""

import json
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from relight.store.bundle import MANIFEST
from relight.store.folder import PARTIAL_PREFIX, Folder

_ROWS = r"\d{12}-\d{12}"
_PARTIAL = rf"(.+/)?{re.escape(PARTIAL_PREFIX)}[0-9a-f]{{32}}"
_IN_A_MODEL = re.compile(rf"reference/{_ROWS}\.npz|{_PARTIAL}")
_IN_A_RUN = re.compile(
    r"(result|promotion|versions)\.json|events\.jsonl|report\.html|sample\.npy|\.writer"
    rf"|predictions/part-{_ROWS}\.parquet|attempts/proposal\.json|{_PARTIAL}"
    r"|attempts/\d+/((attempt|workers|nccl\.\d+)\.log|(exception|stacks)\.txt|memory\.json)"
)


def remove_model(folder: Folder) -> None:
    """Or a checkpoint. Its manifest names its files, and so goes last."""
    try:
        named = {*json.loads(folder.read(MANIFEST))["sha256"], MANIFEST}
    except (OSError, ValueError, KeyError, TypeError):
        named = set()
    ours = [name for name in _files(folder) if name in named or _IN_A_MODEL.fullmatch(name)]
    remove_files(folder, sorted(ours, key=lambda name: name == MANIFEST))


def remove_checkpoints(run: Folder) -> None:
    checkpoints = run / "checkpoints"
    if not is_link(checkpoints):
        for name in checkpoints.names():
            if name.isdigit() or name == "champion":
                remove_model(checkpoints / name)
        remove_files(checkpoints, [])


def remove_results(run: Folder) -> None:
    """All that a run wrote, but for the files that say whose folder it is."""
    remove_checkpoints(run)
    remove_model(run / "model")
    remove_files(run, [name for name in _files(run) if _IN_A_RUN.fullmatch(name)])


def _files(folder: Folder) -> Iterator[str]:
    """Relight makes no links, so what lies behind one is not its to delete."""
    if not folder.local:
        folder.fs.invalidate_cache()
        yield from (posixpath.relpath(path, folder.root) for path in folder.fs.find(folder.root))
    elif not is_link(folder):
        for parent, _, names in os.walk(folder.root):
            paths = (Path(parent, name) for name in names)
            yield from (str(p.relative_to(folder.root)) for p in paths if not p.is_symlink())


def remove_files(folder: Folder, names: list[str]) -> None:
    """The files, and the folders that this leaves empty."""
    for name in names:
        with suppress(FileNotFoundError):
            folder.fs.rm_file(folder.path(name))
    if folder.local:
        parents = {parent for name in names for parent in Path(name).parents} | {Path()}
        for parent in sorted(parents, reverse=True):
            with suppress(OSError):
                Path(folder.root, parent).rmdir()


def is_link(folder: Folder) -> bool:
    return folder.local and Path(folder.root).is_symlink()
