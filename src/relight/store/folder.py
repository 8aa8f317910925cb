"""A folder on any fsspec file system, whose files appear whole or not at all."""

import errno
import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from relight.core.errors import InputError, StorageError

PARTIAL_PREFIX = ".partial-"
LONGEST_NAME = 255


class Folder:
    def __init__(self, url: str | os.PathLike[str]) -> None:
        self.fs, root = fsspec.url_to_fs(os.fspath(url))
        self.root: str = root.rstrip("/") or "/"
        self.local = isinstance(self.fs, LocalFileSystem)
        self.url: str = self.root if self.local else os.fspath(url).rstrip("/")

    def __reduce__(self) -> tuple[type["Folder"], tuple[str]]:
        return Folder, (self.url,)

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url}/{name}")

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name)

    def exists(self, name: str = "") -> bool:
        self.fs.invalidate_cache()
        return bool(self.fs.exists(self.path(name)))

    def names(self) -> list[str]:
        """The files and folders directly inside, sorted."""
        self.fs.invalidate_cache()
        try:
            paths = self.fs.ls(self.root, detail=False)
        except FileNotFoundError:
            return []
        return sorted(posixpath.basename(path.rstrip("/")) for path in paths)

    def open(self, name: str) -> IO[bytes]:
        file: IO[bytes] = self.fs.open(self.path(name), "rb")
        return file

    def read(self, name: str) -> bytes:
        return bytes(self.fs.cat_file(self.path(name)))

    def write(self, name: str, content: bytes | str) -> None:
        with self.create(name) as file:
            file.write(content.encode() if isinstance(content, str) else content)

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        """Open a file that takes its name only once the block ends without error."""
        with explain_write_errors(f"{self.url}/{name}"):
            if self.local:
                with _renamed_when_whole(Path(self.path(name))) as file:
                    yield file
                return
            # An object appears only once its upload is complete.
            with tempfile.NamedTemporaryFile() as spool:
                yield spool
                spool.flush()
                self.fs.makedirs(posixpath.dirname(self.path(name)), exist_ok=True)
                self.fs.put_file(spool.name, self.path(name))

    def remove(self, name: str = "") -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(self.path(name).rstrip("/"), recursive=True)

    def remove_partial_files(self, subfolders: Iterable[str]) -> None:
        """Delete what killed writers left. Only the holder of the run's lock may call this."""
        if self.local:
            root, pattern = Path(self.root), f"{PARTIAL_PREFIX}*"
            for path in chain(
                root.glob(pattern), *((root / sub).rglob(pattern) for sub in subfolders)
            ):
                path.unlink(missing_ok=True)


def open_folder(url: str, key: str) -> Folder:
    """A folder that the user named in the setting `key`."""
    remote = "://" in url
    if "::" in url and not remote:
        raise InputError(f"{key}: {url} holds '::', which would be read as a chain of URLs.")
    if remote and re.search(r"[*?\[]", url.rpartition("@")[2]):
        raise InputError(f"{key}: the URL of a folder cannot hold *, ? or [.")
    if any(len(part.encode(errors="replace")) > LONGEST_NAME for part in url.split("/")):
        raise InputError(f"{key}: a name in it is over {LONGEST_NAME} bytes.")
    try:
        folder = Folder(url)
        folder.exists()
    except Exception as error:  # Each file system has errors of its own.
        raise InputError(f"{key}: cannot open {url}: {error}") from error
    return folder


@contextmanager
def explain_write_errors(where: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageError(
                f"Cannot write {where}: the disk is full ({error.strerror}). "
                "Free some space and run the same command: it resumes."
            ) from error
        refused = PermissionError | NotADirectoryError | FileExistsError
        if isinstance(error, refused) or error.errno == errno.EROFS:
            raise StorageError(f"Cannot write {where}: {error.strerror or error}.") from error
        raise


@contextmanager
def _renamed_when_whole(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
