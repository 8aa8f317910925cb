"""Working out, from its first lines, how a CSV file is written and where its table starts."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import islice, pairwise, takewhile

from relight.core.data_spec import FilesData
from relight.core.errors import InputError
from relight.data.columns.values import Notation
from relight.data.csv.text_file import CHUNK_BYTES, LINE_BREAK, TextFile
from relight.data.limits import MAX_COLUMNS, MAX_LINE_BYTES, check_limit
from relight.data.names import loose, made_up

DELIMITERS = "\t;|,"
SAMPLE_ROWS = 150
NUMBER_OR_DATE = re.compile(
    r"(?i)[-+(\u2212$\u20ac\u00a3 ]*[.,]?\d[-+\d.,:/'\sezt%)$\u20ac]*|true|false"
)
MISSING = frozenset(Notation().missing_numbers())


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    padded: bool
    """Spaces stand between a separator and an opening quote."""
    names: tuple[str, ...]
    has_header: bool
    width: int
    """Cells in a row, with the empty ones that trailing separators make."""
    begin: int
    """The offset of the first row of data."""
    skipped_lines: int
    has_units: bool


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    line: int
    next_line: int

    @cached_property
    def length(self) -> int:
        """Without the empty cells at its end."""
        return len(self.cells) - len(list(takewhile(lambda cell: not cell, reversed(self.cells))))


def sniff(text: TextFile, spec: FilesData) -> Dialect | None:
    """None if the file holds no table at all."""
    lines = _first_lines(text, SAMPLE_ROWS + (spec.skip_rows or 0))
    decoded = [_lenient(text, line) for line in lines]
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", "".join(decoded)[:2000])) > 8:
        raise InputError(
            f"{text.file} is not a text table, nor any other format that Relight reads. "
            "If it is one, set data.format or data.encoding."
        )
    if spec.skip_footer and len(lines) < SAMPLE_ROWS:
        filled = [i for i, line in enumerate(decoded) if line.strip()]
        decoded = decoded[: filled[max(0, len(filled) - spec.skip_footer)]] if filled else []
    hint = re.fullmatch(r'"?sep=(.)"?\s*', decoded[0]) if decoded else None
    first = spec.skip_rows if spec.skip_rows is not None else int(bool(hint))
    delimiter = spec.delimiter or (hint[1] if hint else _guess_delimiter(decoded, first))
    padded = delimiter == " " or any(f'{delimiter} "' in line for line in decoded[first:])
    rows = _parse(decoded, first, delimiter, padded)
    if not rows:
        return None
    check_limit(max(len(row.cells) for row in rows), MAX_COLUMNS, "columns", str(text.file))
    if spec.skip_rows is None:
        rows = rows[_count_titles(rows, spec) :]
    top = rows[0]
    has_header = _is_header(rows, spec) if spec.header is None else spec.header
    has_units = has_header and spec.skip_rows is None and _is_units(rows[1:])
    body = rows[has_header + has_units :]
    width = _usual_width(body or rows)
    used = max((row.length for row in body if len(row.cells) == width), default=0)
    names = _header_names(top, body, used) if has_header else made_up(used or width)
    begin = sum(map(len, lines[: rows[has_units].next_line if has_header else top.line]))
    if not begin and lines[0].startswith("\ufeff".encode()):
        begin = 3
    return Dialect(delimiter, padded, tuple(names), has_header, width, begin, top.line, has_units)


def _first_lines(text: TextFile, count: int) -> list[bytes]:
    for size in (CHUNK_BYTES, 3 * MAX_LINE_BYTES):
        head = text.head(size)
        ends = [found.end() for found in islice(LINE_BREAK.finditer(head), count)]
        if len(head) < size and len(ends) < count:
            ends.append(len(head))
        if len(ends) >= 3 or len(head) < size:
            break
    lines = [head[begin:end] for begin, end in zip([0, *ends], ends, strict=False)]
    if not lines or max(map(len, lines)) > MAX_LINE_BYTES:
        raise InputError(f"{text.file} has a line over the limit of {MAX_LINE_BYTES >> 20} MiB.")
    return lines


def _lenient(text: TextFile, line: bytes) -> str:
    """Bad bytes are reported later, with their line."""
    try:
        return text.decode(line).lstrip("\ufeff")
    except UnicodeDecodeError:
        return line.decode(errors="replace")


def _parse(lines: list[str], first: int, delimiter: str, padded: bool) -> list[_Row]:
    csv.field_size_limit(4 * MAX_LINE_BYTES)
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=padded)
    rows, line = [], first
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            rows.append(_Row(cells, line, first + reader.line_num))
        line = first + reader.line_num
    return rows


def _usual_width(rows: list[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width] * min(width, 2), width))


def _guess_delimiter(lines: list[str], first: int) -> str:
    """The separator that cuts the most rows to one width, and leaves the fewest cells odd."""

    @cache
    def score(delimiter: str) -> tuple[float, float]:
        rows = _parse(lines, first, delimiter, True)
        if not rows or (width := _usual_width(rows)) == 1:
            return 0, 0
        regular = [row for row in rows if row.length <= width <= len(row.cells)]
        cells = [cell for row in regular[:20] for cell in row.cells[:50]]
        odd = sum(bool(re.search(r'[\t;|"]', cell)) for cell in cells)
        return len(regular) / len(rows) - odd / len(cells) / 2, -DELIMITERS.index(delimiter)

    body = "".join(lines[first:])
    present = [delimiter for delimiter in DELIMITERS if delimiter in body]
    best = max(present, key=score, default=",")
    if score(best)[0] > 0.3:
        return ";" if best == "," and _is_one_column_of_commas(lines[first:]) else best
    spaced = [line.split() for line in lines[first:][1:] if line.strip()]
    if spaced and all(len(row) > 1 and all(map(_is_float, row)) for row in spaced):
        return " "
    return best


def _is_one_column_of_commas(lines: list[str]) -> bool:
    """A lone name over numbers such as 1,5."""
    head, *body = (line.strip() for line in lines if line.strip())
    return "," not in head and all(re.fullmatch(r"-?[\d.]+(,\d+)?", line) for line in body)


def _is_float(cell: str) -> bool:
    return bool(re.fullmatch(r"(?i)[-+]?(\d+\.?\d*(e[-+]?\d+)?|nan|inf)", cell))


def _count_titles(rows: list[_Row], spec: FilesData) -> int:
    """How many rows stand above the table."""
    width = _usual_width(rows)
    full = max(row.length for row in rows if len(row.cells) == width)
    for at, (row, below) in enumerate(pairwise(rows)):
        short = len(row.cells) != width and row.length < max(2, full - 1)
        if short or row.length > width:
            continue
        sparse = row.length <= full / 2 or row.length < below.length
        apart = row.cells[0].startswith("#") or row.next_line < below.line
        outranked = _names_a_column(below, spec) and not _names_a_column(row, spec)
        if (sparse or apart or outranked) and _header_follows(rows[at + 1 :], width):
            continue
        titled = all(_is_word(title.cells[0]) for title in rows[:at])
        return at if (titled if spec.header is False else _is_header(rows[at:], spec)) else 0
    return 0


def _names_a_column(row: _Row, spec: FilesData) -> bool:
    named = {loose(name) for name in (spec.target, spec.id, *(spec.features or ())) if name}
    return bool(named) and any(loose(cell) in named for cell in row.cells)


def _header_follows(rows: list[_Row], width: int) -> bool:
    """Whether one of the next few rows is full of words that stand over numbers."""
    for at, row in enumerate(rows[:20]):
        if row.length > width / 2 and len(rows) > at + 1:
            numbers = _number_columns(row, rows[at + 1 :])
            if numbers and all(map(_is_word, filter(None, numbers))) and any(numbers):
                return True
    return False


@lru_cache(maxsize=2**12)
def _is_word(cell: str) -> bool:
    return cell not in MISSING and not NUMBER_OR_DATE.fullmatch(cell) and not _is_float(cell)


def _columns(top: _Row, body: list[_Row]) -> list[tuple[str, list[str]]]:
    """Some of a row's cells, each with the values below it."""
    below = [row.cells for row in body[:30] if len(row.cells) >= top.length]
    return [
        (cell, [cells[i] for cells in below if cells[i] not in MISSING])
        for i, cell in enumerate(top.cells[: min(top.length, 200)])
    ]


def _number_columns(top: _Row, body: list[_Row]) -> list[str]:
    """The row's cells that stand over numbers or dates."""
    return [
        cell for cell, below in _columns(top, body) if 2 * sum(map(_is_word, below)) < len(below)
    ]


def _is_header(rows: list[_Row], spec: FilesData) -> bool:
    top, body = rows[0], rows[1:]
    over_numbers = _number_columns(top, body)
    if _names_a_column(top, spec) or any(map(_is_word, over_numbers)):
        return True
    counting = [cell for cell in top.cells if cell]
    if not body:
        return all(map(_is_word, counting))
    if len(counting) > 2 and counting == [str(i) for i in range(len(counting))]:
        return True
    columns = _columns(top, body)
    if any(_is_word(cell) and cell in below for cell, below in columns):
        return False
    if not any(over_numbers):
        return True
    # Whole numbers over nothing but fractions are names: years, or pandas' 0, 1.
    fractions = [
        cell.isdigit() and not any(value.isdigit() for value in below)
        for cell, below in columns
        if cell and not _is_word(cell)
    ]
    return (
        len(body) > 3
        and len(fractions) > 1
        and all(fractions)
        and len(set(counting)) == len(counting)
    )


def _is_units(rows: list[_Row]) -> bool:
    """Whether the first row has words or dashes over the numbers, and is empty over the text."""
    if len(rows) < 4:
        return False
    units = [cell for cell in _number_columns(rows[0], rows[1:]) if cell]
    only_units = len(units) == sum(map(bool, rows[0].cells))
    return len(units) > 1 and only_units and all(cell == "-" or _is_word(cell) for cell in units)


def _header_names(top: _Row, body: list[_Row], used: int) -> list[str]:
    names = top.cells[: max(top.length, min(used, len(top.cells)))]
    if names[0] == "#" and len(names) == used + 1:  # As numpy.savetxt writes a header.
        del names[0]
    names[0] = names[0].removeprefix("# ")
    row_names = [row.cells[0] for row in body]
    if used == len(top.cells) + 1 and row_names == [str(i + 1) for i in range(len(body))]:
        names = ["", *names]  # R gives its row names no header.
    return [name or f"Unnamed: {i}" for i, name in enumerate(names)]
