"""Matrix Market files, through SciPy."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from relight.core.errors import InputError
from relight.data.limits import MAX_LINE_BYTES, check_size
from relight.data.readers.arrays.matrices import Matrix
from relight.data.readers.files import DataFile
from relight.data.readers.lines.cutting import cut, filled_lines
from relight.data.readers.text_file import TextFile, open_text

HEADER = re.compile(rb"(?i)(%%?MatrixMarket.*\n)(?:[ \t\r]*(?:%.*)?\n)*+[ \t]*\d.*\n?")


@dataclass
class _Entries(Matrix):
    """SciPy reads a whole file, so it gets each run of lines under a header of its own."""

    text: TextFile
    banner: bytes
    begin: int
    transposed: bool

    @property
    def values(self) -> Any:
        return self.node

    def entries(self) -> Iterator[tuple[Any, Any, Any]]:
        shape, left = self.shape[:: -1 if self.transposed else 1], len(self.node)
        for _, data in cut(self.text, self.begin):
            if count := len(filled_lines(data, "%")):
                left -= count
                run = _read(self.banner + b"%d %d %d\n" % (*shape, count) + data)
                places = (run.col, run.row) if self.transposed else (run.row, run.col)
                yield *places, run.data
        if left:
            total = len(self.node)
            raise EOFError(f"it has {total - left:,} entries, and its header promises {total:,}")


def _read(content: bytes) -> Any:
    from scipy.io import mmread

    try:
        return mmread(io.BytesIO(content.rstrip() + b"\n"))
    except OverflowError as error:
        raise ValueError(str(error)) from error


@lru_cache(maxsize=1)
def _dense(text: TextFile) -> Any:
    return _read(b"".join(text.chunks()))


def market_matrix(file: DataFile, *, transposed: bool = False) -> Matrix:
    from scipy.io import mminfo

    text = open_text(file, "cp1252")
    if not (header := HEADER.match(text.head(2**16)) or HEADER.match(text.head(MAX_LINE_BYTES))):
        raise ValueError("it has no Matrix Market header")
    rows, columns, count, layout, field, _ = mminfo(io.BytesIO(header[0]))
    if field == "complex":
        raise InputError(f"{file} holds complex numbers, not plain real ones.")
    shape, key = (columns, rows) if transposed else (rows, columns), (file, transposed)
    if layout == "array":
        check_size(8 * rows * columns, f"{file}, which is stored by columns,")
        return Matrix(_dense(text).T if transposed else _dense(text), "dense", shape, key)
    described = np.broadcast_to(np.zeros((), int if "integer" in field else float), count)
    return _Entries(described, "coo", shape, key, text, header[1], header.end(), transposed)
