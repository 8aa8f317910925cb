"""Cutting CSV text where rows end, and parsing it into columns of strings."""

import csv
import ctypes
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from relight.core.errors import InputError
from relight.core.parallel import threads
from relight.data.columns.values import Notation, is_text, list_lengths, without
from relight.data.limits import MAX_LINE_BYTES
from relight.data.readers.csv import on_gpu
from relight.data.readers.csv.dialect import COMMENT, Dialect, doubled_quotes
from relight.data.readers.lines.cutting import filled_lines
from relight.data.readers.text_file import LINE_BREAK, TextFile

BLOCK_BYTES = 2**18
QUOTE = ord('"')
WholeRows = bytes | memoryview
"""Whole rows. Python would hold up every other thread while it copied them out of a chunk."""
QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'


_find_byte = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)(
    ("memchr", ctypes.CDLL(None))
)
"""Unlike `bytes.find` it lets other threads run, and unlike NumPy it needs no memory."""


@dataclass(frozen=True)
class Place:
    """A line, counted only when a message needs it."""

    table: "CsvTable"
    offset: int
    lines: int = 0
    row: int | None = None
    end: int = 0

    def __str__(self) -> str:
        text, lines = self.table.text, self.lines
        if self.row is not None:
            rows = self.table.rows(self.table.read(self.offset, self.end), self.offset)
            lines = next(islice(rows, self.row, None))[0]
        return f"{text.file}, line {text.lines_before(self.offset) + lines + 1:,}"


class BadLineError(InputError):
    """Its arguments are a `Place` and what is wrong there."""

    def __str__(self) -> str:
        return " ".join(map(str, self.args))


@cache
def _outside_quotes(starts: bytes) -> re.Pattern[bytes]:
    """Matches up to the first quote that is left open. Only one that starts a cell opens."""
    return re.compile(rb'[^"]*+(?:(?:(?<=[^%s])"|%s)[^"]*+)*+' % (re.escape(starts), QUOTED))


def _past_paired_quotes(data: bytes, begin: int, end: int, starts: bytes) -> int:
    """The start of the last quoted cell before any stray quote; `end` if there are no quotes.

    Other threads run meanwhile.
    """
    codes = np.frombuffer(data, np.uint8, end)
    if not _find_byte(codes[begin:].ctypes.data, QUOTE, end - begin):
        return end
    opening = begin + np.flatnonzero(codes[begin:] == QUOTE)[::2]
    before = codes[opening - 1]
    opens_cell = np.isin(before, list(starts)) | (opening == 0)
    stray = np.flatnonzero(~opens_cell & (before != QUOTE))
    sure = opening[: stray[0]][opens_cell[: stray[0]]] if len(stray) else opening[opens_cell]
    return int(sure[-1]) if len(sure) else begin


def _is_ascii(data: WholeRows) -> bool:
    """Unlike `bytes.isascii`, it lets other threads run."""
    return bool(np.frombuffer(data, np.uint8).max(initial=0) < 128)


def _block_bytes(data: WholeRows, width: int) -> int:
    """Arrow is three times as fast on blocks that stay in the cache."""
    size = max(BLOCK_BYTES, width * BLOCK_BYTES // 64)
    # It would drop the \n that follows, even in quotes.
    while ord("\r") in data[size - 1 : -1 : size]:
        size += 1 + size // 16
    return size


@dataclass(frozen=True)
class CsvTable:
    text: TextFile
    dialect: Dialect
    pad_short_rows: bool
    empties_ragged_rows: bool = False

    def read(self, begin: int, end: int) -> bytes:
        return self._standard(self.text.read(begin, end))

    def _standard(self, data: bytes) -> bytes:
        return doubled_quotes(data) if self.dialect.backslash_quotes else data

    def cut(
        self, chunks: Iterator[bytes], begin: int, until: int | None, size: int
    ) -> Iterator[WholeRows]:
        """Runs of whole rows of about `size` bytes, up to the first row that starts at `until`."""
        data = b""
        while until is None or begin < until:
            wanted = size if until is None else min(size, until - begin)
            while len(data) <= wanted or (end := self._row_end(data, wanted)) is None:
                if len(data) > wanted + MAX_LINE_BYTES:
                    self._check_length(data, begin)
                more, missing = [data], wanted - len(data)
                while (len(more) == 1 or missing >= 0) and (chunk := next(chunks, b"")):
                    more, missing = [*more, chunk], missing - len(chunk)
                if len(more) == 1:
                    self._check_quotes(data, begin)
                    self._check_length(data, begin)
                    if data:
                        yield data
                    return
                data = self._standard(b"".join(more))
            self._check_length(data, begin, end)
            yield memoryview(data)[:end]
            data, begin = data[end:], begin + end

    def _check_length(self, data: bytes, begin: int, end: int = 0) -> None:
        """A row that is too long holds one of the bytes that lie the limit apart."""
        end, stop = end or len(data), 0
        for within in range(MAX_LINE_BYTES, end, MAX_LINE_BYTES):
            if within < (checked := stop):
                continue
            outside = self._first_open_quote(data, checked, within)
            start = max(checked, data.rfind(b"\n", checked, outside) + 1)
            start = max(start, data.rfind(b"\r", start, outside) + 1)
            stop = self._row_end(data, within + 1, checked) or end
            if len(data[start:stop].rstrip(b"\r\n")) > MAX_LINE_BYTES:
                problem = f"is over the limit of {MAX_LINE_BYTES >> 20} MiB"
                if outside < within:
                    problem += ", or opens a quote that never closes"
                raise BadLineError(Place(self, begin + start), f"{problem}.")

    def _row_end(self, data: bytes, at_least: int, outside: int = 0) -> int | None:
        while line := LINE_BREAK.search(data, max(outside, at_least - 1)):
            if (outside := self._first_open_quote(data, outside, line.end())) == line.end():
                return outside
            if not (quoted := re.compile(QUOTED).match(data, outside)):
                return None
            outside = quoted.end()
        return None

    def _first_open_quote(self, data: bytes, begin: int, end: int) -> int:
        starts = self.dialect.delimiter.encode() + b"\r\n" + b" " * self.dialect.padded
        begin = _past_paired_quotes(data, begin, end, starts) if end - begin > 64 else begin
        found = _outside_quotes(starts).match(data, begin, end)
        return found.end() if found else begin

    def _check_quotes(self, data: bytes, begin: int) -> None:
        if (at := self._first_open_quote(data, 0, len(data))) < len(data):
            problem = "opens a quote that never closes. Is the file cut short?"
            raise BadLineError(Place(self, begin + at), problem)

    def parse(self, run: WholeRows, begin: int) -> tuple[list[pa.Array], bool]:
        """Every column as strings, and whether `parse_regular` gives the same rows."""
        data, count = bytes(run), len(self.dialect.names)
        if self.dialect.delimiter == " " and (spaced := self._parse_spaced(data)):
            return self._without_blanks(spaced)[0], False
        commented = self.dialect.comments and b"#" in data
        if not (self.dialect.padded or commented) and count <= self.dialect.width:
            try:
                columns = self.parse_regular(data, begin, range(self.dialect.width))
            except pa.ArrowInvalid:
                pass
            else:
                if all(extra.null_count == len(extra) for extra in columns[count:]):
                    return self._without_blanks(columns[:count])
        rows = [cells for _, cells, _ in self.rows(data, begin)]
        columns = [pa.array([row[i] or None for row in rows], pa.string()) for i in range(count)]
        return columns, False

    def _parse_spaced(self, data: bytes) -> list[pa.Array] | None:
        """For plain cells between runs of spaces, where every row is whole."""
        if not data.isascii() or b'"' in data or b"\t" in data or b"\r" in data:
            return None
        count = len(self.dialect.names)
        cells = pc.ascii_split_whitespace(
            filled_lines(data, "# " if self.dialect.comments else '"')
        )
        if not len(cells) or (list_lengths(cells) != count).any():
            return None
        flat = cells.flatten().cast(pa.string())
        return [flat.take(np.arange(at, len(flat), count)) for at in range(count)]

    def parse_typed(
        self, data: WholeRows, begin: int, numbers: frozenset[int], notation: Notation
    ) -> list[pa.Array] | None:
        """Every column, with `numbers` as floats. None unless all rows are regular and agree."""
        dialect = self.dialect
        irregular = dialect.padded or (dialect.comments and b"#" in bytes(data))
        if not numbers or irregular or dialect.width != len(dialect.names):
            return None
        try:
            columns = self.parse_regular(data, begin, range(dialect.width), numbers, notation)
        except pa.ArrowInvalid:
            return None
        # A row with none of its numbers may be an empty one, which only its text can tell.
        empty = all(columns[at].null_count for at in numbers) and (
            reduce(pc.and_, (columns[at].is_null() for at in numbers)).true_count
        )
        return None if empty else columns

    def parse_regular(
        self,
        data: WholeRows,
        begin: int,
        wanted: Sequence[int],
        numbers: frozenset[int] = frozenset(),
        notation: Notation | None = None,
    ) -> list[pa.Array]:
        """Fast, for rows that all have the same width."""
        if not _is_ascii(data):
            data = self._decode(data, begin).encode()
        missing = notation.missing_numbers() if numbers and notation else ("",)
        delimiter, width = self.dialect.delimiter, self.dialect.width
        suits = threads.has_a_gpu and numbers and len(data) >= on_gpu.FEWEST_BYTES
        if plain := suits and on_gpu.parse_plain(data, delimiter, width, wanted, numbers, missing):
            return plain
        names = [str(i) for i in range(width)]
        types = {names[i]: pa.float64() if i in numbers else pa.string() for i in wanted}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_block_bytes(data, len(names)), column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=missing,
                strings_can_be_null=not numbers,
            ),
        )
        table = table.combine_chunks()
        columns = (table.column(names[i]) for i in wanted)
        whole = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in columns]
        return [without(c, ("",)) if numbers and is_text(c.type) else c for c in whole]

    def _without_blanks(self, columns: list[pa.Array]) -> tuple[list[pa.Array], bool]:
        """Drops empty rows, and the header where joined files repeat it."""
        blank = pa.scalar(len(columns) > 1)
        repeated = pa.scalar(self.dialect.has_header)
        for column, name in zip(columns, self.dialect.names, strict=True):
            cells = pc.utf8_trim_whitespace(column).fill_null("")
            blank = pc.and_(blank, pc.equal(cells, ""))
            repeated = pc.and_(repeated, pc.equal(cells, _as_written(name)))
            if not pc.any(dropped := pc.or_(blank, repeated)).as_py():
                return columns, True
        return [column.filter(pc.invert(dropped)) for column in columns], False

    def ragged_rows(self, data: WholeRows, begin: int) -> tuple[tuple[int, str], ...]:
        """Those that `rows` gives as empty, each with the reason."""
        if not self.empties_ragged_rows:
            return ()
        count = len(self.dialect.names)
        return tuple(
            (row, f"The line has {ragged} cells where the table has {count}.")
            for row, (_, _, ragged) in enumerate(self.rows(data, begin))
            if ragged
        )

    def rows(self, data: WholeRows, begin: int) -> Iterator[tuple[int, list[str], int]]:
        """Slow but thorough: each row's line and cells, and how many it had if it was emptied."""
        dialect, count = self.dialect, len(self.dialect.names)
        header = [_as_written(name) for name in dialect.names] if dialect.has_header else None
        csv.field_size_limit(4 * MAX_LINE_BYTES)
        stream = io.StringIO(self._decode(data, begin), newline="")
        reader = csv.reader(stream, delimiter=dialect.delimiter, skipinitialspace=dialect.padded)
        after = 0
        for cells in reader:
            line, after = after, reader.line_num
            cells = [cell.strip() for cell in cells]
            if dialect.comments and cells and COMMENT.match(cells[0]):
                continue
            if not (any(cells) or len(cells) == count == 1) or cells[:count] == header:
                continue
            if any(cells[count:]) or (len(cells) < count and not self.pad_short_rows):
                if not self.empties_ragged_rows:
                    raise BadLineError(Place(self, begin, line), self._ragged(len(cells)))
                yield line, [""] * count, len(cells)
            else:
                yield line, cells + [""] * (count - len(cells)), 0

    def _ragged(self, cells: int) -> str:
        count = len(self.dialect.names)
        if cells > count:
            return (
                f"has {cells} cells where the table has {count}. Quote the cells that hold "
                f"{self.dialect.delimiter!r}, or set data.delimiter or data.skip_rows."
            )
        return (
            f"has {cells} of the table's {count} cells. Is the file cut short? "
            "If not, data.skip_footer skips lines below the "
            'table, and data.short_rows = "pad" reads absent cells as missing.'
        )

    def _decode(self, data: WholeRows, begin: int) -> str:
        try:
            return self.text.decode(bytes(data))
        except UnicodeDecodeError as error:
            encoding = self.text.encoding or "UTF-8 or Windows-1252"
            problem = f"is not {encoding} text. data.encoding sets the encoding."
            raise BadLineError(Place(self, begin + error.start), problem) from None


def _as_written(name: str) -> str:
    return "" if name.startswith("Unnamed: ") else name
