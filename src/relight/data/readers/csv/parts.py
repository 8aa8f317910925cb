"""Cutting a CSV file into parts, and scanning each into pieces."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from relight.core.parallel import threads
from relight.data.columns.profile import Locate, Profile
from relight.data.columns.values import (
    Notation,
    cast_or_none,
    has_leading_zeros,
    is_text,
    without,
)
from relight.data.limits import MAX_LINE_BYTES
from relight.data.names import Names
from relight.data.readers.csv.alike import may_have_leading_zeros, written_alike
from relight.data.readers.csv.decimal_marks import comma_columns, proven_marks
from relight.data.readers.csv.dialect import sniff
from relight.data.readers.csv.header import is_word
from relight.data.readers.csv.last_row import check_last_row
from relight.data.readers.csv.on_gpu import MOST_CELLS
from relight.data.readers.csv.piece import CsvPiece
from relight.data.readers.csv.rows import BadLineError, CsvTable, Place, WholeRows
from relight.data.readers.files import DataFile
from relight.data.readers.parsed import scanned
from relight.data.readers.pieces import (
    Findings,
    Layout,
    Part,
    ScanQuery,
    constant_columns,
    with_constants,
)
from relight.data.readers.text_file import LINE_BREAK, TextFile, open_text
from relight.data.spec import FilesData

PIECE_BYTES = 8 * 2**20
PIECE_ROWS = 2000  # Wide files take longer pieces, since each column costs a few calls.
PART_BYTES = 64 * 2**20
SAMPLE_BYTES, SAMPLED_COLUMNS = 2**16, 1000
COUNTED_BYTES = 32 * 2**20  # Beyond it, the count is left to the scan.
USUAL_COMPRESSION = 4
DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


@dataclass(frozen=True)
class CsvPart(Part):
    """The rows that start from `begin` up to `until`."""

    table: CsvTable
    file: DataFile
    begin: int
    until: int | None
    marks: dict[int, str]
    """Decimal marks by column, as far as the first rows prove them."""
    numbers: frozenset[int]
    """The columns whose first rows are plain numbers."""
    skip_footer: int | None
    row_bytes: float
    begin_is_guess: bool = False

    def starting_at(self, offset: int) -> Part:
        return replace(self, begin=offset, begin_is_guess=False)

    def layout_of(self, file: DataFile, own: Layout, spec: FilesData) -> Layout | None:
        if not (alike := written_alike(self.table, self.numbers, file, spec)):
            return None
        table, body = alike
        delimiter, rows = table.dialect.delimiter, max(1, body.count(b"\n"))
        points = delimiter == "," and b'"' not in body and len(self.marks) == table.dialect.width
        if not points or own.decimal_marks != {"."} or may_have_leading_zeros(body, delimiter):
            return _layout(table, file.size, spec)
        part = replace(self, table=table, file=file, until=None, row_bytes=len(body) / rows)
        return replace(own, file=file, rows=rows, parts=[part], decoded_bytes=len(body))

    def sample(self, ask: ScanQuery, rows: int) -> Findings:
        until = self.begin + int(min(rows * self.row_bytes, PIECE_BYTES / 2)) + 1
        head = replace(self, until=min(until, self.until or until))
        return head.scan(replace(ask, thorough=ask.thorough or len(ask.columns) <= SAMPLED_COLUMNS))

    def bytes_up_to(self, enough: int) -> int | None:
        if not self.table.text.compressed:
            return None
        size = 0
        with closing(self.table.text.chunks()) as chunks:
            while size < enough and (chunk := next(chunks, b"")):
                size += len(chunk)
        return size

    def count_up_to(self, enough: int) -> int:
        count, end = 0, self.begin
        with closing(self.table.text.chunks(end)) as stream:
            chunks = _without_footer(stream, self.skip_footer or 0)
            for data in self.table.cut(chunks, end, None, SAMPLE_BYTES):
                count += len(self.table.parse(data, end)[0][0])
                end += len(data)
                if count >= enough or end > COUNTED_BYTES:
                    return enough
        return count

    def scan(self, ask: ScanQuery) -> Findings:
        findings, last, counted = Findings(), None, dict[str, Profile]()
        with closing(
            self.table.text.chunks(self.begin - self.begin_is_guess, large=threads.count > 2)
        ) as stream:
            begin, chunks = self._aligned(_without_footer(stream, self.skip_footer or 0))
            end = begin
            try:
                for data in self.table.cut(chunks, begin, self.until, self._piece_bytes()):
                    last = self._scan_piece(data, end, ask, findings, counted) or last
                    end += len(data)
                if last and self.until is None and self.skip_footer is None:
                    columns, commas, place = last
                    dialect = self.table.dialect
                    whole = place.offset == dialect.begin and len(columns) == len(dialect.names)
                    findings.notices = check_last_row(columns, commas, place, whole=whole)
            except BadLineError as error:
                findings.error = error
        mixed = {name: counted.pop(name) for name in findings.profiles if name in counted}
        findings.add(Findings(profiles=mixed))
        findings.profiles |= counted
        findings.span = (begin, end)
        return findings

    def _piece_bytes(self) -> int:
        """With short pieces, many threads queue for the interpreter, above all beside a GPU."""
        size = max(PIECE_BYTES, min(int(PIECE_ROWS * self.row_bytes), 2 * PIECE_BYTES))
        if threads.count <= 2:
            return size
        affordable = threads.spare_bytes // threads.count // 8 * threads.has_a_gpu
        by_cells = int(MOST_CELLS / 2 * self.row_bytes / self.table.dialect.width)
        return max(size * 7 // 4, min(affordable, by_cells, PART_BYTES * 3 // 2))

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
        self,
        data: WholeRows,
        begin: int,
        ask: ScanQuery,
        findings: Findings,
        counted: dict[str, Profile],
    ) -> tuple[dict[int, pa.Array], set[int], Place] | None:
        """Returns the parsed columns, those with decimal commas, and the last row's place.

        A column of finite numbers and gaps is only counted, in `counted`.
        """
        names = Names(self.table.dialect.names, str(self.file))
        given = constant_columns(self.file, ask.wanted)
        at = {name: names.position(name) for name in ask.wanted if name not in given}
        as_text = {i for name, i in at.items() if name in ask.labelled or name == ask.id}
        as_text |= {at[name] for name in ask.carried if name in at}
        numbers = frozenset() if ask.thorough or ask.notation.missing_values else self.numbers
        numbers -= {i for name, i in at.items() if name in ask.doubted}
        parsed, regular = self.table.parse_typed(data, begin, numbers - as_text, ask.notation), True
        if parsed is None:
            parsed, regular = self.table.parse(data, begin)
        if not (rows := len(parsed[0])):
            return None
        columns = {i: each for i, each in enumerate(parsed) if is_text(each.type)}
        end = begin + len(data)
        locate = partial(Place, self.table, begin, 0, end=end)
        used = {name: at[name] for name in (*ask.columns, *ask.carried) if name in at}
        read = {name: parsed[i] for name, i in at.items()}
        commas = comma_columns(
            {name: (read[name], self.marks.get(i)) for name, i in used.items() if i in columns},
            set(self.marks.values()),
            self.table.dialect.delimiter,
            locate,
        )
        clean = _finite({name: read[name] for name, i in used.items() if i not in columns})
        others = {name: column for name, column in read.items() if name not in clean}
        profiles = findings.observe(with_constants(others, given, rows), ask, locate, commas)
        for name in clean:
            _count(counted.setdefault(name, Profile(traits={"wide"})), read[name], locate)
        plain = {
            i
            for name, i in used.items()
            if i not in as_text and (i not in columns or "plain" in profiles[name].traits)
        }
        numbers = _shared(frozenset(plain))
        broken = () if regular else self.table.ragged_rows(data, begin)
        piece = CsvPiece(self.table, self.file, begin, end, rows, regular, commas, numbers, broken)
        findings.pieces.append(piece)
        scanned.keep(piece, read)
        return columns, {used[name] for name in commas}, locate(rows - 1)


def _finite(columns: dict[str, pa.Array]) -> set[str]:
    """One call usually settles them all, and so threads do not queue for the interpreter."""

    def add_up(*some: pa.Array) -> bool:
        return math.isfinite(pc.sum(pa.chunked_array(some, pa.float64()), min_count=0).as_py())

    filled = {name for name, column in columns.items() if column.null_count < len(column)}
    return filled if add_up(*columns.values()) else {n for n in filled if add_up(columns[n])}


def _count(profile: Profile, column: pa.Array, locate: Locate) -> None:
    if column.null_count and not profile.bad:
        profile.examples["missing"] = locate(pc.index(column.is_null(), True).as_py())
    profile.rows, profile.bad = profile.rows + len(column), profile.bad + column.null_count
    profile.present = profile.numbers = profile.rows - profile.bad


@lru_cache(maxsize=8)
def _shared(columns: frozenset[int]) -> frozenset[int]:
    """One object for equal sets, so that thousands of pieces do not each keep a copy."""
    return columns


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


def inspect(file: DataFile, spec: FilesData) -> Layout:
    text = open_text(file, spec.encoding)
    return inspect_text(text, file.size * (USUAL_COMPRESSION if text.compressed else 1), spec)


def inspect_text(text: TextFile, size: int, spec: FilesData) -> Layout:
    if (dialect := sniff(text, spec)) is None:
        return Layout(text.file, "CSV", [], 0, [])
    return _layout(CsvTable(text, dialect, spec.short_rows == "pad", spec.sets_aside), size, spec)


def _layout(table: CsvTable, size: int, spec: FilesData) -> Layout:
    text, dialect, file = table.text, table.dialect, table.text.file
    with closing(text.chunks(dialect.begin)) as stream:
        chunks = _without_footer(stream, spec.skip_footer or 0)
        sample = bytes(next(table.cut(chunks, dialect.begin, None, SAMPLE_BYTES), b""))
    columns, _ = table.parse(sample, dialect.begin)
    if spec.decimal or (dialect.delimiter == "," and b'"' not in sample):
        marks = dict.fromkeys(range(len(columns)), str(spec.decimal or "."))
    else:
        marks = proven_marks(columns)
    pointed = set(marks.values()) == {"."} or (not marks and dialect.delimiter == ",")
    numbers = frozenset(
        i
        for i, column in enumerate(columns if pointed else ())
        if column.null_count < len(column)
        and cast_or_none(without(column, Notation().missing_numbers()), pa.float64()) is not None
        and not has_leading_zeros(column)
    )
    row_bytes = max(1, len(sample)) / max(1, len(columns[0]))
    size -= dialect.begin
    count = max(1, round(size / PART_BYTES)) if text.seekable else 1
    begins = [dialect.begin + size * i // count for i in range(count)]
    whole = CsvPart(table, file, dialect.begin, None, marks, numbers, spec.skip_footer, row_bytes)
    parts: list[Part] = [
        replace(whole, begin=begin, until=until, begin_is_guess=begin > dialect.begin)
        for begin, until in zip(begins, [*begins[1:], None], strict=True)
        if sample
    ]
    notices = []
    if dialect.skipped_lines and spec.skip_rows is None:
        notices.append("Skipped the lines above the table; data.skip_rows overrides that.")
    if dialect.has_units:
        notices.append("Skipped the row of units below the header; data.skip_rows keeps it.")
    if not dialect.has_header and spec.header is None:
        notices.append(
            "Found no header: the columns are column_0 and so on; data.header overrides that."
        )
    if dialect.has_header and spec.header is None and not is_word(dialect.names[-1]):
        notices.append("Took the first row's numbers as names; data.header overrides that.")
    description = _describe(table, "," in marks.values())
    rows = round(size / row_bytes) if sample else 0
    names = list(dialect.names)
    titled = dialect.skipped_lines and not dialect.has_header and spec.skip_rows is None
    return Layout(
        file,
        description,
        names,
        rows,
        parts,
        size,
        False,
        dialect.has_header,
        notices=notices,
        new_readings=["the lines above the table"] if titled else [],
        decimal_marks=set(marks.values()),
    )


def _describe(table: CsvTable, decimal_commas: bool) -> str:
    text, dialect = table.text, table.dialect
    facts = [
        DELIMITER_NAMES.get(dialect.delimiter, repr(dialect.delimiter)),
        "decimal commas" if decimal_commas else None,
        text.encoding,
        "compressed" if text.compressed else None,
        f"table from line {dialect.skipped_lines + 1}" if dialect.skipped_lines else None,
        None if dialect.has_header else "no header",
    ]
    return f"CSV ({', '.join(filter(None, facts))})"
