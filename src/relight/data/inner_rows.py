"""A data set without its held-out rows, for a search that must never see them."""

from dataclasses import replace

import numpy as np

from relight.core.plan import Device
from relight.data.base import Batch, Block, Dataset


class InnerRows(Dataset):
    """The other rows are split again, in the same way. Held-out ones are on neither side."""

    def __init__(self, dataset: Dataset, test_fraction: float) -> None:
        self._dataset, self._fraction = dataset, test_fraction
        self.rows, self.schema = dataset.rows, dataset.schema
        self.row_bytes, self.notices = dataset.row_bytes, dataset.notices

    def block(self, start: int, stop: int) -> Block:
        return _InnerBlock(self._dataset.block(start, stop), self._fraction)

    def blocks(self, max_rows: int) -> list[Block]:
        return [_InnerBlock(each, self._fraction) for each in self._dataset.blocks(max_rows)]


class _InnerBlock(Block):
    def __init__(self, block: Block, fraction: float) -> None:
        self._block, self._fraction = block, fraction
        self.start, self.stop, self.concurrent = block.start, block.stop, block.concurrent

    def read(self, device: Device = "cpu", *, split: bool = False) -> Batch:
        batch = self._block.read(device, split=True)
        assert batch.split is not None
        inner = batch.split >= self._fraction
        again = np.maximum(batch.split - self._fraction, 0) / (1 - self._fraction)
        return replace(
            batch,
            usable=inner if batch.usable is None else inner & batch.usable,
            split=np.minimum(again, np.nextafter(1, 0)) if split else None,
        )
