"""Refusing the files of a table whose log, and not its folder, says which rows it has."""

from collections.abc import Iterable

from relight.core.errors import InputError
from relight.data.readers.walking import Walk

MARKS = {"_delta_log": "a Delta", "metadata": "an Iceberg", ".hoodie": "a Hudi"}


def refuse_tables(walk: Walk, names: Iterable[str]) -> None:
    """Looks in every folder above these files, since a glob or a link can point into a table."""
    parents = {each.rpartition("/")[0] for name in names for each in (name, walk.real(name))}
    walked = {folder for name in walk.seen for folder in _with_ancestors(name)}
    for folder in sorted({folder for parent in parents for folder in _with_ancestors(parent)}):
        listed = f"{folder}/".startswith(f"{walk.root}/")
        for mark, kind in MARKS.items():
            log = f"{folder}/{mark}"
            if (log in walked or not listed) and _is_log(walk, log):
                raise InputError(
                    f"data.path: {folder} is {kind} table, whose folder also keeps deleted and "
                    "replaced rows. Export it as plain Parquet."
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
