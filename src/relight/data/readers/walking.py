"""Going through the folders that a path or glob covers, without losing any in silence.

fsspec's own walk and glob pass over links to folders, and over folders that they cannot list.
"""

import os
import re
from collections.abc import Iterator
from typing import Any

from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from relight.core.errors import InputError
from relight.core.outages import outage
from relight.data.readers.files import is_denial
from relight.data.readers.formats import ZARR_MARKS, is_never_data

Info = dict[str, Any]

WILDCARD = re.compile(r"[*?\[]")


def is_hidden(relative: str) -> bool:
    """As in Spark, where a partition's key may start with an underscore."""
    return any(
        part.startswith((".", "~$", "lost+found")) or (part.startswith("_") and "=" not in part)
        for part in relative.split("/")
    )


def info_or_none(fs: Any, path: str) -> Info | None:
    """Unlike `exists`, it does not take an outage or a refusal for an absent file."""
    try:
        info: Info = fs.info(path)
    except (FileNotFoundError, NotADirectoryError) as error:
        if outage(error) or is_denial(error):
            raise
        return None
    return info


class Walk:
    """`files` are those that the path covers, and `seen` is every name met below `root`."""

    def __init__(self, fs: Any, path: str) -> None:
        self.fs, self.local = fs, isinstance(fs, LocalFileSystem)
        self.files: dict[str, Info] = {}
        self.seen: set[str] = set()
        self.root, self._steps = path, list[str]()
        try:
            info = info_or_none(fs, path) if path else {"type": "directory"}
        except PermissionError:  # A bucket may allow its listing, and no question about a prefix.
            if self.local:
                raise
            info = None
        if info and info["type"] != "directory":
            self.root, self.files[path] = path.rpartition("/")[0], info
            return
        if not info and WILDCARD.search(path):
            self.root = WILDCARD.split(path)[0].rpartition("/")[0]
            self._steps = path.removeprefix(self.root).lstrip("/").split("/")
        elif not info and "http" in fs.protocol:
            return
        self._covers = re.compile(
            glob_translate(path)[:-2] + r"(/|\Z)" if self._steps else ""
        ).match
        self._descend(self.root, self._steps, (), in_store=False)

    def real(self, name: str) -> str:
        return os.path.realpath(name) if self.local else name

    def _descend(
        self, folder: str, steps: list[str], above: tuple[str, ...], *, in_store: bool
    ) -> None:
        """`steps` are what is left of the glob, and `above` the real folders that led here."""
        real = self.real(folder)
        if any(f"{each}/".startswith(f"{real.rstrip('/')}/") for each in above):
            return  # A link back up.
        bounded = bool(steps) and "**" not in steps[0]
        entries = dict(self._entries(folder, flat=self.fs.async_impl and not bounded))
        in_store = in_store or any(f"{folder}/{mark}" in entries for mark in ZARR_MARKS)
        self.seen.update(entries)
        step = re.compile(glob_translate(steps[0]) if bounded else "")
        for name, info in entries.items():
            leaf = name.rpartition("/")[2]
            if not step.match(leaf):
                continue
            skipped = is_hidden(leaf) and not in_store
            if info.get("islink") and not skipped:
                info = self._target(name)
            if info["type"] == "directory" and not skipped:
                rest = steps[1:] if bounded else steps
                self._descend(name, rest, (*above, real), in_store=in_store)
            elif info["type"] != "directory" and self._covers(name):
                self.files[name] = info

    def _entries(self, folder: str, *, flat: bool) -> Iterator[tuple[str, Info]]:
        """An object store lists all that lies below a folder in one go."""
        try:
            if flat:
                found = self.fs.find(folder, detail=True).values()
            else:
                found = self.fs.ls(folder or "/" * self.local, detail=True)
        except OSError as error:
            if outage(error):
                raise
            if isinstance(error, FileNotFoundError | NotADirectoryError) and folder == self.root:
                return
            raise InputError(
                f"data.path: the folder {folder} cannot be listed ({error.strerror or error}), so "
                "its rows would be lost. Give access to it, or leave it out with a glob."
            ) from error
        for info in found:
            if (name := info["name"].rstrip("/")) != folder:
                yield name, info | {"type": "directory"} if name != info["name"] else info

    def _target(self, link: str) -> Info:
        try:
            info: Info = self.fs.info(link)
        except OSError as error:
            if outage(error):
                raise
            if is_never_data(link):
                return {"type": "other", "size": 0}
            raise InputError(
                f"data.path: the link {link} leads nowhere ({error.strerror or error}), so its "
                "rows would be lost. Mend or remove it, or leave it out with a glob."
            ) from error
        return info
