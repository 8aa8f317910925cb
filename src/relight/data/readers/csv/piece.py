"""A run of whole CSV rows that a scan has measured."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from relight.core.parallel import threads
from relight.data.columns.values import Notation
from relight.data.names import Names
from relight.data.readers.csv.rows import Table
from relight.data.readers.files import DataFile
from relight.data.readers.pieces import Piece, Raw


@dataclass(frozen=True)
class CsvPiece(Piece):
    table: Table
    file: DataFile
    begin: int
    end: int
    rows: int
    regular: bool
    comma_columns: frozenset[str]
    plain_numbers: frozenset[int] = frozenset()
    """The columns that the parser can convert by itself."""

    def decimal_commas(self) -> frozenset[str]:
        return self.comma_columns

    def concurrent(self) -> bool:
        return self.table.text.seekable

    def own_columns(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Raw]:
        raw = scanned.take(self, last=stop == self.rows)
        if not raw or raw.keys() < {*raw, *columns}:
            raw = _parsed(self, tuple(columns))
        yield {name: raw[name][start:stop] for name in columns}


class _Scanned:
    """What this worker's scan parsed, so that the first read need not parse it again."""

    def __init__(self) -> None:
        self._pieces: dict[CsvPiece, tuple[Raw, int]] = {}
        self._bytes, self._lock = 0, threading.Lock()

    def keep(self, piece: CsvPiece, raw: Raw) -> None:
        size = sum(column.get_total_buffer_size() for column in raw.values())
        with self._lock:
            if self._bytes + size <= threads.spare_bytes and piece not in self._pieces:
                self._pieces[piece], self._bytes = (raw, size), self._bytes + size

    def take(self, piece: CsvPiece, *, last: bool) -> Raw:
        with self._lock:
            raw, size = (self._pieces.pop if last else self._pieces.get)(piece, ({}, 0))
            self._bytes -= size * last
        return raw


scanned = _Scanned()


def forget_scanned() -> None:
    """The workers of an attached cluster outlive the run."""
    scanned.__init__()  # type: ignore[misc]


@lru_cache(maxsize=1)  # The next block usually starts in the piece where this one ends.
def _parsed(piece: CsvPiece, columns: tuple[str, ...]) -> Raw:
    table, names = piece.table, Names(piece.table.dialect.names, str(piece.file))
    positions = [names.position(name) for name in columns]
    data = table.read(piece.begin, piece.end)
    if piece.regular:
        arrays = table.parse_regular(data, piece.begin, positions, piece.plain_numbers, Notation())
        return dict(zip(columns, arrays, strict=True))
    parsed, _ = table.parse(data, piece.begin)
    return {name: parsed[position] for name, position in zip(columns, positions, strict=True)}
