"""Finding the files behind a path, folder, glob or URL."""

import difflib
import re
from typing import Any
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from relight.core.errors import InputError
from relight.data.files import DataFile, size_and_stamp


def list_files(url: str, options: dict[str, Any]) -> list[DataFile]:
    """The visible, non-empty files in natural order: part-2 comes before part-10."""
    shown = DataFile(url, 0, "")
    try:
        fs, path = fsspec.core.url_to_fs(url, **options)
        fs.invalidate_cache()
        root, found = _expand(fs, path.rstrip("/"))
    except Exception as error:  # Each file system has errors of its own.
        raise InputError(f"data.path: cannot open {shown}: {error}") from error
    if not found:
        raise InputError(f"data.path: found no file at {shown}.{_nearest(fs, path)}")
    if any("/_delta_log/" in name for name in found):
        raise InputError(
            f"data.path: {shown} is a Delta table, whose folder also keeps replaced rows. "
            "Export it as plain Parquet."
        )
    if any(info["size"] is None for info in found.values()):
        raise InputError(f"data.path: the server gives no size for {shown}. Download it first.")

    def describe(name: str, infos: list[dict[str, Any]]) -> DataFile:
        outer = url[url.index("::") :] if "::" in url else ""
        address = name if isinstance(fs, LocalFileSystem) else _address(fs, url, path, name) + outer
        size, stamp = size_and_stamp(infos)
        partitions = _partitions(name.removeprefix(root))
        return DataFile(
            address, size, stamp, partitions, None, 0 if name in found else len(infos), options
        )

    members = _group_zarr(found)
    files = [
        describe(name, members[name])
        for name in sorted(members, key=_natural)
        if name == path or not _is_hidden(name.removeprefix(root))
    ]
    if not any(file.size for file in files):
        raise InputError(f"data.path: {shown} has no rows: it holds only empty or hidden files.")
    return [file for file in files if file.size]


def _address(fs: Any, url: str, path: str, name: str) -> str:
    """A listed name as a URL, keeping any host and user that the file system strips."""
    first = url.split("::")[0].rstrip("/")
    if "://" in first and first.endswith(path):
        return first.removesuffix(path) + name
    return str(fs.unstrip_protocol(name))


def _expand(fs: Any, path: str) -> tuple[str, dict[str, dict[str, Any]]]:
    """The folder that the path starts from, and every file that it covers."""
    if fs.isfile(path):
        return path.rpartition("/")[0], {path: fs.info(path)}
    if fs.isdir(path) or not re.search(r"[*?\[]", path):
        root, matches = path, fs.find(path, detail=True)
    else:
        root, matches = re.split(r"[*?\[]", path)[0].rpartition("/")[0], fs.glob(path, detail=True)
    found: dict[str, dict[str, Any]] = {}
    for name, info in matches.items():
        if info.get("islink"):
            info = fs.info(name)
        found.update(fs.find(name, detail=True) if info["type"] == "directory" else {name: info})
    return root, found


def _group_zarr(found: dict[str, dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """Puts the files of each Zarr store under the name of its outermost folder."""
    splits = (name.rpartition("/") for name in found)
    stores = {folder for folder, _, leaf in splits if leaf in ("zarr.json", ".zarray", ".zgroup")}
    members: dict[str, list[dict[str, Any]]] = {}
    for name in sorted(found):
        folders = (name[: slash.start()] for slash in re.finditer("/", name)) if stores else ()
        owner = next((folder for folder in folders if folder in stores), name)
        members.setdefault(owner, []).append(found[name])
    return members


def _is_hidden(relative: str) -> bool:
    parts = relative.split("/")
    return any(part.startswith((".", "_", "~$")) and "=" not in part for part in parts)


def _partitions(relative: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (unquote(part).partition("=") for part in relative.split("/")[:-1])
    return tuple(
        (key, None if value == "__HIVE_DEFAULT_PARTITION__" else value)
        for key, equals, value in pairs
        if key and equals
    )


def _natural(name: str) -> list[str | int]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def _nearest(fs: Any, path: str) -> str:
    folder, _, leaf = path.rpartition("/")
    try:
        siblings = [name.rpartition("/")[2] for name in fs.ls(folder, detail=False)]
    except Exception:  # Only a hint is lost.
        return ""
    near = difflib.get_close_matches(leaf, set(siblings) - {leaf}, 1)
    return f" Did you mean {near[0]!r}?" if near else ""
