"""Compute and commit chunks of predictions, on a worker or on the driver."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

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
    ) -> None:
        self.blocks, self.apply, self.device = blocks, apply, device
        self.id_column, self.predictions = id_column, predictions

    def write(self, on_done: Callable[[Rows], None]) -> None:
        for block in self.blocks:
            rows = (block.start, block.stop)
            if not self.predictions.has(rows):  # A retried task finds its first ones done.
                self.predictions.commit(rows, self._table(block))
            on_done(rows)

    def write_on_worker(self) -> None:
        """Announces each chunk on the Dask topic named by the predictions' token."""
        from distributed import get_worker

        self.write(lambda rows: get_worker().log_event(self.predictions.token, list(rows)))

    def _table(self, block: Block) -> pa.Table:
        batch = block.read(self.device)
        table = self.apply(batch)
        if self.id_column and batch.ids is not None:
            taken = self.id_column in ("row", *table.column_names)
            table = table.add_column(0, self.id_column + ("_id" if taken else ""), batch.ids)
        return table.add_column(0, "row", pa.array(np.arange(block.start, block.stop)))
