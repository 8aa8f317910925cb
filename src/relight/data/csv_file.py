"""CSV files as parts to scan and pieces to read."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from relight.core.data_spec import FilesData
from relight.data.csv_dialect import sniff
from relight.data.csv_rows import BadLineError, Place, Table
from relight.data.decimal_marks import mark_of, may_have_marks, usual_mark
from relight.data.files import DataFile
from relight.data.limits import MAX_LINE_BYTES
from relight.data.names import Names
from relight.data.pieces import (
    Ask,
    Findings,
    Layout,
    Part,
    Piece,
    Raw,
    partition_values,
    with_constants,
)
from relight.data.text_file import LINE_BREAK, open_text

PIECE_BYTES = 2 * 2**20
PIECE_ROWS = 2000  # Wide files take longer pieces, since each column costs a few calls.
PART_BYTES = 64 * 2**20
SAMPLE_BYTES = 2**16
USUAL_COMPRESSION = 4
DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
TOTAL = re.compile(r"(?i)\s*(grand )?(totals?|sum)\s*:?\s*")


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
    data = table.text.read(piece.begin, piece.end)
    if piece.regular:
        arrays = table.parse_regular(data, piece.begin, positions, piece.plain_numbers)
    else:
        parsed, _ = table.parse(data, piece.begin)
        arrays = [parsed[position] for position in positions]
    return dict(zip(columns, arrays, strict=True))


@dataclass(frozen=True)
class CsvPart(Part):
    """The rows that start from `begin` up to `until`."""

    table: Table
    file: DataFile
    begin: int
    until: int | None
    begin_is_guess: bool
    marks: dict[int, str]
    """Decimal marks by column, as far as the first rows prove them."""
    skip_footer: int | None
    row_bytes: float

    def starting_at(self, offset: int) -> Part:
        return replace(self, begin=offset, begin_is_guess=False)

    def sample(self, ask: Ask, rows: int) -> Findings:
        until = self.begin + int(min(rows * self.row_bytes, 2 * PIECE_BYTES)) + 1
        return replace(self, until=min(until, self.until or until)).scan(ask)

    def count_up_to(self, enough: int, ask: Ask) -> int:
        count, end = 0, self.begin
        with closing(self.table.text.chunks(end)) as stream:
            chunks = _without_footer(stream, self.skip_footer or 0)
            for data in self.table.cut(chunks, end, None, SAMPLE_BYTES):
                count += len(self.table.parse(data, end)[0][0])
                end += len(data)
                if count >= enough:
                    break
        return count

    def scan(self, ask: Ask) -> Findings:
        findings, last = Findings(), None
        with closing(self.table.text.chunks(self.begin - self.begin_is_guess)) as stream:
            begin, chunks = self._aligned(_without_footer(stream, self.skip_footer or 0))
            end = begin
            size = max(PIECE_BYTES, min(int(PIECE_ROWS * self.row_bytes), 8 * PIECE_BYTES))
            try:
                for data in self.table.cut(chunks, begin, self.until, size):
                    last = self._scan_piece(data, end, ask, findings) or last
                    end += len(data)
                if last and self.until is None and self.skip_footer is None:
                    _refuse_totals(*last)
            except BadLineError as error:
                findings.error = error
        findings.span = (begin, end)
        return findings

    def _aligned(self, chunks: Iterator[bytes]) -> tuple[int, Iterator[bytes]]:
        """Moves to the start of a line. Whether that starts a row is checked afterwards."""
        if not self.begin_is_guess:
            return self.begin, chunks
        data = b""
        for chunk in chunks:
            data += chunk
            if (line := LINE_BREAK.search(data)) and line.end() < len(data):
                return self.begin - 1 + line.end(), chain([data[line.end() :]], chunks)
            if len(data) > MAX_LINE_BYTES:
                break
        return self.begin - 1 + len(data), chunks

    def _scan_piece(
        self, data: bytes, begin: int, ask: Ask, findings: Findings
    ) -> tuple[list[pa.Array], Place] | None:
        columns, regular = self.table.parse(data, begin)
        if not (rows := len(columns[0])):
            return None
        locate = partial(Place, self.table, begin, 0, end=begin + len(data))
        names = Names(self.table.dialect.names, str(self.file))
        given = partition_values(self.file, ask.wanted)
        at = {name: names.position(name) for name in ask.wanted if name not in given}
        used = {name: at[name] for name in ask.columns if name in at}
        commas = self._comma_columns(used, columns, locate)
        raw = with_constants({name: columns[i] for name, i in at.items()}, given, rows)
        profiles = findings.observe(raw, ask, locate, commas)
        plain = frozenset(
            position
            for name, position in used.items()
            if "plain" in profiles[name].traits and name != ask.id and name not in ask.labelled
        )
        piece = CsvPiece(
            self.table, self.file, begin, begin + len(data), rows, regular, commas, plain
        )
        findings.pieces.append(piece)
        return columns, locate(rows - 1)

    def _comma_columns(
        self, used: dict[str, int], columns: list[pa.Array], locate: "partial[Place]"
    ) -> frozenset[str]:
        found: dict[int, str | int | None] = {}
        if len(set(self.marks.values())) != 1:
            unsettled = (i for i in used.values() if i not in self.marks)
            found = {i: mark_of(columns[i]) for i in unsettled if may_have_marks(columns[i])}
        found |= self.marks
        proven = {mark for mark in found.values() if isinstance(mark, str)}
        commas = set()
        for name, position in used.items():
            mark = found.get(position)
            if not isinstance(mark, str) and len(proven) == 1:
                (mark,) = proven
            if isinstance(mark, int):
                value = columns[position][mark].as_py()
                if proven or not usual_mark(value, self.table.dialect.delimiter):
                    problem = (
                        f"has {value!r} in column {name!r}, which may have a decimal mark or a "
                        'thousands separator. Set data.decimal to "." or ",".'
                    )
                    raise BadLineError(locate(mark), problem)
            if mark == ",":
                commas.add(name)
        return frozenset(commas)


def _without_footer(chunks: Iterator[bytes], lines: int) -> Iterator[bytes]:
    before = last = b""
    for chunk in chunks:
        if before:
            yield before
        before, last = last, chunk
    tail = (before + last).removesuffix(b"\x1a")  # DOS's end-of-file mark.
    for _ in range(lines):
        tail = tail.rstrip()
        tail = tail[: max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1]
    if tail:
        yield tail


def _refuse_totals(columns: list[pa.Array], place: Place) -> None:
    column = next((column for column in columns if column[-1].is_valid), columns[0])
    label = column[-1].as_py() or ""
    if TOTAL.fullmatch(label) and pc.sum(pc.equal(column, label)).as_py() == 1:
        problem = (
            "looks like a row of totals. Set data.skip_footer to 1 to skip it, or 0 to keep it."
        )
        raise BadLineError(place, problem)


def inspect(file: DataFile, spec: FilesData) -> Layout:
    text = open_text(file, spec.encoding)
    if (dialect := sniff(text, spec)) is None:
        return Layout(file, "CSV", [], 0, [])
    table = Table(text, dialect, spec.short_rows == "pad")
    with closing(text.chunks(dialect.begin)) as stream:
        chunks = _without_footer(stream, spec.skip_footer or 0)
        sample = next(table.cut(chunks, dialect.begin, None, SAMPLE_BYTES), b"")
    columns, _ = table.parse(sample, dialect.begin)
    found = (spec.decimal or (may_have_marks(c) and mark_of(c[:200])) for c in columns[:500])
    marks = {i: mark for i, mark in enumerate(found) if isinstance(mark, str)}
    row_bytes = max(1, len(sample)) / max(1, len(columns[0]))
    size = file.size * (USUAL_COMPRESSION if text.compression else 1) - dialect.begin
    count = max(1, round(size / PART_BYTES)) if text.seekable else 1
    begins = [dialect.begin + size * i // count for i in range(count)]
    parts: list[Part] = [
        CsvPart(
            table, file, begin, until, begin > dialect.begin, marks, spec.skip_footer, row_bytes
        )
        for begin, until in pairwise([*begins, None])
        if begin is not None and sample
    ]
    notices = []
    if dialect.skipped_lines and spec.skip_rows is None:
        notices.append("Skipped the lines above the table; data.skip_rows overrides that.")
    if not dialect.has_header and spec.header is None:
        notices.append(
            "Found no header: the columns are column_0 and so on; data.header overrides that."
        )
    description = _describe(table, "," in marks.values())
    rows = round(size / row_bytes) if sample else 0
    names = list(dialect.names)
    return Layout(
        file, description, names, rows, parts, size, False, dialect.has_header, notices=notices
    )


def _describe(table: Table, decimal_commas: bool) -> str:
    text, dialect = table.text, table.dialect
    facts = [
        DELIMITER_NAMES.get(dialect.delimiter, repr(dialect.delimiter)),
        "decimal commas" if decimal_commas else None,
        text.encoding,
        text.compression,
        f"table from line {dialect.skipped_lines + 1}" if dialect.skipped_lines else None,
        None if dialect.has_header else "no header",
    ]
    return f"CSV ({', '.join(filter(None, facts))})"
