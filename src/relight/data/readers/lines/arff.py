"""Weka's and OpenML's ARFF, through liac-arff."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import arff
import numpy as np
import pyarrow as pa

from relight.core.errors import InputError
from relight.data.limits import MAX_LINE_BYTES
from relight.data.names import MATRIX, listed
from relight.data.readers.files import DataFile
from relight.data.readers.lines.cutting import Span, as_utf8, cut, filled_lines, runs_of
from relight.data.readers.pieces import Layout, Raw
from relight.data.readers.runs import parts_of
from relight.data.readers.text_file import TextFile, open_text
from relight.data.spec import FilesData

DATA = re.compile(rb"(?im)^[ \t]*@data\b.*\n?")
ATTRIBUTE = r"""(?im)^[ \t]*@attribute\s+('.*?'|".*?"|\S+)\s+"""
RETYPED = {
    r"date\b.*": "string",  # The library has no dates, so they are read as in a CSV file.
    r"(?:integer|real)\b.*": "numeric",  # It would cut 1.5 to 1, which Weka does not.
}


def _loads(text: str, layout: int = arff.DENSE) -> Any:
    try:
        return arff.loads(text, encode_nominal=True, return_type=layout)
    except (arff.ArffException, IndexError, TypeError) as error:
        # It counts lines from the top of what it was given, which is not the file.
        raise ValueError(re.sub(r",? (at|in) line \d+", "", str(error))) from None


@lru_cache(maxsize=4)
def _attributes(header: str) -> list[tuple[str, Any]]:
    return list(_loads(header)["attributes"])


def _is_number(kind: Any) -> bool:
    """In a sparse file, {0, 1} is how a count that is only ever 1 is declared."""
    return bool(kind == "NUMERIC" or kind == ["0", "1"])


def _column(cells: Any, kind: Any) -> pa.Array:
    if isinstance(kind, list):
        return pa.DictionaryArray.from_arrays(
            pa.array(cells, pa.int32()), pa.array(kind, pa.string())
        )
    return pa.array(cells, pa.string() if kind == "STRING" else pa.float64())


@dataclass(frozen=True)
class _Parser:
    header: str
    sparse: bool

    @property
    def matrix_names(self) -> list[str]:
        return [name for name, kind in _attributes(self.header) if self.sparse and _is_number(kind)]

    def __call__(self, data: bytes) -> Raw:
        text, attributes = self.header + data.decode(), _attributes(self.header)
        if self.sparse:
            return self._sparse(_loads(text, arff.COO)["data"], len(filled_lines(data, "%")))
        columns = zip(*_loads(text)["data"], strict=True)
        return {
            name: _column(cells, kind)
            for (name, kind), cells in zip(attributes, columns, strict=True)
        }

    def _sparse(self, entries: Any, count: int) -> Raw:
        from scipy.sparse import csr_matrix

        attributes = _attributes(self.header)
        values = np.array(entries[0], object)
        rows, columns = (np.array(each, np.int64) for each in entries[1:])
        numbers = np.array([_is_number(kind) for _, kind in attributes])
        inside, raw = numbers[columns], {}
        for at in np.flatnonzero(~numbers):
            name, kind = attributes[at]
            cells = np.full(count, None if kind == "STRING" else 0, object)
            cells[rows[columns == at]] = values[columns == at]
            raw[name] = _column(cells, kind)
        places = rows[inside], (np.cumsum(numbers) - 1)[columns[inside]]
        matrix = csr_matrix((values[inside].astype(float), places), (count, int(numbers.sum())))
        return raw | {MATRIX: matrix}


@lru_cache(maxsize=32)
def _survey(text: TextFile) -> tuple[_Parser, list[Span]]:
    for size in (2**20, MAX_LINE_BYTES):
        if start := DATA.search(head := text.head(size)):
            break
    else:
        raise InputError(f"{text.file} has no @data line in its first {size >> 20} MiB.")
    header = as_utf8(text, head[: start.end()]).decode()
    header = re.sub(r"(?im)^[ \t]*(@\w+)[ \t]+", r"\1 ", header)
    for kind, read_as in RETYPED.items():
        header = re.sub(ATTRIBUTE + kind, rf"@attribute \1 {read_as}", header)
    if re.search(ATTRIBUTE + "relational", header):
        raise InputError(f"{text.file} has a relational attribute, which is no column of a table.")
    spans, first = [], ""
    for begin, data in cut(text, start.end()):
        lines = filled_lines(as_utf8(text, data), "%")
        first = first or "".join(lines[:1].to_pylist())
        spans.append(Span(begin, begin + len(data), len(lines)))
    has_numbers = any(_is_number(kind) for _, kind in _attributes(header))
    return _Parser(header, first.startswith("{") and has_numbers), spans


def inspect(file: DataFile, spec: FilesData) -> Layout:
    parser, spans = _survey(text := open_text(file, spec.encoding))
    inside = set(parser.matrix_names)
    columns = [name for name, _ in _attributes(parser.header) if name not in inside]
    unused = [name for name in columns if inside and name not in (spec.target, spec.id)]
    return Layout(
        file,
        f"ARFF ({'sparse' if parser.sparse else 'dense'})",
        columns,
        sum(span.rows for span in spans),
        parts_of(runs_of(text, spans, parser)),
        spans[-1].end if spans else 0,
        matrix_names=parser.matrix_names,
        notices=[f"Left out {listed(unused)}: labels beside a sparse matrix."] if unused else [],
    )
