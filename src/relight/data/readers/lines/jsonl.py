"""JSON Lines, through Arrow."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa
import pyarrow.json

from relight.core.errors import InputError
from relight.data.limits import MAX_COLUMNS, check_limit
from relight.data.readers.files import DataFile
from relight.data.readers.lines.cutting import Span, as_utf8, bad_lines, cut, runs_of
from relight.data.readers.pieces import Layout, Raw
from relight.data.readers.runs import columns_of, flattened, named, parts_of
from relight.data.readers.text_file import TextFile, open_text
from relight.data.spec import FilesData

TEXT_OR_NAN = re.compile(rb'("(?:[^"\\\n]++|\\.)*+")|NaN|-?Infinity')
"""Python's `json` writes these for missing and infinite numbers, though JSON has neither."""


def _read(data: bytes, schema: pa.Schema | None = None) -> pa.Table:
    if b"NaN" in data or b"Infinity" in data:
        data = TEXT_OR_NAN.sub(lambda found: found[1] or b"null", data)
    return pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(explicit_schema=schema),
    )


@dataclass(frozen=True)
class _Parser:
    schema: pa.Schema
    lenient: bool

    def __call__(self, data: bytes) -> Raw:
        return columns_of(flattened(_read_around(data, self.schema, self.lenient)[0]))


def _read_around(
    data: bytes, schema: pa.Schema | None, lenient: bool
) -> tuple[pa.Table, dict[int, str]]:
    """`lenient` reads a line that is no JSON object as an empty one, and says why."""
    try:
        return _read(data, schema), {}
    except ValueError:
        if not lenient:
            raise
    lines, broken = [line for line in data.split(b"\n") if line.strip()], {}
    for row, line in enumerate(lines):
        try:
            dict.keys(json.loads(line))
        except (ValueError, TypeError, RecursionError):
            lines[row], broken[row] = b"{}", f"The line is no JSON object: {line[:60]!r}"
    return _read(b"\n".join(lines), schema), broken


def _as_written(kind: pa.DataType) -> pa.DataType:
    """Arrow would drop a time stamp's zone, so they stay text, and are read as in a CSV file."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_as_written(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_as_written(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


@lru_cache(maxsize=32)
def _survey(text: TextFile, lenient: bool) -> tuple[pa.Schema, list[Span]]:
    """A key may first appear on any line, so this reads them all."""
    schema, spans = pa.schema([]), []
    for begin, data in cut(text):
        if data.isspace():
            continue
        try:
            table, broken = _read_around(as_utf8(text, data), None, lenient)
            found = pa.schema(_as_written(pa.struct(table.schema)))
            schema = pa.unify_schemas([schema, found], promote_options="permissive")
        except (ValueError, pa.ArrowTypeError) as error:
            if "changed from" in str(error) or isinstance(error, pa.ArrowTypeError):
                raise InputError(
                    f"{text.file} has a key with values of two types, or a line that is no "
                    f"object: {error}"
                ) from None
            raise bad_lines(text, begin, begin + len(data), error) from None
        check_limit(len(schema), MAX_COLUMNS, "keys", str(text.file))
        spans.append(Span(begin, begin + len(data), len(table), tuple(broken.items())))
    return schema, spans


def inspect(file: DataFile, spec: FilesData) -> Layout:
    text = open_text(file, spec.encoding)
    first = text.head(2**12).removeprefix("\ufeff".encode()).lstrip()
    if first.startswith(b"[") or first.partition(b"\n")[0].strip() == b"{":
        raise InputError(
            f"{file} is one JSON document. Save it as JSON Lines, with an object on each line."
        )
    schema, spans = _survey(text, spec.sets_aside)
    columns = named(flattened(schema.empty_table()).schema)
    parts = parts_of(runs_of(text, spans, _Parser(schema, spec.sets_aside))) if columns else []
    size = spans[-1].end if spans else 0
    return Layout(file, "JSON Lines", columns, sum(span.rows for span in spans), parts, size)
