"""Putting encoded columns side by side in a matrix, on the device that will use it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from relight.core import arrays
from relight.core.arrays import Array
from relight.core.parallel import threads
from relight.data.schema.hashing import Hashes, hash_numbers

TILE_BYTES, FEWEST_ROWS = 2**20, 1024  # On a CPU, a tile stays in the cache.
_turn = threading.Lock()
_compiled: set[object] = set()
HASH = """
__device__ unsigned bits_of(float x) { return __float_as_uint(x); }
__device__ unsigned bits_of(double x) {
    float y;  // A plain cast would flush tiny values to zero, which NumPy does not.
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x));
    return __float_as_uint(y);
}
__device__ unsigned long long scrambled(unsigned bits) {
    const unsigned size = bits & 0x7FFFFFFF, infinity = 0x7F800000;
    unsigned long long h = !size ? 0 : size > infinity ? infinity : bits - (size == infinity);
    h = (h ^ (h >> 30)) * 0xBF58476D1CE4E5B9ULL;
    h = (h ^ (h >> 27)) * 0x94D049BB133111EBULL;
    return h ^ (h >> 31);
}
"""


def place(parts: Sequence[tuple[int, Any]], out: Array) -> None:
    """Each part is a vector or a matrix on the host, with the first column that it fills."""
    on_gpu, xp = arrays.device_of(out) == "gpu", arrays.array_module(out)
    vectors = {first: part for first, part in parts if part.ndim == 1}
    for first, part in parts:
        if part.ndim == 2:
            columns = slice(first, first + part.shape[1])
            for rows, staged in _tiles(out, part.shape[1]) if on_gpu else ():
                staged.reshape(-1, part.shape[1])[:] = arrays.dense(part[rows])
                _assign(out, (rows, columns), _sent(staged, xp).reshape(-1, part.shape[1]))
            if not on_gpu:
                out[:, columns] = arrays.dense(part)
    if vectors and len(out):
        (_send_vectors if on_gpu else _turn_vectors)(vectors, out)


def _turn_vectors(vectors: dict[int, Any], out: Array) -> None:
    wanted = slice(None) if len(vectors) == out.shape[1] else list(vectors)
    copy_end_to_end = _copier(list(vectors.values()))
    for rows, staged in _tiles(out, len(vectors)):
        copy_end_to_end(rows, staged)
        out[rows, wanted] = staged.reshape(len(vectors), -1).T


def _send_vectors(vectors: dict[int, Any], out: Array) -> None:
    """A few long ones at a time, so that each value is copied once, and in few calls."""
    xp, staged = arrays.array_module(out), arrays.pinned_bytes().view(out.dtype)
    sent, places = xp.empty(min(len(staged), out.size), out.dtype), list(vectors)
    for rows in arrays.spans(len(out), len(staged)):
        length = rows.stop - rows.start
        for span in arrays.spans(len(places), len(staged) // length):
            some, size = places[span], length * (span.stop - span.start)
            _copy_end_to_end([vectors[at][rows] for at in some], staged[:size])
            sent.data.copy_from_host(staged.ctypes.data, size * out.itemsize)
            adjacent = some[-1] - some[0] == len(some) - 1
            columns = slice(some[0], some[-1] + 1) if adjacent else xp.asarray(some)
            _assign(out, (rows, columns), sent[:size].reshape(-1, length).T)


def _copy_end_to_end(vectors: list[Any], out: Any) -> None:
    """In one call if they lie evenly apart, as those do that a GPU has parsed."""
    first, places = vectors[0], [each.ctypes.data for each in vectors]
    steps = {after - before for before, after in pairwise(places)}
    if len(steps) == len({(each.dtype, each.strides) for each in vectors}) == 1:
        shape, strides = (len(vectors), len(first)), (steps.pop(), *first.strides)
        out.reshape(shape)[:] = np.lib.stride_tricks.as_strided(first, shape, strides)
    else:
        np.concatenate(vectors, out=out)


def hash_rows(matrix: Array, weights: Hashes) -> Hashes:
    """`hash_numbers`, wherever the matrix is."""
    if arrays.device_of(matrix) == "cpu":
        return hash_numbers(matrix, weights)
    factors = arrays.to_device(weights, "gpu")
    with _launching("hash", matrix):
        hashes = _hash_kernel()(matrix, factors, axis=1)
    return np.asarray(hashes.get())


def is_finite(matrix: Array) -> bool:
    if arrays.device_of(matrix) == "cpu":
        return bool(np.isfinite(matrix).all())
    found = arrays.array_module(matrix).zeros(1, np.int32)
    with _launching("finite", matrix):
        _finite_kernel()(matrix, found)
    return not found.get()[0]


def alone_on_gpu(matrix: Array) -> AbstractContextManager[Any]:
    """Threads take turns, so that they compile a kernel once and hold one block's temporaries."""
    return _turn if arrays.device_of(matrix) == "gpu" else nullcontext()


@contextmanager
def _launching(kernel: object, matrix: Array) -> Iterator[None]:
    """Only a kernel's first launch takes a turn, since that one compiles it."""
    key = kernel, matrix.dtype, type(matrix)
    with nullcontext() if key in _compiled else alone_on_gpu(matrix):
        yield
        _compiled.add(key)


def _assign(out: Array, where: tuple[slice, Any], values: Array) -> None:
    with _launching((type(where[1]), values.flags.c_contiguous), out):
        out[where] = values


def _copier(vectors: list[Any]) -> Callable[[slice, Any], object]:
    """NumPy lets go of the interpreter for each vector, and busy threads then queue for it."""
    if threads.count <= 2:
        return lambda rows, out: np.concatenate([each[rows] for each in vectors], out=out)
    columns = [
        pa.Array.from_buffers(pa.from_numpy_dtype(v.dtype), len(v), [None, pa.py_buffer(v)])
        for v in map(np.ascontiguousarray, vectors)
    ]
    batch = pa.RecordBatch.from_arrays(columns, [""] * len(columns))
    return lambda rows, out: np.copyto(
        out.reshape(len(columns), -1), batch[rows].to_tensor(row_major=False).to_numpy().T
    )


def _tiles(out: Array, width: int) -> Any:
    """Spans of rows, each with a host buffer for that many values. A GPU gets a pinned one."""
    on_gpu = arrays.device_of(out) == "gpu"
    most = arrays.PINNED_BYTES if on_gpu else TILE_BYTES
    step = min(len(out), max(1 if on_gpu else FEWEST_ROWS, most // (width * out.itemsize)))
    pinned = on_gpu and width * out.itemsize <= most
    buffer = arrays.pinned_bytes().view(out.dtype) if pinned else np.empty(step * width, out.dtype)
    for rows in arrays.spans(len(out), max(1, step)):
        yield rows, buffer[: (rows.stop - rows.start) * width]


def _sent(staged: Any, xp: Any) -> Array:
    copy = xp.empty(staged.shape, staged.dtype)
    copy.data.copy_from_host(staged.ctypes.data, staged.nbytes)
    return copy


@cache
def _finite_kernel() -> Any:
    """CuPy's own reduction of a whole array takes seconds to compile."""
    import cupy

    return cupy.ElementwiseKernel("T x", "raw int32 found", "if (!isfinite(x)) found[0] = 1", "gap")


@cache
def _hash_kernel() -> Any:
    import cupy

    term = "scrambled(bits_of(x)) * weight"
    return cupy.ReductionKernel(
        "T x, uint64 weight",
        "uint64 sum",
        term,
        "a + b",
        "sum = a",
        "0",
        "hash_rows",
        preamble=HASH,
    )
