"""Readers that stay open between blocks, for data that can only be read from its start."""

import threading
from collections.abc import Callable, Generator, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

MAX_OPEN = 4

Chunks = Generator[Any, None, None]
"""Anything with a length that can be sliced: bytes, or Arrow record batches."""


@dataclass
class _Cursor:
    chunks: Chunks
    chunk: Any = b""
    chunk_start: int = 0


_idle: dict[Hashable, _Cursor] = {}
_lock = threading.Lock()


def read_range(
    key: Hashable, open_chunks: Callable[[], Chunks], start: int, stop: int, *, last: bool = False
) -> Iterator[Any]:
    """Items `start` to `stop` of a stream, going on from the previous call with this key.

    `last` says that nothing follows, so that the stream can be closed.
    """
    with _lock:
        cursor = _idle.pop(key, None)
    if cursor is None or cursor.chunk_start > start:
        cursor = _Cursor(open_chunks())
    while start < stop:
        chunk_stop = cursor.chunk_start + len(cursor.chunk)
        if start < chunk_stop:
            yield cursor.chunk[
                start - cursor.chunk_start : min(stop, chunk_stop) - cursor.chunk_start
            ]
            start = chunk_stop
        else:
            cursor.chunk_start, cursor.chunk = chunk_stop, next(cursor.chunks, None)
            if cursor.chunk is None:
                raise EOFError("it ends before its last row")
    if not last:
        with _lock:
            _idle[key] = cursor
            if len(_idle) > MAX_OPEN:
                del _idle[next(iter(_idle))]
