"""Compute and commit chunks of predictions, on a worker or on the driver."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from relight.core.parallel import overlapped, threads
from relight.core.plan import Device
from relight.data.base import Batch, Block
from relight.store.predictions import Predictions, Rows


class Chunks:
    """Some chunks, and all that it takes to do them."""

    def __init__(
        self,
        blocks: Sequence[Block],
        apply: Callable[[Batch], pa.Table],
        device: Device,
        id_column: str | None,
        predictions: Predictions,
        roomy: bool,
    ) -> None:
        self.roomy = roomy
        self.blocks, self.apply, self.device = blocks, apply, device
        self.id_column, self.predictions = id_column, predictions

    def write(self, on_done: Callable[[Rows], None]) -> None:
        """With threads to spare, reading and writing other chunks overlap the computing."""
        left = []
        for block in self.blocks:
            if self.predictions.has(rows := (block.start, block.stop)):
                on_done(rows)  # A retried task finds its first ones done.
            else:
                left.append(block)

        def commit(rows: Rows, table: pa.Table) -> None:
            self.predictions.commit(rows, table)
            on_done(rows)

        ahead = threads.ahead * self.roomy
        reads = (partial(block.read, self.device) for block in left)
        batches = overlapped(reads, ahead * all(block.concurrent for block in left))
        commits = (partial(commit, (each.start, each.stop), self._table(each)) for each in batches)
        deque(overlapped(commits, ahead), maxlen=0)

    def write_on_worker(self) -> None:
        """Announces each chunk on the Dask topic named by the predictions' token."""
        from distributed import get_worker

        announce = partial(get_worker().log_event, self.predictions.token)
        self.write(lambda rows: announce(list(rows)))

    def _table(self, batch: Batch) -> pa.Table:
        table = self.apply(batch)
        if self.id_column and batch.ids is not None:
            taken = self.id_column in ("row", *table.column_names)
            table = table.add_column(0, self.id_column + ("_id" if taken else ""), batch.ids)
        return table.add_column(0, "row", pa.array(np.arange(batch.start, batch.stop)))
