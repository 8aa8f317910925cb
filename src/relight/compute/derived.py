"""A data set that is computed from another one, a piece at a time, whenever it is read."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from relight.core import arrays
from relight.core.parallel import overlapped, threads
from relight.core.plan import Device
from relight.data.base import Batch, Block, Dataset, Feature, FileRows, Schema

LOOKED_UP_ROWS, LOOKUP_BYTES = 2**21, 2**31
"""At once. Stored answers are copied several times on their way."""


@dataclass(frozen=True)
class Transformer:
    """Gives rows other features. Blocks carry `apply`, so it should pickle small."""

    apply: Callable[[Batch, Device], Batch]
    names: list[str]
    row_bytes: float
    sparse: bool = False
    drops_rows: bool = False
    looks_up: bool = False
    """It goes by each row's position, so the features that it replaces need not be read."""

    def schema_after(self, before: Schema) -> Schema:
        return Schema(
            features=[Feature(name=name) for name in self.names],
            sparse=self.sparse,
            missing="drop" if self.drops_rows or before.missing == "drop" else "error",
            target=before.target,
            id=before.id,
            dtype=before.dtype,
            split_by=before.split_by,
            hold_out=before.hold_out,
            weight=before.weight,
        )


class Derived(Dataset):
    """Each row keeps its position, its target, its id and its side of the split."""

    def __init__(self, source: Dataset, transformer: Transformer, piece_rows: int) -> None:
        """`piece_rows` bounds what is read of `source` at once, whose rows may be far wider."""
        self.take_facts_of(source)
        self.schema, self.row_bytes = transformer.schema_after(source.schema), transformer.row_bytes
        self._source, self._apply, self._piece_rows = source, transformer.apply, piece_rows
        self._looks_up = transformer.looks_up

    @property
    def has_target(self) -> bool:
        return self._source.has_target

    def files(self) -> list[FileRows]:
        return self._source.files()

    @cached_property
    def _edges(self) -> list[int]:
        return sorted({block.start for block in self._source.blocks(self._piece_rows)})

    def block(self, start: int, stop: int) -> Block:
        inner = self._edges[bisect_right(self._edges, start) : bisect_left(self._edges, stop)]
        pieces = [self._source.block(*span) for span in pairwise([start, *inner, stop])]
        return _DerivedBlock(pieces, self._apply, self._looks_up)


class _DerivedBlock(Block):
    def __init__(
        self, pieces: list[Block], apply: Callable[[Batch, Device], Batch], looks_up: bool
    ) -> None:
        self._pieces, self._apply, self._looks_up = pieces, apply, looks_up
        self.start, self.stop = pieces[0].start, pieces[-1].stop
        self.concurrent = all(piece.concurrent for piece in pieces)

    def place(self, row: int) -> object:
        return next(piece for piece in self._pieces if row < piece.stop).place(row)

    def read(self, device: Device = "cpu", *, split: bool = False) -> Batch:
        if self._looks_up:
            rows = self.read_beside(split=split)
            edges = [*range(self.start, self.stop, LOOKED_UP_ROWS)[1:], self.stop]
            parts = (
                rows.part(*span, "cpu", split=split) for span in pairwise([self.start, *edges])
            )
            lookups = (partial(self._apply, part, device) for part in parts)
            ahead = min(threads.ahead, threads.spare_bytes // LOOKUP_BYTES)
            return _joined(list(overlapped(lookups, ahead)))
        return _joined([self._apply(p.read(device, split=split), device) for p in self._pieces])

    def read_beside(self, *, split: bool = False) -> Batch:
        return _joined([p.read_beside(split=split).without_features() for p in self._pieces])


def _joined(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    lengths = [batch.stop - batch.start for batch in batches]
    names = [field.name for field in fields(Batch)[1:]]
    columns = {name: _stacked([getattr(b, name) for b in batches], lengths) for name in names}
    return Batch(batches[0].start, **columns)


def _stacked(parts: list[Any], lengths: list[int]) -> Any:
    """A part is None where it has no row that is unusable, or that was set aside."""
    if (some := next((part for part in parts if part is not None), None)) is None:
        return None
    pairs = list(zip(parts, lengths, strict=True))
    if isinstance(some, pa.Table):
        return pa.concat_tables(parts, promote_options="permissive")
    if isinstance(some, pa.Array | pa.ChunkedArray):
        filled = [pa.nulls(rows, some.type) if part is None else part for part, rows in pairs]
        return pa.chunked_array(filled).combine_chunks()
    if arrays.is_sparse(some):
        from scipy.sparse import vstack

        return vstack(parts, format="csr")
    filled = [np.ones(rows, bool) if part is None else part for part, rows in pairs]
    return arrays.array_module(some).concatenate(filled)
