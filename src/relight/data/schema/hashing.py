"""Vectorised hashes that never change: blobs and held-out rows depend on their exact values."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

VALUES_A_STEP = 2**16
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


def hash_values(numbers: NDArray[Any]) -> Hashes:
    """Of the values as float32, so that the format that they were saved in does not matter."""
    rounded = np.add(numbers, np.float32(0), dtype=np.float32, casting="unsafe")
    if not np.isfinite(rounded).all():
        rounded = np.nan_to_num(rounded, nan=np.inf)
    return scramble(rounded.view(np.uint32).astype(np.uint64))


def hash_numbers(matrix: NDArray[Any], weights: Hashes) -> Hashes:
    """Of each row, in steps that stay in the CPU's cache."""
    step = VALUES_A_STEP // len(weights) + 1
    return np.concatenate(
        [hash_values(matrix[at : at + step]) @ weights for at in range(0, len(matrix), step)]
    )


def hash_text(text: pa.Array) -> Hashes:
    """A hash of each string; 0 for an empty or null one."""
    _, offset_buffer, data = (text := text.cast(pa.large_binary()).fill_null(b"")).buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(text) + 1, text.offset * 8)
    lengths = np.diff(offsets)
    weights = hash_range(0, longest := int(lengths.max(initial=0)))
    if 0 < longest * len(text) <= 4 * lengths.sum():  # Zeros add nothing, and make it a matrix.
        padded = pc.ascii_rpad(text.view(pa.large_string()), longest, "\0")
        letters = np.frombuffer(padded.buffers()[2], np.uint8, longest * len(text))
        return scramble(np.einsum("ij,j->i", letters.reshape(-1, longest), weights))
    letters = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    places = np.arange(len(letters)) - np.repeat(offsets[:-1], lengths)
    return scramble(sum_runs(weights[places] * letters, offsets))


def to_fraction(hashes: Hashes) -> NDArray[np.float64]:
    return (hashes >> np.uint64(11)) * 2.0**-53
