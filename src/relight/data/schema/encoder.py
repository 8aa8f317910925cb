"""Turning columns, as files hold them, into a Batch."""

import zlib
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from relight.core.arrays import array_module, module_for, to_host
from relight.core.parallel import threads
from relight.core.plan import Device
from relight.data.base import Batch
from relight.data.columns import values
from relight.data.columns.profile import Profile
from relight.data.columns.values import Notation
from relight.data.readers.pieces import Raw, row_count
from relight.data.schema.assembly import alone_on_gpu, hash_rows, is_finite, place
from relight.data.schema.column_encoders import (
    CategoryEncoder,
    ColumnEncoder,
    encoders_for,
    target_encoder,
)
from relight.data.schema.hashing import Hashes, hash_range, hash_text, scramble, to_fraction
from relight.data.schema.hold_out import split_of, weights_of
from relight.data.schema.missing import missing_error
from relight.data.schema.new_schema import Interpretation
from relight.data.schema.screening import Reasons, reasons_column

Steps = Iterable[tuple[Raw, frozenset[str]]]
"""Consecutive rows, each with its columns that have decimal commas."""
Feed = tuple[int, Steps]


@dataclass
class _Step:
    ids: pa.Array | None
    sparse: Any = None
    finite: bool = False
    carried: pa.Table | None = None
    reasons: pa.Array | None = None


class Encoder:
    """A schema bound to the columns of one data set, compact enough to travel with each block."""

    def __init__(self, understood: Interpretation, ids: Profile) -> None:
        schema, binding = understood.schema, understood.binding
        self.inputs = encoders_for(schema, binding.origins)
        self.width, self.dtype, self.sparse = len(schema.features), schema.dtype, schema.sparse
        self.missing, self.split_by = schema.missing, schema.split_by
        self.notation = Notation(tuple(schema.missing_values), schema.default_missing)
        self.id, self.id_type, self.weight = binding.id, _id_type(ids), binding.weight
        self.target: ColumnEncoder | None = None
        if binding.target and schema.target:
            self.target = target_encoder(binding.target, schema.target)
        self.carrier, self.sets_aside = understood.carrier, understood.sets_aside
        self.hold_out, self.splitters = schema.hold_out, binding.hold_out
        offsets = np.array([feature.offset for feature in schema.features])
        own = {each.first: offsets[each.first : each.first + each.width] for each in self.inputs}
        self.offsets = {first: part for first, part in own.items() if part.any()}
        self.fills = np.array(
            [f.fill for f in schema.features] if self.missing == "fill" else [], self.dtype
        )
        names = "\0".join(f.name for f in schema.features) if self.missing == "error" else ""
        self.packed_names = zlib.compress(names.encode())

    @property
    def columns(self) -> list[str]:
        extra = [*filter(None, (self.id, self.weight)), *self.splitters.values()]
        read = (each.column for each in self._with_target)
        return list(dict.fromkeys([*read, *extra, *self.carrier.types]))

    @property
    def types(self) -> str:
        """Of the columns that it hands on, which all the files decide together."""
        return repr((self.id_type, self.carrier))

    @property
    def _with_target(self) -> list[ColumnEncoder]:
        return [*self.inputs, self.target] if self.target else self.inputs

    def without_features(self) -> "Encoder":
        bare = copy(self)
        bare.inputs, bare.width, bare.sparse = [], 0, False
        return bare

    def encode(self, feeds: Sequence[Feed], start: int, device: Device, *, split: bool) -> Batch:
        """Each feed gives the next so many rows. They are read at the same time."""
        edges = [0, *accumulate(rows for rows, _ in feeds)]
        rows, xp = edges[-1], module_for("cpu" if self.sparse else device)
        whole = Batch(
            start,
            xp.empty((0 if self.sparse else rows, self.width), self.dtype),
            target=np.empty(rows) if self.target else None,
            split=np.empty(rows) if split else None,
            weight=np.empty(rows) if self.weight else None,
        )
        filled = threads.map(
            lambda at: self._fill(whole, edges[at], feeds[at][1]), range(len(feeds))
        )
        steps = [step for feed in filled for step in feed]
        features = self._stack([step.sparse for step in steps]) if self.sparse else whole.features
        ids = [step.ids for step in steps] or [pa.array([], self.id_type)]
        usable = reasons = None
        if self.sets_aside and steps:
            reasons = pa.concat_arrays([step.reasons for step in steps])
        if not all(step.finite for step in steps):
            with alone_on_gpu(features):
                usable, reasons = self._handle_missing(features, start, reasons)
        if reasons is not None and reasons.null_count < rows:
            usable = np.asarray(reasons.is_null()) & (True if usable is None else usable)
        carried = [step.carried for step in steps if step.carried is not None]
        return replace(
            whole,
            features=features,
            ids=pa.concat_arrays(ids) if self.id else None,
            usable=usable,
            carried=pa.concat_tables(carried) if carried else None,
            reasons=reasons,
        )

    @np.errstate(over="ignore", invalid="ignore")  # What overflows counts as infinite.
    def _fill(self, batch: Batch, at: int, steps: Steps) -> list[_Step]:
        done = []
        for raw, commas in steps:
            notation = replace(self.notation, comma_columns=commas)
            span = slice(at, at := at + row_count(raw))
            first, reasons = batch.start + span.start, Reasons(raw)
            carried = self.carrier.table(raw, notation, reasons) if self.carrier.types else None
            if self.sets_aside:
                raw = raw | {
                    each.column: each.screened(raw[each.column], notation, reasons)
                    for each in self._with_target
                }
            encoded = [each.read(raw[each.column], notation) for each in self.inputs]
            step, out = _Step(self._ids(raw[self.id]) if self.id else None), batch.features[span]
            step.carried, step.reasons = carried, reasons.as_column() if self.sets_aside else None
            if self.sparse:
                step.sparse = self._as_csr(encoded)
            else:
                place(list(map(self._shifted, self.inputs, encoded)), out)
                step.finite = is_finite(out)
            if self.target and batch.target is not None:
                batch.target[span] = self.target.read(raw[self.target.column], notation)
            if batch.split is not None:
                hashes = self._hashes(first, batch.start + span.stop, raw, encoded, out, notation)
                batch.split[span] = to_fraction(hashes)
            self._weigh_and_split(batch, span, raw, notation, step.reasons)
            done.append(step)
        return done

    def _weigh_and_split(
        self, batch: Batch, span: slice, raw: Raw, notation: Notation, reasons: pa.Array | None
    ) -> None:
        first = batch.start + span.start
        unused = np.zeros(0, bool) if reasons is None else np.asarray(reasons.is_valid())
        if self.weight and batch.weight is not None:
            batch.weight[span] = weights_of(raw[self.weight], self.weight, notation, first, unused)
        if self.hold_out and batch.split is not None:
            batch.split[span] = split_of(
                self.hold_out, self.splitters, raw, batch.split[span], notation, first, unused
            )

    def _shifted(self, entry: ColumnEncoder, part: Any) -> tuple[int, Any]:
        offsets = self.offsets.get(entry.first)
        return entry.first, part if offsets is None else part - offsets

    def _as_csr(self, encoded: list[Any]) -> Any:
        from scipy.sparse import csr_matrix, hstack

        parts = [csr_matrix(x[:, None] if x.ndim == 1 else x, dtype=self.dtype) for x in encoded]
        return parts[0] if len(parts) == 1 else hstack(parts, "csr")

    def _stack(self, parts: list[Any]) -> Any:
        from scipy.sparse import csr_matrix, vstack

        matrix = vstack(parts, "csr") if parts else csr_matrix((0, self.width), dtype=self.dtype)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()  # XGBoost tells a stored zero from an absent one.
        return matrix

    def _ids(self, column: pa.Array) -> pa.Array:
        column = values.plain(column)
        if column.null_count == len(column):
            return pa.nulls(len(column), self.id_type)
        as_text = values.is_text(column.type) or values.is_text(self.id_type)
        return (values.as_text(column) if as_text else column).cast(self.id_type)

    def _hashes(
        self, start: int, stop: int, raw: Raw, encoded: list[Any], matrix: Any, notation: Notation
    ) -> Hashes:
        if self.split_by == "content":
            hashes, weights = np.zeros(stop - start, np.uint64), np.zeros(self.width, np.uint64)
            for entry, part in zip(self.inputs, encoded, strict=True):
                if self.sparse or isinstance(entry, CategoryEncoder) or entry.first in self.offsets:
                    hashes += entry.hash(raw[entry.column], part, notation)
                else:  # The matrix holds the same values, and is quicker to hash as a whole.
                    weights[entry.first : entry.first + entry.width] = entry.weights
            return scramble(hashes + hash_rows(matrix, weights) if weights.any() else hashes)
        hashes = hash_range(start, stop)
        if self.split_by == "id" and self.id:
            ids = values.plain(raw[self.id])
            text = ids if values.is_bytes(ids.type) else values.as_text(ids)
            np.copyto(hashes, hash_text(text), where=np.asarray(text.is_valid()))
        return hashes

    def _handle_missing(
        self, features: Any, start: int, reasons: pa.Array | None
    ) -> tuple[NDArray[np.bool_] | None, pa.Array | None]:
        """Applies the schema's policy in place. Returns the usable rows, and all the reasons."""
        numbers = features.data if self.sparse else features
        xp = array_module(numbers)
        bad = ~xp.isfinite(numbers)
        if self.sparse and not bad.any():
            return None, reasons
        if self.missing == "fill":
            fills = self.fills[features.indices] if self.sparse else xp.asarray(self.fills)
            xp.copyto(numbers, fills, where=bad)
            return None, reasons
        xp.copyto(numbers, xp.nan, where=bad)
        if self.missing == "keep":
            return None, reasons
        if self.sparse:
            bad = type(features)((bad, features.indices, features.indptr), features.shape)
        by_column, by_row = (np.asarray(to_host(bad.sum(axis=axis))).ravel() for axis in (0, 1))
        if self.missing == "drop":
            return np.asarray(by_row == 0), reasons
        names = zlib.decompress(self.packed_names).decode().split("\0")
        if reasons is not None:
            rows = np.flatnonzero(by_row)
            columns = np.asarray(to_host(bad[xp.asarray(rows)].argmax(axis=1))).ravel()
            why = (f"Column {names[at]!r} is missing or infinite." for at in columns)
            found = reasons_column(dict(zip(rows.tolist(), why, strict=True)), len(reasons))
            return None, pc.coalesce(reasons, found)
        first, last = start + np.flatnonzero(by_row)[[0, -1]]
        counts = dict(zip(names, by_column.tolist(), strict=True))
        raise missing_error(counts, f", in rows {first:,} to {last:,} alone")


def _id_type(ids: Profile) -> pa.DataType:
    """The files' own type; for text, integers only if every id would print the same again."""
    if len(ids.types) == 1 and "text" not in ids.traits:
        return next(iter(ids.types))
    if all(pa.types.is_signed_integer(kind) for kind in ids.types):
        for kind in ("int64",) if ids.types else ("int64", "uint64"):
            if f"not {kind}" not in ids.traits:
                return pa.type_for_alias(kind)
    return pa.string()
