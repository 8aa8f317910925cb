"""Compute and commit chunks of predictions, on a worker or on the driver."""

import json
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relight.core.errors import OwnCodeError, RowError
from relight.core.parallel import overlapped, threads
from relight.core.plan import Device
from relight.data.base import Batch, Block
from relight.data.readers.earlier_run import BESIDE, beside_predictions
from relight.data.readers.pieces import REASON
from relight.inference.lineage import LINEAGE
from relight.store.predictions import Predictions, RowRange

OnDone = Callable[[RowRange, int], None]
"""Gets a chunk, and how many of its rows were set aside."""


@dataclass(frozen=True)
class ExtraColumns:
    """What the predictions hold beside the model's own columns."""

    id: str | None = None
    keep: Sequence[str] = ()
    """As the data spells them."""
    held_out: float | None = None
    """The test fraction, if they are to say which rows were held out."""
    split: bool = False
    """Whether they, or the model, need `Batch.split`."""

    def added_to(self, table: pa.Table, batch: Batch) -> pa.Table:
        marks = []
        if self.held_out is not None and batch.split is not None:
            marks = ["held_out"]
            table = table.append_column("held_out", pa.array(batch.split < self.held_out))
        first = {"row": pa.array(np.arange(batch.start, batch.stop))}
        if "row" in table.column_names:
            table = table.rename_columns({"row": "row_predicted"})

        def copy(name: str, column: pa.Array, suffix: str) -> str:
            while name in first or name in table.column_names:
                name += suffix
            first[name] = column
            return name

        id_name = copy(self.id, batch.ids, "_id") if self.id and batch.ids is not None else None
        for name in self.keep:
            if name != self.id and batch.carried is not None:
                copy(name, batch.carried[name], "_input")
        copied = [name for name in first if name not in ("row", id_name)] + marks
        return pa.table(
            first | dict(zip(table.column_names, table.columns, strict=True)),
            metadata={BESIDE: json.dumps({"id": id_name, "copied": copied})},
        )

    @staticmethod
    def left_out_of(chunk: pa.Schema) -> pa.Schema:
        """The columns that the model itself gave."""
        id_name, copied = beside_predictions(chunk)
        own = (each for each in chunk if each.name not in ("row", id_name, *copied))
        return pa.schema(own)


class Chunks:
    """Some chunks, and all that it takes to do them."""

    def __init__(
        self,
        blocks: Sequence[Block],
        apply: Callable[[Batch], pa.Table],
        device: Device | None,
        extra_columns: ExtraColumns,
        predictions: Predictions,
        ahead: range,
        lineage: Mapping[RowRange, bytes],
    ) -> None:
        """`ahead` bounds how many other chunks are read, and written, while one is computed.

        Without a `device`, the features are not needed.
        """
        self.blocks, self.apply, self.device = blocks, apply, device
        self.extra_columns, self.predictions, self.ahead = extra_columns, predictions, ahead
        self.lineage = lineage

    def write(self, on_done: OnDone) -> None:
        left = []
        for block in self.blocks:
            if self.predictions.has(rows := (block.start, block.stop)):
                on_done(rows, self.predictions.set_aside(rows))  # As a retried task finds some.
            else:
                left.append(block)

        def commit(rows: RowRange, table: pa.Table, rejected: pa.Table | None) -> None:
            self.predictions.commit(rows, table, rejected)
            on_done(rows, len(rejected or ()))

        ahead = min(max(threads.ahead, self.ahead[0]), self.ahead[-1])
        reads = (partial(self._read, block) for block in left)
        batches = overlapped(reads, ahead * all(block.concurrent for block in left))
        commits = (
            partial(commit, (block.start, block.stop), *self._tables(block, batch))
            for block, batch in zip(left, batches, strict=True)
        )
        # A GPU outruns a few writers, and a host that reads far ahead has room for more.
        writers = max(ahead, threads.count // 2) if ahead and self.device == "gpu" else ahead
        deque(overlapped(commits, writers), maxlen=0)

    def write_on_worker(self) -> None:
        """Announces each chunk on the Dask topic named by the predictions' token."""
        from distributed import get_worker

        announce = partial(get_worker().log_event, self.predictions.token)
        self.write(lambda rows, rejected: announce([*rows, rejected]))

    def _read(self, block: Block) -> Batch:
        split = self.extra_columns.split
        return (
            block.read(self.device, split=split) if self.device else block.read_beside(split=split)
        )

    def _tables(self, block: Block, batch: Batch) -> tuple[pa.Table, pa.Table | None]:
        try:
            table, reasons = self.apply(batch), batch.reasons
        except RowError as error:
            raise OwnCodeError(f"{block.place(block.start + error.row)}: {error.problem}") from None
        if REASON in table.column_names:
            reasons = table[REASON] if reasons is None else pc.coalesce(reasons, table[REASON])
            table = table.drop_columns(REASON)
        table = self.extra_columns.added_to(table, batch)
        noted = {LINEAGE: self.lineage[block.start, block.stop]}
        table = table.replace_schema_metadata(table.schema.metadata | noted)
        if reasons is None or reasons.null_count == len(reasons):
            return table, None
        return table, pa.table({"row": table["row"], "reason": reasons}).drop_null()
