"""Files that hold a matrix: .npy, .npz, Zarr and .h5ad."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relight.core.errors import InputError
from relight.core.outages import wait_out
from relight.data.columns.profile import Profile
from relight.data.limits import MAX_FEATURES, check_limit
from relight.data.names import MATRIX, Names, listed, made_up
from relight.data.readers.arrays.annotations import column_paths, feature_names, read_column
from relight.data.readers.arrays.matrices import Matrix, as_matrix, is_array
from relight.data.readers.arrays.numpy_files import open_npy, open_npz
from relight.data.readers.files import DataFile
from relight.data.readers.pieces import (
    PART_BYTES,
    Ask,
    Findings,
    Layout,
    Part,
    Piece,
    Raw,
    matrix_column,
)
from relight.data.spec import FilesData

FORMAT_NAMES = {"npy": "NumPy array", "npz": "NumPy archive", "zarr": "Zarr", "h5ad": "HDF5"}
COLUMN_STEP = 2**18


@contextmanager
def _open_hdf5(file: DataFile) -> Iterator[Any]:
    import h5py

    with ExitStack() as stack:
        source = file.url if file.is_local else stack.enter_context(file.open())
        yield stack.enter_context(h5py.File(source, "r", locking=False))


@contextmanager
def _open_zarr(file: DataFile) -> Iterator[Any]:
    import zarr

    def root() -> Any:
        fs, path = file.locate()
        return zarr.open(path if file.is_local else fs.get_mapper(path), mode="r")

    yield _Unpickled(wait_out(root, file.url), file)


class _Unpickled:
    """A Zarr node that refuses the pickle codec, and waits out outages, as do all below it."""

    def __init__(self, node: Any, file: DataFile) -> None:
        self._node, self._file = node, file
        described = node.metadata.to_dict() if is_array(node) else {}
        if (
            "pickle"
            in str([described.get(key) for key in ("filters", "compressor", "codecs")]).lower()
        ):
            raise InputError(f"{file} holds pickled objects, which could run code.")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._node, name)

    def __contains__(self, path: str) -> bool:
        return wait_out(lambda: path in self._node, self._file.url)

    def keys(self) -> list[str]:
        return wait_out(lambda: list(self._node.keys()), self._file.url)

    def __getitem__(self, key: str | slice) -> Any:
        found = wait_out(lambda: self._node[key], self._file.url)
        return _Unpickled(found, self._file) if isinstance(key, str) else found


OPENERS = {"npy": open_npy, "npz": open_npz, "zarr": _open_zarr, "h5ad": _open_hdf5}


@contextmanager
def _opened(file: DataFile, kind: str) -> Iterator[Any]:
    try:
        with OPENERS[kind](file) as root:
            yield root
    except (KeyError, RuntimeError) as error:  # An absent member; a chunk that will not decode.
        raise ValueError(str(error)) from error


def _matrix(root: Any, file: DataFile, path: str) -> Matrix:
    return as_matrix(root[path] if path else root, (file, path), f"{file} {path}".strip())


@dataclass(frozen=True)
class ArrayRows(Piece, Part):
    file: DataFile
    kind: str
    path: str
    """Of the matrix within the file; empty if the file is the matrix."""
    first: int
    rows: int
    by_rows: bool

    def slow_to_start(self) -> bool:
        return not self.by_rows

    def own_columns(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Raw]:
        start, stop = self.first + start, self.first + stop
        with _opened(self.file, self.kind) as root:
            matrix = _matrix(root, self.file, self.path)
            stored, inside = self._find(root, matrix, [name for name in columns if name != MATRIX])
            for first in range(start, stop, COLUMN_STEP):
                span, at = slice(first, min(first + COLUMN_STEP, stop)), 0
                beside = {name: read_column(root, path, span) for name, path in stored.items()}
                if MATRIX not in columns and not inside:
                    yield beside
                    continue
                for rows in matrix.rows(span.start, span.stop):
                    raw = {name: column.slice(at, rows.shape[0]) for name, column in beside.items()}
                    raw |= {name: matrix_column(rows, i) for name, i in inside.items()}
                    yield raw | {MATRIX: rows}
                    at += rows.shape[0]

    def _find(
        self, root: Any, matrix: Matrix, wanted: list[str]
    ) -> tuple[dict[str, str], dict[str, int]]:
        """The paths of the columns beside the matrix, and the positions of those inside it."""
        if not wanted:
            return {}, {}
        paths = column_paths(root, matrix.shape[0])
        beside = Names(list(paths), str(self.file))
        stored = {
            name: paths[beside.spelling(name)] for name in wanted if beside.find(name) is not None
        }
        if len(stored) == len(wanted):
            return stored, {}
        width = matrix.shape[1]
        inside = Names(feature_names(root, self.path, width) or made_up(width), str(self.file))
        return stored, {name: inside.position(name) for name in wanted if name not in stored}

    def scan(self, ask: Ask) -> Findings:
        findings = Findings(pieces=[self])
        thorough = ask.thorough or (MATRIX in ask.doubted and self.by_rows)
        wanted = [name for name in ask.wanted if thorough or name != MATRIX]
        if wanted:
            findings.observe_piece(self, self.rows, wanted, ask, self.first)
        if not thorough:
            findings.profiles[MATRIX] = self._declared()
        return findings

    def sample(self, ask: Ask, rows: int) -> Findings:
        return replace(self, rows=min(self.rows, rows)).scan(replace(ask, thorough=False))

    def _declared(self) -> Profile:
        with _opened(self.file, self.kind) as root:
            matrix = _matrix(root, self.file, self.path)
            profile = Profile(self.rows, self.rows, widths={matrix.shape[1]: str(self.file)})
            if not np.can_cast(matrix.values.dtype, np.float32):
                profile.traits.add("wide")
            if matrix.layout != "dense":
                profile.traits.add("sparse")
                profile.stored = matrix.values.shape[0] * self.rows // matrix.shape[0]
        return profile


def _matrix_path(root: Any, file: DataFile, given: str | None) -> str:
    if is_array(root) or (not given and "data" in root and ("format" in root or "indptr" in root)):
        return ""
    if (given or "X") in root:
        return given or "X"
    names = sorted(root.keys())
    matrices = [name for name in names if len(getattr(root[name], "shape", ())) == 2]
    if not given and len(matrices or names) == 1:
        return str((matrices or names)[0])
    problem = f"has no {given!r}" if given else "has no single matrix"
    raise InputError(f"{file} {problem}. It holds {listed(names)}; data.matrix names one.")


def inspect(file: DataFile, spec: FilesData) -> Layout:
    kind = str(spec.format)
    with _opened(file, kind) as root:
        path = _matrix_path(root, file, spec.matrix)
        matrix = _matrix(root, file, path)
        rows, width = matrix.shape
        check_limit(width, MAX_FEATURES, "features", str(file))
        names = feature_names(root, path, width)
        columns = [name for name in column_paths(root, rows) if name != path]
        size = math.prod(matrix.values.shape) * matrix.values.dtype.itemsize
        step = rows * PART_BYTES // max(size, 1) if matrix.by_rows else rows
        step = max(1, step // matrix.chunk_rows) * matrix.chunk_rows
        description = f"{FORMAT_NAMES[kind]} ({matrix.layout}, {matrix.values.dtype.name})"
    parts: list[Part] = [
        ArrayRows(file, kind, path, first, min(step, rows - first), matrix.by_rows)
        for first in range(0, rows, step)
    ]
    layout = Layout(file, description, columns, rows, parts, size, named=names is not None)
    layout.matrix_names = names or made_up(width)
    return layout
