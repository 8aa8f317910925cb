"""Parse plain CSV rows on a GPU, into exactly the columns that Arrow's parser gives.

cuDF's parser rounds some numbers differently, so a file would mean other rows on another device.
"""

import codecs
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from relight.core import arrays
from relight.core.arrays import Array
from relight.data.columns.values import cast_or_none, without

SOURCE = Path(__file__).with_name("plain_cells.cu")
SPAN, THREADS = 32, 256
FEWEST_BYTES = 2**22
"""A CPU is done with less before the kernels are loaded."""
MOST_CELLS = 2**24
"""Each takes 11 bytes of the GPU."""
_compiling = threading.Lock()


def parse_plain(
    data: bytes | memoryview,
    delimiter: str,
    width: int,
    wanted: Sequence[int],
    numbers: frozenset[int],
    missing: tuple[str, ...],
) -> list[pa.Array] | None:
    """None unless each line is a whole row, and quotes only surround cells that need none."""
    floats = [at for at in dict.fromkeys(wanted) if at in numbers]
    words = [at for at in dict.fromkeys(wanted) if at not in numbers]
    slots = np.zeros(width, np.int32)
    slots[floats], slots[words] = 1 + np.arange(len(floats)), -1 - np.arange(len(words))
    # Arrow drops a byte-order mark, and a lone column's empty cells.
    if width < 2 or data[:3] == codecs.BOM_UTF8:
        return None
    try:
        cells = _read_cells(data, ord(delimiter), slots)
    except MemoryError:
        return None
    if not cells:
        return None
    values, bounds, doubts, has_gaps = cells
    if len(doubts):
        doubts = doubts[np.argsort(doubts[:, 1])]
        read = cast_or_none(without(_text(data, doubts[:, 1:]), missing), pa.float64())
        if read is None or np.isnan(read.drop_null()).any():  # Here a NaN stands for a gap.
            return None
        values.ravel()[doubts[:, 0]] = read.to_numpy(zero_copy_only=False)
        has_gaps |= read.null_count > 0
    # One call for all, since after each the thread queues for the interpreter.
    whole, rows = pa.array(values.ravel(), from_pandas=has_gaps), values.shape[1]
    columns = {at: whole.slice(slot * rows, rows) for slot, at in enumerate(floats)}
    columns |= {at: without(_text(data, b), ("",)) for at, b in zip(words, bounds, strict=True)}
    return [columns[at] for at in wanted]


def _text(data: bytes | memoryview, bounds: Array) -> pa.Array:
    """`bounds` has each cell's start and stop, in order."""
    offsets = pa.py_buffer(np.ascontiguousarray(bounds))
    with_gaps = pa.StringArray.from_buffers(bounds.size - 1, offsets, pa.py_buffer(data))
    return with_gaps.take(np.arange(0, bounds.size, 2))


def _read_cells(
    data: bytes | memoryview, delimiter: int, slots: Array
) -> tuple[Array, Array, Array, bool] | None:
    """What `read_cells` found, on the host."""
    xp, size = arrays.module_for("gpu"), len(data) + (data[-1] != ord("\n"))
    text, spans = xp.empty(size, np.uint8), -(-size // SPAN)
    arrays.fill(text[: len(data)], data)
    if size > len(data):
        text[-1] = ord("\n")
    counts = xp.empty(spans, np.int32)
    _launch("count_cells", spans, text, size, delimiter, counts)
    totals = counts.cumsum(dtype=np.int32)
    rows, over = divmod(int(totals[-1]), len(slots))
    if over or rows * len(slots) > MOST_CELLS:
        return None
    values = xp.empty((max(0, slots.max()), rows))
    bounds = xp.empty((max(0, -slots.min()), rows, 2), np.int32)
    doubts, found = xp.empty((values.size // 4, 3), np.int32), xp.zeros(3, np.int32)
    table = xp.asarray(slots), len(slots), rows, values, bounds, doubts, len(doubts), found
    _launch("read_cells", spans, text, size, delimiter, totals, *table)
    irregular, doubted, has_gaps = found.tolist()
    if irregular or doubted > len(doubts):
        return None
    values, bounds, doubts = map(arrays.fetched, (values, bounds, doubts[:doubted]))
    return values, bounds, doubts, bool(has_gaps)


def _launch(name: str, threads: int, *arguments: Any) -> None:
    with _compiling:
        kernel = _kernel(name)
    given = tuple(np.int32(each) if isinstance(each, int) else each for each in arguments)
    kernel((-(-threads // THREADS),), (THREADS,), given)


@cache
def _kernel(name: str) -> Any:
    import cupy

    return cupy.RawModule(code=SOURCE.read_text(), options=("--std=c++17",)).get_function(name)
