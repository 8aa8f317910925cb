"""Rows of a stored matrix: dense, CSR, CSC or COO, in NumPy, HDF5 or Zarr arrays."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from relight.core.errors import InputError
from relight.core.parallel import threads
from relight.data.readers.arrays.scratch import Scratch

STEP_BYTES = 4 * 2**20
ENTRIES_PER_STEP = 2**20
ENTRIES_PER_BAND = 2**20


def is_array(node: Any) -> bool:
    return hasattr(node, "dtype")


def attribute(node: Any, name: str, default: Any = "") -> Any:
    """As text, though R and older writers store a string as bytes of a fixed length."""
    value = np.asarray(getattr(node, "attrs", {}).get(name, default))
    return (np.char.decode(value) if value.dtype.kind == "S" else value).tolist()


def _cuts(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    """At multiples of `step`, so that no stored chunk is decoded twice."""
    while start < stop:
        yield start, (start := min(stop, (start // step + 1) * step))


def _native(array: Any) -> Any:
    """In a type that SciPy and Arrow take."""
    kind = np.dtype(np.float32) if array.dtype.str[1:] == "f2" else array.dtype.newbyteorder("=")
    return array.astype(kind, copy=False)


@dataclass
class Matrix:
    """`node` is an array, or a group of the arrays of a sparse matrix."""

    node: Any
    layout: str
    shape: tuple[int, int]
    key: Hashable

    @property
    def values(self) -> Any:
        return self.node if self.layout == "dense" else self.node["data"]

    @property
    def by_rows(self) -> bool:
        return self.layout in ("dense", "csr")

    @property
    def chunk_rows(self) -> int:
        return int((getattr(self.node, "chunks", None) or (1,))[0])

    def rows(self, start: int, stop: int) -> Iterator[Any]:
        if self.layout == "dense":
            return self._dense(start, stop)
        return self._csr(start, stop) if self.by_rows else _regrouped(self).rows(start, stop)

    def _dense(self, start: int, stop: int) -> Iterator[Any]:
        size = STEP_BYTES * threads.step_factor(STEP_BYTES, columns=1)
        step = size // (self.shape[1] * self.node.dtype.itemsize)
        for first, last in _cuts(start, stop, max(1, step // self.chunk_rows) * self.chunk_rows):
            yield _native(self.node[first:last]).reshape(last - first, self.shape[1])

    def _csr(self, start: int, stop: int) -> Iterator[Any]:
        from scipy.sparse import csr_matrix

        pointers, at = self.node["indptr"][start : stop + 1].astype(np.int64), 0
        while at < stop - start:
            end = max(
                at + 1, int(np.searchsorted(pointers, pointers[at] + ENTRIES_PER_STEP, "right")) - 1
            )
            span = slice(int(pointers[at]), int(pointers[end]))
            arrays = (
                _native(self.values[span]),
                self.node["indices"][span],
                pointers[at : end + 1] - pointers[at],
            )
            rows = csr_matrix(arrays, shape=(end - at, self.shape[1]))
            rows.check_format()  # SciPy's routines trust the indices.
            yield rows
            at = end

    def entries(self) -> Iterator[tuple[Any, Any, Any]]:
        """The rows, columns and values of a CSC or COO matrix, in stored order."""
        pointers = self.node["indptr"][:] if self.layout == "csc" else None
        for first, last in _cuts(0, self.values.shape[0], ENTRIES_PER_STEP):
            if pointers is None:
                rows, columns = self.node["row"][first:last], self.node["col"][first:last]
            else:
                rows = self.node["indices"][first:last]
                counts = np.diff(pointers.astype(np.int64).clip(first, last))
                columns = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
            yield rows, columns, _native(self.values[first:last])


class _Bands:
    """A matrix's entries, sorted on disk into bands of rows in a single pass."""

    def __init__(self, matrix: Matrix) -> None:
        self.shape, self.scratch = matrix.shape, Scratch()
        count = min(2**16, math.ceil(matrix.values.shape[0] / ENTRIES_PER_BAND) or 1)
        self.height = math.ceil(self.shape[0] / count)
        value = _native(np.empty(0, matrix.values.dtype)).dtype
        self.entry = np.dtype([("row", np.int32), ("column", np.int32), ("value", value)])
        self.runs = []
        for rows, columns, values in matrix.entries():
            if rows.min() < 0 or rows.max() >= self.shape[0]:
                raise ValueError("a row index lies outside the matrix")
            bands, within = np.divmod(rows, self.height)
            entries = np.empty(len(rows), self.entry)
            entries["row"], entries["column"], entries["value"] = within, columns, values
            begin = self.scratch.append(
                entries[np.argsort(bands.astype(np.uint16), kind="stable")].tobytes()
            )
            sizes = np.bincount(bands, minlength=count) * self.entry.itemsize
            self.runs.append(np.cumsum([begin, *sizes]))

    def rows(self, start: int, stop: int) -> Iterator[Any]:
        from scipy.sparse import csr_matrix

        for first, last in _cuts(start, stop, self.height):
            band, skipped = divmod(first, self.height)
            runs = (self.scratch.read(run[band], run[band + 1] - run[band]) for run in self.runs)
            entries = np.frombuffer(b"".join(runs), self.entry)
            rows = entries["row"] - skipped
            wanted = (rows >= 0) & (rows < last - first)
            places = rows[wanted], entries["column"][wanted]
            yield csr_matrix((entries["value"][wanted], places), (last - first, self.shape[1]))


_latest: dict[Hashable, _Bands] = {}


def _regrouped(matrix: Matrix) -> _Bands:
    if (bands := _latest.get(matrix.key)) is None:
        _latest.clear()
        bands = _latest[matrix.key] = _Bands(matrix)
    return bands


def as_matrix(node: Any, key: Hashable, where: str) -> Matrix:
    if isinstance(node, Matrix):
        return node
    if is_array(node):
        layout, shape = "dense", (*node.shape, 1) if len(node.shape) == 1 else node.shape
    elif isinstance(node, dict):  # SciPy's .npz.
        stored = node["format"][:][0]
        layout, shape = (
            stored.decode() if isinstance(stored, bytes) else str(stored),
            node["shape"][:],
        )
    else:
        stored = attribute(node, "encoding-type") or attribute(node, "h5sparse_format")
        layout = "".join(stored).removesuffix("_matrix")
        shape = attribute(node, "shape") or attribute(node, "h5sparse_shape")
    if layout not in ("dense", "csr", "csc", "coo"):
        raise InputError(
            f"{where} has a layout that cannot be read by rows. Save it dense or as CSR."
        )
    if len(shape) != 2 or not shape[1]:
        raise InputError(f"{where} has the shape {tuple(map(int, shape))}, not rows by columns.")
    matrix = Matrix(node, layout, (int(shape[0]), int(shape[1])), key)
    if matrix.values.dtype.kind == "O":
        raise InputError(
            f"{where} holds pickled objects, which could run code. Save it as numbers."
        )
    if matrix.values.dtype.kind not in "biuf" or matrix.values.dtype.itemsize > 8:
        raise InputError(f"{where} holds {matrix.values.dtype}, not plain real numbers.")
    return matrix
