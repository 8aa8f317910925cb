"""Parquet files, read a row group at a time and large row groups in steps."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from relight.core.errors import InputError
from relight.core.parallel import threads
from relight.data.columns import values
from relight.data.columns.profile import Profile
from relight.data.columns.values import is_list, is_number, is_text
from relight.data.names import Names
from relight.data.readers.cursors import Chunks, read_range
from relight.data.readers.earlier_run import CHUNK, beside_predictions, neighbor_columns
from relight.data.readers.files import DataFile
from relight.data.readers.pieces import (
    PART_BYTES,
    STEP_BYTES,
    Findings,
    Layout,
    Part,
    Piece,
    Raw,
    ScanQuery,
    bytes_as_text,
    saved_index,
)
from relight.data.readers.runs import named
from relight.data.readers.spark_vectors import decoded, is_vector, stays_sparse
from relight.data.spec import FilesData

GLANCE_ROWS = 1024
"""A read that ends within this many rows of a piece decodes no more than that."""
DROPPED = "\0"
"""The name of a column that a file still holds, and its table no longer has."""
SPARK_TIME_UNIT = "us"  # In nanoseconds, years such as 9999 would wrap round.


@lru_cache(maxsize=32)
def _footer(file: DataFile) -> tuple[Any, pa.Schema]:
    with file.open() as stream:
        reader = pq.ParquetFile(stream, coerce_int96_timestamp_unit=SPARK_TIME_UNIT)
        return reader.metadata, reader.schema_arrow


def _names(file: DataFile) -> Names:
    schema = _footer(file)[1]
    if not file.table:
        return Names(named(schema), str(file))
    now = dict(file.table.columns)
    by_id = any(isinstance(key, int) for key in now)
    ids = [(column.metadata or {}).get(b"PARQUET:field_id") for column in schema]
    keys = [
        int(id_) if by_id and id_ else name for id_, name in zip(ids, schema.names, strict=True)
    ]
    return Names([now.get(key, DROPPED) for key in keys], str(file))


def _fields(file: DataFile, wanted: Iterable[str]) -> dict[str, pa.Field]:
    """Of those columns that the file itself holds."""
    names, schema = _names(file), _footer(file)[1]
    return {name: schema.field(at) for name in wanted if (at := names.find(name)) is not None}


def _deleted(file: DataFile, start: int, stop: int) -> Any:
    positions = np.frombuffer(file.table.deleted if file.table else b"", np.int64)
    return positions[slice(*np.searchsorted(positions, (start, stop)))] - start


def _decoded_bytes(group: Any) -> int:
    count = sum(group.column(i).num_values for i in range(group.num_columns))
    return int(max(group.total_byte_size, 8 * count, 1))


def _repetitive_text(metadata: Any, groups: range, schema: pa.Schema) -> list[str]:
    """The text columns that are stored as codes, and far quicker to read that way."""
    coded = {column.name for column in schema if is_text(column.type)}
    for group in map(metadata.row_group, groups if coded else ()):
        coded &= {
            chunk.path_in_schema
            for chunk in map(group.column, range(group.num_columns))
            if chunk.total_uncompressed_size < 3 * group.num_rows
            and not any("DELTA" in name for name in chunk.encodings)  # Arrow has no codes for it.
        }
    return list(coded)


def _glance(file: DataFile) -> tuple[frozenset[str], frozenset[str]]:
    """By their first rows: the columns of bytes that spell text, and those of sparse vectors."""
    metadata, schema = _footer(file)
    kinds = {column.name: values.decoded_type(column.type) for column in schema}
    names = [name for name, kind in kinds.items() if values.is_bytes(kind)]
    vectors = [name for name, kind in kinds.items() if is_vector(kind)]
    if not names and not vectors:
        return frozenset(), frozenset()
    with file.open() as stream:
        reader = pq.ParquetFile(stream, metadata=metadata, buffer_size=2**16, pre_buffer=False)
        for head in reader.iter_batches(GLANCE_ROWS, columns=names + vectors, use_threads=False):
            return (
                frozenset(name for name in names if is_text(bytes_as_text(head[name]).type)),
                frozenset(name for name in vectors if stays_sparse(head[name])),
            )
    return frozenset(), frozenset()


@dataclass
class ParquetPiece(Piece):
    file: DataFile
    groups: range
    first_row: int
    rows: int
    step: int
    text_in_bytes: frozenset[str] = frozenset()
    sparse_vectors: frozenset[str] = frozenset()

    def concurrent(self) -> bool:
        return True

    def own_columns(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Raw]:
        if not columns:
            yield {}
            return
        names, in_file = _names(self.file), _footer(self.file)[1].names
        spelled = {name: in_file[names.position(name)] for name in columns}
        stored = tuple(dict.fromkeys(spelled.values()))
        step = min(self.step, GLANCE_ROWS) if stop <= GLANCE_ROWS else self.step
        key = (self.file, self.groups, step, stored)
        batches = read_range(
            key, lambda: self._batches(stored, step), start, stop, last=stop == self.rows
        )
        for batch in batches:
            yield {name: self._column(batch, spelling) for name, spelling in spelled.items()}

    def _column(self, batch: pa.RecordBatch, name: str) -> Any:
        if is_vector(batch.column(name).type):
            return decoded(batch.column(name), name, sparse=name in self.sparse_vectors)
        if name not in self.text_in_bytes:
            return batch.column(name)
        if (text := values.cast_or_none(values.plain(batch.column(name)), pa.string())) is None:
            raise InputError(
                f"Column {name!r} starts as UTF-8 text, and has other bytes further down. "
                "Save it as text, or name it in data.exclude."
            )
        return text

    def _batches(self, columns: tuple[str, ...], step: int) -> Chunks:
        with pa.OSFile(self.file.url) if self.file.is_local else self.file.open() as stream:
            metadata, schema = _footer(self.file)
            coded = _repetitive_text(metadata, self.groups, schema)
            reader = pq.ParquetFile(
                stream,
                metadata=metadata,
                read_dictionary=coded,
                buffer_size=2**16,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=SPARK_TIME_UNIT,
            )
            if step == self.step and set(columns) <= set(coded):  # As in a scan for categories.
                step = max(step, min(8 * step, STEP_BYTES // (8 * len(columns))))
            elif step == self.step:
                step *= threads.step_factor(2 * STEP_BYTES, len(columns))
            at, shared = self.first_row, min(threads.count, len(columns)) > 1
            for group in self.groups:
                for batch in reader.iter_batches(step, [group], list(columns), use_threads=shared):
                    gone = _deleted(self.file, at, at := at + len(batch))
                    yield batch.take(np.delete(np.arange(len(batch)), gone)) if len(gone) else batch


@dataclass
class FirstRows(ParquetPiece):
    """The first rows of a file. A sample goes over them twice, and decodes them once."""

    columns: Raw = field(default_factory=dict)

    def own_columns(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Raw]:
        if new := [name for name in columns if name not in self.columns]:
            steps = list(super().own_columns(0, self.rows, new))
            self.columns |= {name: _joined([raw[name] for raw in steps]) for name in new}
        yield {name: self.columns[name][start:stop] for name in columns}


def _joined(steps: list[Any]) -> Any:
    if isinstance(steps[0], pa.Array):
        return pa.concat_arrays(steps)
    from scipy.sparse import vstack

    return vstack(steps, "csr")


@dataclass
class ParquetPart(Part):
    file: DataFile
    pieces: list[ParquetPiece]

    def scan(self, ask: ScanQuery) -> Findings:
        findings = Findings(pieces=list(self.pieces))
        declared = {} if ask.thorough else self._finite_numbers(ask)
        rows = sum(piece.rows for piece in self.pieces)
        first = self.pieces[0]
        glance = min(first.rows, first.step, GLANCE_ROWS)
        for name, (kind, gaps) in declared.items():
            if is_list(kind):
                findings.observe_piece(first, glance, [name], ask)
            else:
                narrow = kind == pa.float32() or kind.bit_width <= 16
                traits = {"fraction"} if pa.types.is_floating(kind) else set()
                traits |= set() if narrow else {"wide"}
                findings.profiles[name] = Profile(
                    rows, rows - gaps, rows - gaps, bad=gaps, traits=traits
                )
        if ask.carried:  # The first rows show their types, and for most that is all.
            only = ScanQuery((), ask.notation, carried=ask.carried)
            findings.observe_piece(first, glance, ask.carried, only)
            ask = replace(ask, carried=self._may_have_gaps(ask.carried))
        if rest := [name for name in ask.wanted if name not in declared]:
            for piece in self.pieces:
                findings.observe_piece(piece, piece.rows, rest, ask)
        fields = _fields(self.file, findings.profiles)
        for name, profile in findings.profiles.items():
            if name not in fields or not pa.types.is_dictionary(fields[name].type):
                profile.traits.discard("categorical")
        return findings

    def sample(self, ask: ScanQuery, rows: int) -> Findings:
        first = self.pieces[0]
        rows = min(first.rows, rows, first.step)
        head = FirstRows(**vars(replace(first, rows=rows, step=rows)))
        return ParquetPart(self.file, [head]).scan(replace(ask, thorough=True))

    def _chunks(self) -> Iterator[tuple[int, Any]]:
        """What the footer says of each column in each row group, after the group's rows."""
        groups = range(self.pieces[0].groups.start, self.pieces[-1].groups.stop)
        for group in map(_footer(self.file)[0].row_group, groups):
            yield from ((group.num_rows, group.column(at)) for at in range(group.num_columns))

    def _may_have_gaps(self, wanted: Sequence[str]) -> tuple[str, ...]:
        """Or too many digits for a float, among the columns of whole numbers and flags."""
        fields, doubtful = _fields(self.file, wanted), set()
        whole = {f.name for f in fields.values() if pa.types.is_integer(f.type) or f.type == "bool"}
        for _, chunk in self._chunks() if whole else ():
            if chunk.path_in_schema in whole and (
                not _is_finite(found := chunk.statistics)
                or found.null_count
                or max(-found.min, found.max) > 2**53
            ):
                doubtful.add(chunk.path_in_schema)
        return tuple(name for name, column in fields.items() if column.name in doubtful)

    def _finite_numbers(self, ask: ScanQuery) -> dict[str, tuple[pa.DataType, int]]:
        """The columns of numbers that the footer says enough about, with their missing values."""
        doubtful, lengths, gaps = set(), dict[str, int](), Counter[str]()
        for rows, chunk in self._chunks():
            if not rows:
                continue
            path, statistics = chunk.path_in_schema, chunk.statistics
            length = lengths.setdefault(path, chunk.num_values // rows)
            if _is_finite(statistics) and chunk.num_values == length * rows:
                gaps[path] += statistics.null_count
                if not statistics.null_count or (ask.takes_gaps and "." not in path):
                    continue
            doubtful |= {path, path.rsplit(".", 2)[0]}
        skippable = set(ask.columns) - ask.labelled - ask.doubted - {ask.id}
        return {
            name: (column.type, gaps[column.name])
            for name, column in _fields(self.file, skippable).items()
            if (is_number(column.type) or is_list(column.type)) and column.name not in doubtful
        }


def _is_finite(statistics: Any) -> bool:
    if statistics is None or not statistics.has_min_max or not statistics.has_null_count:
        return False
    ends = (statistics.min_raw, statistics.max_raw)
    return all(math.isfinite(end) for end in ends if isinstance(end, float))


def inspect(file: DataFile, spec: FilesData) -> Layout:
    metadata, schema = _footer(file)
    text, sparse = _glance(file)
    parts: list[ParquetPart] = []
    row = total_bytes = piece_bytes = part_bytes = 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        first, row = row, row + group.num_rows
        if not (rows := group.num_rows - len(_deleted(file, first, row))):
            piece_bytes += STEP_BYTES * group.num_rows  # No piece reaches across deleted groups.
            continue
        size = _decoded_bytes(group)
        if not parts or part_bytes > PART_BYTES:
            parts.append(ParquetPart(file, []))
            part_bytes = 0
        pieces = parts[-1].pieces
        if pieces and piece_bytes + size <= STEP_BYTES:
            pieces[-1].groups = range(pieces[-1].groups.start, index + 1)
            pieces[-1].rows += rows
            piece_bytes += size
        else:
            step = max(1, group.num_rows * STEP_BYTES // size)
            pieces.append(
                ParquetPiece(file, range(index, index + 1), first, rows, step, text, sparse)
            )
            piece_bytes = size
        part_bytes, total_bytes = part_bytes + size, total_bytes + size
    index_columns, carried_id, copied = saved_index(schema), None, list[str]()
    vectors = [column.name for column in schema if is_vector(column.type)]
    if is_predictions := bool(CHUNK.search(file.url)) and schema.names[:1] == ["row"]:
        index_columns = ["row"]
        carried_id, copied = beside_predictions(schema)
    return Layout(
        file,
        file.table.snapshot if file.table else "Parquet",
        [name for name in _names(file).names if name != DROPPED],
        row - len(_deleted(file, 0, row)),
        list(parts),
        total_bytes,
        index_columns=index_columns,
        carried_id=carried_id,
        copied=copied,
        row_numbers=neighbor_columns(schema) if is_predictions else [],
        new_readings=sorted(text) + vectors,
    )
