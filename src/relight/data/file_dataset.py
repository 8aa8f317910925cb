"""Scanned files as one run of rows."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa

from relight.core.arrays import to_device
from relight.core.errors import InputError
from relight.core.plan import Device
from relight.data.base import Batch, Block, Dataset
from relight.data.names import MATRIX
from relight.data.readers.pieces import Findings, Piece, Raw
from relight.data.schema.encoder import Encoder
from relight.data.schema.new_schema import Understanding


@dataclass
class FileBlock(Block):
    start: int
    stop: int
    spans: list[tuple[Piece, int, int]]
    encoder: Encoder

    def read(self, device: Device = "cpu", *, split: bool = False) -> Batch:
        try:
            batch = self.encoder.encode(
                self._steps(), self.start, self.stop - self.start, split=split
            )
        except InputError as error:
            files = list(dict.fromkeys(str(piece.file) for piece, _, _ in self.spans))
            if any(file in str(error) for file in files):
                raise
            where = files[0] if len(files) == 1 else f"{files[0]} to {files[-1]}"
            raise InputError(f"{where}: {error}") from None
        pa.default_memory_pool().release_unused()
        if self.encoder.sparse:
            return batch
        return replace(batch, features=to_device(batch.features, device))

    def _steps(self) -> Iterator[tuple[Raw, frozenset[str]]]:
        columns = self.encoder.columns
        for file, spans in groupby(self.spans, key=lambda span: span[0].file):
            with file.reading():
                for piece, start, stop in spans:
                    for raw in piece.read(start, stop, columns):
                        yield raw, piece.decimal_commas()


class FileDataset(Dataset):
    def __init__(self, findings: Findings, understood: Understanding) -> None:
        self.schema, self.columns = understood.schema, understood.columns
        self.notices = findings.notices + understood.notices
        self.encoder = Encoder(understood, findings.ids)
        self._pieces = [piece for piece in findings.pieces if piece.rows]
        self._starts = [0, *accumulate(piece.rows for piece in self._pieces)]
        self.rows = self._starts[-1]
        value_bytes = np.dtype(self.schema.dtype).itemsize
        self.row_bytes = float(value_bytes * len(self.schema.features))
        if self.schema.sparse:
            matrix = findings.profiles.get(MATRIX)
            stored = matrix.stored / matrix.rows if matrix and "sparse" in matrix.traits else None
            per_row = len(self.schema.features) if stored is None else stored
            self.row_bytes = per_row * (value_bytes + 4.0) + 4

    def block(self, start: int, stop: int) -> Block:
        stop = min(stop, self.rows)
        start = min(start, stop)
        covered = range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop))
        spans = [
            (self._pieces[i], max(start, first) - first, min(stop, self._starts[i + 1]) - first)
            for i in (covered if start < stop else ())
            for first in [self._starts[i]]
        ]
        return FileBlock(start, stop, spans, self.encoder)

    def blocks(self, max_rows: int) -> list[Block]:
        blocks, start = [], 0
        while start < self.rows:
            stop = min(start + max_rows, self.rows)
            boundary = self._starts[bisect_right(self._starts, stop) - 1]
            if boundary > start + max_rows // 2:
                stop = boundary
            blocks.append(self.block(start, stop))
            start = stop
        return blocks
