"""Files that hold a matrix: .npy, .npz, Zarr, HDF5 and Matrix Market."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relight.core.errors import InputError
from relight.data.columns.profile import Profile
from relight.data.limits import MAX_FEATURES, check_limit
from relight.data.names import MATRIX, Names, listed, made_up
from relight.data.readers.arrays.annotations import (
    column_paths,
    feature_names,
    node_at,
    read_column,
)
from relight.data.readers.arrays.matrices import Matrix, as_matrix, is_array
from relight.data.readers.arrays.opening import FORMATS, opened
from relight.data.readers.files import DataFile
from relight.data.readers.pieces import (
    PART_BYTES,
    Findings,
    Layout,
    Part,
    Piece,
    Raw,
    ScanQuery,
    matrix_column,
)
from relight.data.spec import FilesData

COLUMN_STEP = 2**18


def _matrix(root: Any, file: DataFile, path: str) -> Matrix:
    return as_matrix(node_at(root, path), (file, path), f"{file} {path}".strip())


@dataclass(frozen=True)
class ArrayPiece(Piece, Part):
    file: DataFile
    kind: str
    given: str | None
    path: str
    """Of the matrix within the file; empty if the file is the matrix."""
    first_row: int
    rows: int
    by_rows: bool

    def concurrent(self) -> bool:
        return self.kind == "npy"  # The others may be compressed, or read under one lock.

    def slow_to_start(self) -> bool:
        return not self.by_rows

    def own_columns(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Raw]:
        start, stop = self.first_row + start, self.first_row + stop
        with opened(self.file, self.kind, self.given) as root:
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
        stored = {name: paths[found] for name in wanted if (found := beside.get(name)) is not None}
        if len(stored) == len(wanted):
            return stored, {}
        width = matrix.shape[1]
        inside = Names(feature_names(root, self.path, width) or made_up(width), str(self.file))
        return stored, {name: inside.position(name) for name in wanted if name not in stored}

    def scan(self, ask: ScanQuery) -> Findings:
        findings = Findings(pieces=[self])
        thorough = ask.thorough or (MATRIX in ask.doubted and self.by_rows)
        wanted = [name for name in ask.wanted if thorough or name != MATRIX]
        if wanted:
            findings.observe_piece(self, self.rows, wanted, ask)
        if not thorough:
            declared = findings.profiles[MATRIX] = self._declared()
            findings.carried[MATRIX] = Profile(1, stored=8 * max(declared.widths))
        return findings

    def sample(self, ask: ScanQuery, rows: int) -> Findings:
        return replace(self, rows=min(self.rows, rows)).scan(replace(ask, thorough=False))

    def _declared(self) -> Profile:
        with opened(self.file, self.kind, self.given) as root:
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
    if isinstance(root, dict) and isinstance(root.get("X"), Matrix):
        return "X"
    if node_at(root, given or "X") is not None:
        return given or "X"
    names = sorted(root.keys())
    matrices = [name for name in names if len(getattr(root[name], "shape", ())) == 2]
    if not given and len(matrices or names) == 1:
        return str((matrices or names)[0])
    problem = f"has no {given!r}" if given else "has no single matrix"
    raise InputError(f"{file} {problem}. It holds {listed(names)}; data.matrix names one.")


def inspect(file: DataFile, spec: FilesData) -> Layout:
    kind = str(spec.format)
    with opened(file, kind, spec.matrix) as root:
        path = _matrix_path(root, file, spec.matrix)
        matrix = _matrix(root, file, path)
        rows, width = matrix.shape
        check_limit(width, MAX_FEATURES, "features", str(file))
        names = feature_names(root, path, width)
        columns = [name for name in column_paths(root, rows) if name != path]
        side = root["side"] if isinstance(root, dict) and isinstance(root.get("var"), dict) else []
        size = math.prod(matrix.values.shape) * matrix.values.dtype.itemsize
        step = rows * PART_BYTES // max(size, 1) if matrix.by_rows else rows
        step = max(1, step // matrix.chunk_rows) * matrix.chunk_rows
        description = f"{FORMATS[kind][0]} ({matrix.layout}, {matrix.values.dtype.name})"
    parts: list[Part] = [
        ArrayPiece(file, kind, spec.matrix, path, first, min(step, rows - first), matrix.by_rows)
        for first in range(0, rows, step)
    ]
    layout = Layout(file, description, columns, rows, parts, size, named=names is not None)
    layout.matrix_names = names or made_up(width)
    if side and not spec.features:
        layout.index_columns = [layout.matrix_names[at] for at in side]
        left_out = listed(layout.index_columns)
        layout.notices.append(f"Left out {left_out}: no genes (data.features can name them).")
    return layout
