"""Where a worker keeps decoded blocks: on its GPU, else in host memory, else on its disk."""

import errno
import math
import os
import pickle
import shutil
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import psutil

from relight.core import arrays
from relight.core.plan import Device
from relight.data.base import Batch

DISK_BYTES_A_SECOND = 200e6
"""A block that decodes faster than a modest disk would write it is simply read again."""
DISK_SHARE = 0.25
OWN_DISKS = ("ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs")
"""Not memory, a shared file system with its quotas, or a container's, whose limit does not show."""
Key = tuple[str, int]
"""A data set, and a block's first row."""


class _OnDisk(NamedTuple):
    skeleton: bytes
    buffers: list[tuple[int, int]]
    """The offset and the size of each."""


class _Kept(NamedTuple):
    stop: int
    has_split: bool
    content: Batch | _OnDisk
    sizes: dict[str, int]
    """What it takes of each room."""


class Tiers:
    """`rooms` has the bytes for rows that are "ready" to compute on, and for more on the "host".

    The targets, ids and hashes of rows on a GPU are in host memory too. They and the host's rows
    lie "beside" the GPU together.
    """

    def __init__(self, rooms: dict[str, float], disk: str | None = None, sharers: int = 1) -> None:
        self._rooms = {"ready": 0.0, "host": 0.0, "beside": math.inf, **rooms}
        self._rooms["disk"] = disk_room(disk) / sharers if disk else 0
        self._kept: dict[Key, _Kept] = {}
        self._folder, self._lock = disk, threading.RLock()
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Tiers, ({},)  # When Dask spills it, the memory is freed and nothing is written.

    def find(self, key: Key, stop: int, *, split: bool) -> Batch | None:
        kept = self._kept.get(key)
        if not kept or kept.stop < stop or (split and not kept.has_split):
            return None
        return kept.content if isinstance(kept.content, Batch) else self._read(kept.content)

    def keep(self, key: Key, batch: Batch, device: Device, seconds: float) -> None:
        """`seconds` is how long it took to read. It replaces the blocks that it was made from."""
        size, beside = arrays.nbytes(batch.features), batch.host_bytes
        ready = {"ready": size, "beside": beside} if device == "gpu" else {"ready": size + beside}
        with self._lock:
            for other, old in list(self._kept.items()):
                if other == key or (other[0] != key[0] and batch.start < old.stop <= batch.stop):
                    self._drop(other)
            if self._take(ready):
                self._note(key, batch, batch, ready)
                return
        self._keep_below(key, batch, worth_the_disk=seconds * DISK_BYTES_A_SECOND > size)

    def make_room(self, rooms: Sequence[str] = ("ready",)) -> None:
        """Move down the blocks in these rooms, and keep no more there."""
        with self._lock:
            self._rooms |= dict.fromkeys(rooms, -math.inf)
            for key, kept in list(self._kept.items()):
                if kept.sizes.keys() & rooms and isinstance(kept.content, Batch):
                    self._drop(key)
                    self._keep_below(key, kept.content, worth_the_disk=self._file is not None)

    def _keep_below(self, key: Key, batch: Batch, *, worth_the_disk: bool) -> None:
        size = arrays.nbytes(batch.features) + batch.host_bytes
        for sizes in ({"host": size, "beside": size}, *[{"disk": size}] * worth_the_disk):
            if self._take(sizes):
                move = arrays.to_host if "disk" in sizes else arrays.to_pinned
                batch = replace(batch, features=move(batch.features))
                with suppress(OSError):  # The disk has filled up, and the files are still there.
                    self._note(key, batch, self._write(batch) if "disk" in sizes else batch, sizes)
                return

    def _take(self, sizes: dict[str, int]) -> bool:
        with self._lock:
            if fits := all(size <= self._rooms[room] for room, size in sizes.items()):
                self._rooms |= {room: self._rooms[room] - size for room, size in sizes.items()}
            return fits

    def _note(
        self, key: Key, batch: Batch, content: Batch | _OnDisk, sizes: dict[str, int]
    ) -> None:
        with self._lock:
            self._kept[key] = _Kept(batch.stop, batch.split is not None, content, sizes)

    def _drop(self, key: Key) -> None:
        for room, size in self._kept.pop(key).sizes.items():
            self._rooms[room] += size * (room != "disk")  # Its one file only grows.

    def _write(self, batch: Batch) -> _OnDisk:
        buffers: list[pickle.PickleBuffer] = []
        skeleton = pickle.dumps(batch, 5, buffer_callback=buffers.append)
        with self._lock:
            # It has no name, so no other user can open it, and not even a kill leaves it behind.
            self._file = file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            places = [(file.seek(0, os.SEEK_END), file.write(each.raw())) for each in buffers]
            file.flush()
        return _OnDisk(skeleton, places)

    def _read(self, block: _OnDisk) -> Batch:
        assert self._file
        buffers = [np.empty(size, np.uint8) for _, size in block.buffers]
        for buffer, (offset, _) in zip(buffers, block.buffers, strict=True):
            if os.preadv(self._file.fileno(), [buffer.data], offset) < len(buffer):
                raise OSError(errno.EIO, "A block that this worker had written is cut short")
        batch: Batch = pickle.loads(block.skeleton, buffers=buffers)
        return batch


def disk_room(folder: str) -> float:
    path = Path(folder).resolve()
    mounts = [
        each for each in psutil.disk_partitions(all=True) if path.is_relative_to(each.mountpoint)
    ]
    nearest = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    own = nearest and nearest.fstype in OWN_DISKS
    return DISK_SHARE * shutil.disk_usage(path).free if own else 0
