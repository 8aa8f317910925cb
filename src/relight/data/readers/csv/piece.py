"""A run of whole CSV rows that a scan has measured."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

import pyarrow as pa

from relight.data.columns.kinds import check_values
from relight.data.columns.profile import profile_column
from relight.data.columns.values import Notation
from relight.data.names import Names
from relight.data.readers.csv.rows import Place, Table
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

    def own_columns(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Raw]:
        yield {name: column[start:stop] for name, column in _parsed(self, tuple(columns)).items()}


@lru_cache(maxsize=1)  # The next block usually starts in the piece where this one ends.
def _parsed(piece: CsvPiece, columns: tuple[str, ...]) -> Raw:
    table, names = piece.table, Names(piece.table.dialect.names, str(piece.file))
    positions = [names.position(name) for name in columns]
    data = table.read(piece.begin, piece.end)
    if piece.regular:
        with suppress(pa.ArrowInvalid):
            arrays = table.parse_regular(data, piece.begin, positions, piece.plain_numbers)
            return dict(zip(columns, arrays, strict=True))
    parsed, _ = table.parse(data, piece.begin)
    locate = partial(Place, table, piece.begin, 0, end=piece.end)
    for name, position in zip(columns, positions, strict=True):
        if piece.regular and position in piece.plain_numbers:  # The scan only skimmed it.
            profile = profile_column(parsed[position], name, Notation(), locate, labels=False)
            check_values(name, profile, "number", "")
    return {name: parsed[position] for name, position in zip(columns, positions, strict=True)}
