"""Opening an input file, and naming it when it is damaged or changes."""

import csv
import hashlib
import lzma
import re
import time
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, cast

import fsspec
import pyarrow as pa

from relight.core.errors import InputError

DAMAGE = (
    EOFError,
    csv.Error,
    OSError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    pa.ArrowException,
)

MEMBERS_ALWAYS_CHECKED = 100
MEMBERS_PER_SECOND = 500

_next_listing: dict[str, float] = {}


@dataclass(frozen=True)
class DataFile:
    """A file, or a Zarr folder, as it was when the run began."""

    url: str
    size: int
    stamp: str
    partitions: tuple[tuple[str, str | None], ...] = ()
    """Columns from Hive's key=value folders."""
    digest: str | None = None
    members: int = 0
    """How many files a Zarr folder has."""
    options: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def __str__(self) -> str:
        return re.sub(r"(?<=://)[^/@]*@|(?<=[^/])\?.*=.*", "", self.url)  # No credentials.

    @property
    def is_folder(self) -> bool:
        return self.members > 0

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    def locate(self) -> tuple[Any, str]:
        fs, path = fsspec.core.url_to_fs(self.url, **self.options)
        return fs, path

    def open(self) -> BinaryIO:
        if self.is_local:
            return Path(self.url).open("rb")
        fs, path = self.locate()
        stream = fs.open(path, "rb", block_size=2**20)
        weakref.finalize(stream, lambda: fs)  # An archive closes once its file system is freed.
        return cast(BinaryIO, stream)

    def with_digest(self) -> "DataFile":
        fs, path = self.locate()
        digest = hashlib.sha256()
        with self.reading(verify=False):
            for member in sorted(fs.find(path)) if self.is_folder else [path]:
                digest.update(member.removeprefix(path).encode() + fs.cat_file(member))
        return replace(self, digest=digest.hexdigest())

    def verify(self) -> None:
        if self.members > MEMBERS_ALWAYS_CHECKED:  # Listing them for every block is quadratic.
            if time.monotonic() < _next_listing.get(self.url, 0):
                return
            _next_listing[self.url] = time.monotonic() + self.members / MEMBERS_PER_SECOND
        fs, path = self.locate()
        fs.invalidate_cache(path)
        try:
            found = fs.find(path, detail=True) if self.is_folder else {path: fs.info(path)}
        except FileNotFoundError:
            raise InputError(f"{self} was removed during the run.") from None
        size, stamp = size_and_stamp([found[name] for name in sorted(found)])
        if size == self.size and (
            stamp == self.stamp or (self.digest and self.with_digest() == self)
        ):
            return
        raise InputError(f"{self} changed during the run. Run again once it is fully written.")

    @contextmanager
    def reading(self, *, verify: bool = True) -> Iterator[None]:
        """Blames this file for what goes wrong, and checks afterwards that it is unchanged."""
        try:
            yield
        except (InputError, *DAMAGE) as error:
            if verify:
                self.verify()
            if isinstance(error, PermissionError):
                raise InputError(f"{self} cannot be read: permission denied.") from error
            if isinstance(error, InputError):
                problem = str(error)
                raise InputError(
                    problem if str(self) in problem else f"{self}: {problem}"
                ) from None
            if _may_pass(error):
                raise
            raise InputError(f"{self} is damaged or cut short: {error}") from error
        if verify:
            self.verify()


def _may_pass(error: BaseException) -> bool:
    """Faults of the network, the disk or memory, which a retry may get past."""
    passing = isinstance(error, ConnectionError | TimeoutError | MemoryError)
    return passing or bool(getattr(error, "errno", None))


def size_and_stamp(infos: list[dict[str, Any]]) -> tuple[int, str]:
    keys = ("ETag", "etag", "mtime", "LastModified", "last_modified", "updated", "created")
    stamps = (next((str(info[key]) for key in keys if info.get(key)), "") for info in infos)
    stamp = hashlib.sha256(" ".join(stamps).encode()).hexdigest()[:24]
    return sum(info["size"] for info in infos), stamp
