"""What this worker's scan parsed, so that the first read need not parse it again."""

import threading

import pyarrow as pa

from relight.core.arrays import nbytes
from relight.core.parallel import threads
from relight.data.readers.pieces import Piece, Raw


class _Scanned:
    def __init__(self) -> None:
        self._pieces: dict[Piece, tuple[Raw, int]] = {}
        self._bytes, self._lock = 0, threading.Lock()

    def keep(self, piece: Piece, raw: Raw) -> None:
        columns = [each for each in raw.values() if isinstance(each, pa.Array)]
        # Together, since they may share a buffer.
        size = pa.RecordBatch.from_arrays(columns, [""] * len(columns)).get_total_buffer_size()
        size += sum(nbytes(each) for each in raw.values() if not isinstance(each, pa.Array))
        with self._lock:
            if self._bytes + size <= threads.spare_bytes and piece not in self._pieces:
                self._pieces[piece], self._bytes = (raw, size), self._bytes + size

    def take(self, piece: Piece, *, last: bool) -> Raw:
        with self._lock:
            raw, size = (self._pieces.pop if last else self._pieces.get)(piece, ({}, 0))
            self._bytes -= size * last
        return raw


scanned = _Scanned()


def forget_scanned() -> None:
    """The workers of an attached cluster outlive the run."""
    scanned.__init__()  # type: ignore[misc]
