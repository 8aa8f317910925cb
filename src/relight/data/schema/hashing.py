"""Vectorised hashes that never change: blobs and held-out rows depend on their exact values."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def scramble(state: Hashes) -> Hashes:
    """SplitMix64's finaliser, in place."""
    state ^= state >> np.uint64(30)
    state *= np.uint64(0xBF58476D1CE4E5B9)
    state ^= state >> np.uint64(27)
    state *= np.uint64(0x94D049BB133111EB)
    state ^= state >> np.uint64(31)
    return state


def hash_range(start: int, stop: int, key: int = 0) -> Hashes:
    state = np.arange(start + 1, stop + 1, dtype=np.uint64)
    state *= GOLDEN
    state += np.uint64(key)
    return scramble(state)


def sum_runs(values: Hashes, offsets: NDArray[np.int64]) -> Hashes:
    """The wrapping sum of each `values[offsets[i]:offsets[i + 1]]`."""
    running = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values, out=running[1:])
    return np.diff(running[offsets])


def hash_text(text: pa.Array) -> Hashes:
    """A hash of each string; 0 for an empty or null one."""
    _, offset_buffer, data = (text := text.cast(pa.large_binary()).fill_null(b"")).buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(text) + 1, text.offset * 8)
    letters = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    lengths = np.diff(offsets)
    places = np.arange(len(letters)) - np.repeat(offsets[:-1], lengths)
    weights = hash_range(0, int(lengths.max(initial=0)))
    return scramble(sum_runs(weights[places] * letters, offsets))


def to_fraction(hashes: Hashes) -> NDArray[np.float64]:
    return (hashes >> np.uint64(11)) * 2.0**-53
