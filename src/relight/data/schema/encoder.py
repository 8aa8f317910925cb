"""Turning columns, as files hold them, into a Batch."""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from relight.data.base import Batch
from relight.data.columns import values
from relight.data.columns.forms import read_form
from relight.data.columns.labels import codes_of
from relight.data.columns.profile import Profile
from relight.data.columns.values import Notation
from relight.data.readers.pieces import Raw, row_count
from relight.data.schema.column_encoders import inputs_for
from relight.data.schema.hashing import Hashes, hash_range, hash_text, scramble, to_fraction
from relight.data.schema.missing import missing_error
from relight.data.schema.new_schema import Understanding

TILE_BYTES = 2**20  # Columns are interleaved a tile at a time, which stays in the CPU's cache.


class Encoder:
    """A schema bound to the columns of one data set, compact enough to travel with each block."""

    def __init__(self, understood: Understanding, ids: Profile) -> None:
        schema, binding = understood.schema, understood.binding
        self.inputs = inputs_for(schema, binding.origins)
        self.width, self.dtype, self.sparse = len(schema.features), schema.dtype, schema.sparse
        self.missing, self.split_by = schema.missing, schema.split_by
        self.notation = Notation(tuple(schema.missing_values), schema.default_missing)
        self.target, self.id, self.id_type = binding.target, binding.id, _id_type(ids)
        classes = schema.target.classes if schema.target else None
        self.classes = (
            None if classes is None else pa.array(classes, None if classes else pa.string())
        )
        self.any_case = bool(schema.target and schema.target.any_case)
        self.target_form = schema.target.form if schema.target else None
        self.offsets = {at: f.offset for at, f in enumerate(schema.features) if f.offset}
        self.fills = np.array(
            [f.fill for f in schema.features] if self.missing == "fill" else [], self.dtype
        )
        names = "\0".join(f.name for f in schema.features) if self.missing == "error" else ""
        self.packed_names = zlib.compress(names.encode())

    @property
    def columns(self) -> list[str]:
        extra = filter(None, (self.target, self.id))
        return list(dict.fromkeys([*(entry.column for entry in self.inputs), *extra]))

    def encode(
        self, steps: Iterable[tuple[Raw, frozenset[str]]], start: int, rows: int, *, split: bool
    ) -> Batch:
        """`steps` are consecutive rows, each with its columns that have decimal commas."""
        dense = np.empty((0 if self.sparse else rows, self.width), self.dtype)
        target = np.empty(rows) if self.target else None
        hashes = hash_range(start, start + rows) if split else None
        sparse_parts, ids, at, finite = [], [], 0, not self.sparse
        with np.errstate(over="ignore", invalid="ignore"):  # What overflows counts as infinite.
            for raw, commas in steps:
                notation = replace(self.notation, comma_columns=commas)
                span = slice(at, at := at + row_count(raw))
                encoded = [
                    each.encode(*each.meant(raw[each.column], notation)) for each in self.inputs
                ]
                if self.sparse:
                    sparse_parts.append(self._as_csr(encoded))
                else:
                    finite &= self._interleave(encoded, dense[span])
                if self.target and target is not None:
                    target[span] = self._target(raw[self.target], notation)
                if self.id:
                    ids.append(self._ids(raw[self.id]))
                if hashes is not None:
                    self._rehash(hashes[span], raw, encoded, notation)
        features = self._stack(sparse_parts) if self.sparse else dense
        return Batch(
            start=start,
            features=features,
            target=target,
            ids=pa.concat_arrays(ids or [pa.array([], self.id_type)]) if self.id else None,
            usable=None if finite else self._handle_missing(features, start),
            split=None if hashes is None else to_fraction(hashes),
        )

    def _interleave(self, encoded: list[Any], out: Any) -> bool:
        """Returns whether every value is finite, which is cheapest to see as they are written."""
        step = max(1024, TILE_BYTES // out.strides[0])
        vectors = []
        for entry, part in zip(self.inputs, encoded, strict=True):
            places = range(entry.first, entry.first + entry.width)
            if any(place in places for place in self.offsets):
                part = part - np.array([self.offsets.get(place, 0.0) for place in places])
            if part.ndim == 1:
                vectors.append((out[:, entry.first], part))
            else:
                block = part if isinstance(part, np.ndarray) else part.toarray()
                out[:, entry.first : entry.first + entry.width] = block
        finite = True
        for at in range(0, len(out), step):
            for column, vector in vectors:
                column[at : at + step] = vector[at : at + step]
            finite = finite and bool(np.isfinite(out[at : at + step]).all())
        return finite

    def _as_csr(self, encoded: list[Any]) -> Any:
        from scipy.sparse import csr_matrix

        matrix = np.column_stack(encoded) if isinstance(encoded[0], np.ndarray) else encoded[0]
        return csr_matrix(matrix, dtype=self.dtype)

    def _stack(self, parts: list[Any]) -> Any:
        from scipy.sparse import csr_matrix, vstack

        matrix = vstack(parts, "csr") if parts else csr_matrix((0, self.width), dtype=self.dtype)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()  # XGBoost tells a stored zero from an absent one.
        return matrix

    def _target(self, column: pa.Array, notation: Notation) -> Any:
        name = str(self.target)
        if self.classes is not None and values.is_text(self.classes.type):
            return codes_of(column, self.classes, name, notation, any_case=self.any_case)
        if self.target_form:
            column, notation = read_form(column, self.target_form, name, notation)[0], Notation()
        numbers = values.as_numbers(column, name, notation)
        if self.classes is None:
            infinite = np.isinf(numbers)
            return np.where(infinite, np.nan, numbers) if infinite.any() else numbers
        levels = values.to_floats(self.classes)
        order = np.argsort(levels)
        codes = order[np.searchsorted(levels, numbers, sorter=order).clip(max=len(levels) - 1)]
        return np.where(levels[codes] == numbers, codes, np.nan)

    def _ids(self, column: pa.Array) -> pa.Array:
        column = values.plain(column)
        if column.null_count == len(column):
            return pa.nulls(len(column), self.id_type)
        as_text = values.is_text(column.type) or values.is_text(self.id_type)
        return (values.as_text(column) if as_text else column).cast(self.id_type)

    def _rehash(self, hashes: Hashes, raw: Raw, encoded: list[Any], notation: Notation) -> None:
        """Replaces the hashes of positions, where the schema has something steadier."""
        if self.split_by == "id" and self.id:
            ids = values.plain(raw[self.id])
            text = ids if values.is_bytes(ids.type) else values.as_text(ids)
            np.copyto(hashes, hash_text(text), where=np.asarray(text.is_valid()))
        elif self.split_by == "content":
            hashes[:] = 0
            for entry, part in zip(self.inputs, encoded, strict=True):
                hashes += entry.hash(raw[entry.column], part, notation)
            scramble(hashes)

    def _handle_missing(self, features: Any, start: int) -> NDArray[np.bool_] | None:
        """Applies the schema's policy in place, and returns the usable rows if any are not."""
        numbers = features.data if self.sparse else features.reshape(-1)
        if not (bad := ~np.isfinite(numbers)).any():
            return None
        numbers[bad] = np.nan
        if self.missing == "keep":
            return None
        places = np.flatnonzero(bad)
        if self.sparse:
            rows, columns = (
                np.searchsorted(features.indptr, places, "right") - 1,
                features.indices[places],
            )
        else:
            rows, columns = np.divmod(places, self.width)
        if self.missing == "fill":
            numbers[places] = self.fills[columns]
            return None
        if self.missing == "drop":
            return np.asarray(np.bincount(rows, minlength=features.shape[0]) == 0)
        names = zlib.decompress(self.packed_names).decode().split("\0")
        counts = dict(zip(names, np.bincount(columns).tolist(), strict=False))
        raise missing_error(counts, f", in rows {start + rows[0]:,} to {start + rows[-1]:,} alone")


def _id_type(ids: Profile) -> pa.DataType:
    """The files' own type; for text, integers only if every id would print the same again."""
    if len(ids.types) == 1 and "text" not in ids.traits:
        return next(iter(ids.types))
    if all(pa.types.is_signed_integer(kind) for kind in ids.types):
        for kind in ("int64",) if ids.types else ("int64", "uint64"):
            if f"not {kind}" not in ids.traits:
                return pa.type_for_alias(kind)
    return pa.string()
