"""The arrays in .npy and .npz files, read by ranges of rows: no memory map and no pickle."""

import math
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from relight.core.arrays import parsing_a_header
from relight.core.errors import InputError
from relight.data.readers.arrays.scratch import Scratch
from relight.data.readers.cursors import Chunks, read_range
from relight.data.readers.files import DataFile

CHUNK_BYTES = 2**20


class NpyArray:
    """Takes slices of its first axis."""

    def __init__(
        self, file: DataFile, stream: Any, member: zipfile.ZipInfo | None, header: IO[bytes]
    ) -> None:
        self.file, self.stream, self.member = file, stream, member
        old = npy.read_magic(header) == (1, 0)
        read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        with parsing_a_header:
            self.shape, fortran, self.dtype = read_header(header)
        self.by_column = fortran and len(self.shape) == 2
        self.offset = header.tell()
        size = member.file_size if member else file.size
        if (
            not self.dtype.hasobject
            and self.offset + math.prod(self.shape) * self.dtype.itemsize > size
        ):
            raise EOFError(f"its header promises an array of shape {self.shape}")
        self.compressed = member is not None and member.compress_type != zipfile.ZIP_STORED
        if member and not self.compressed:
            stream.seek(member.header_offset + 26)  # The lengths of the name and the extra field.
            self.offset += member.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))

    def __getitem__(self, rows: slice) -> Any:
        if self.dtype.hasobject:
            raise InputError(f"{self.file} holds pickled objects, which could run code.")
        length, *rest = self.shape or (1,)
        start, stop, _ = rows.indices(length)
        if not self.by_column:
            return self._fill(np.empty((stop - start, *rest), self.dtype), start * math.prod(rest))
        columns = np.empty((*rest, stop - start), self.dtype)
        for i, column in enumerate(columns):
            self._fill(column, i * length + start)
        return columns.T

    def _fill(self, out: Any, first: int) -> Any:
        target = memoryview(out.reshape(-1).view(np.uint8))
        begin = self.offset + first * self.dtype.itemsize
        if self.member is None or not self.compressed:
            self.stream.seek(begin)
            if self.stream.readinto(target) < len(target):
                raise EOFError("it ends before its last row")
        elif self.by_column:
            target[:] = _unpacked(self.file, self.member.filename).read(begin, len(target))
        else:
            key, at = (self.file, self.member.filename), 0
            end = begin + len(target)
            last = end == self.member.file_size
            for chunk in read_range(key, lambda: _inflate(*key), begin, end, last=last):
                target[at : (at := at + len(chunk))] = chunk
        return out


def _inflate(file: DataFile, member: str) -> Chunks:
    with file.open() as stream, zipfile.ZipFile(stream) as archive, archive.open(member) as data:
        yield from iter(lambda: data.read(CHUNK_BYTES), b"")


@lru_cache(maxsize=1)
def _unpacked(file: DataFile, member: str) -> Scratch:
    """Rows of a compressed column-major array cannot be read in order, so it goes to disk."""
    scratch = Scratch()
    for chunk in _inflate(file, member):
        scratch.append(chunk)
    return scratch


@contextmanager
def open_npy(file: DataFile) -> Iterator[Any]:
    with file.open() as stream:
        array = NpyArray(file, stream, None, stream)
        if (end := array.offset + math.prod(array.shape) * array.dtype.itemsize) < file.size:
            stream.seek(end)
            if stream.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
                raise InputError(
                    f"{file} holds several arrays, one after another. "
                    "Save them as one, or each in a file of its own."
                )
        yield array


@contextmanager
def open_npz(file: DataFile) -> Iterator[Any]:
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        arrays = {}
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as header:
                    arrays[member.filename[:-4]] = NpyArray(file, stream, member, header)
        yield arrays
