"""NumPy, CuPy and CSR arrays behind one set of helpers."""

from __future__ import annotations

import mmap
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from relight.core.plan import Device

Array = Any
"""A NumPy or CuPy array, or a CSR matrix from SciPy or CuPy."""

_SCRATCH_BYTES = {"cpu": 2**23, "gpu": 2**28}
PINNED_BYTES = 2**23
parsing_a_header = threading.Lock()
"""Of a .npy file. Before Python 3.11.8, `ast` fails at random if two threads use it at once."""


def device_of(x: Array) -> Device:
    return "gpu" if type(x).__module__.startswith("cupy") else "cpu"


def module_for(device: Device) -> Any:
    if device == "cpu":
        return np
    import cupy

    return cupy


def array_module(x: Array) -> Any:
    """`numpy` or `cupy`, whichever holds `x`."""
    return module_for(device_of(x))


def on_card_of(x: object) -> AbstractContextManager[object]:
    """Makes the GPU that holds a CuPy array or sparse matrix the current one."""
    values: Any = x
    if device_of(x) == "cpu":
        return nullcontext()
    card: AbstractContextManager[object] = (values.data if hasattr(x, "tocsr") else values).device
    return card


def current_card() -> int:
    cupy = sys.modules.get("cupy")
    return int(cupy.cuda.Device().id) if cupy else 0


def is_sparse(x: Array) -> bool:
    return hasattr(x, "indptr")


def nbytes(x: Array) -> int:
    parts = (x.data, x.indices, x.indptr) if is_sparse(x) else (x,)
    return sum(int(part.nbytes) for part in parts)


def to_host(x: Array) -> Array:
    return x.get() if device_of(x) == "gpu" else x


def to_pinned(x: Array) -> Array:
    """`x` on the host, where it can go back to its GPU at the bus's full speed."""
    if device_of(x) == "cpu" or is_sparse(x) or x.nbytes <= 4 * PINNED_BYTES:
        return to_host(x)
    from cupy.cuda import runtime

    # NumPy's huge pages are pinned several times as fast as CUDA's own small ones.
    copy = np.empty(x.shape, x.dtype)
    copy.reshape(-1)[:: mmap.PAGESIZE // x.itemsize] = 0  # CUDA would fault them in under a lock.
    with suppress(runtime.CUDARuntimeError):  # Some systems limit it.
        runtime.hostRegister(copy.ctypes.data, copy.nbytes, 0)
        weakref.finalize(copy, runtime.hostUnregister, copy.ctypes.data).atexit = False
    return x.get(out=copy)


def fetched(x: Array) -> Array:
    """A GPU's array on the host. Unlike with `to_host`, several threads can make theirs at once."""
    copy = np.empty(x.shape, x.dtype)
    content, at = copy.reshape(-1).view(np.uint8), 0
    for piece in host_pieces(x) if x.size else ():
        content[at : (at := at + len(piece))] = np.frombuffer(piece, np.uint8)
    return copy


def fill(x: Array, content: bytes | memoryview) -> None:
    source, at = np.frombuffer(content, np.uint8), 0
    for piece in pieces_to_fill(x):
        np.frombuffer(piece, np.uint8)[:] = source[at : (at := at + len(piece))]


def to_device(x: Array, device: Device) -> Array:
    """`x` on `device`, C-ordered or CSR. No copy is made of an array that already is."""
    if device == "cpu":
        x = to_host(x)
        return x if is_sparse(x) else np.asarray(x, order="C")
    import cupy

    if device_of(x) == "gpu":
        return x if is_sparse(x) else cupy.asarray(x, order="C")
    if not is_sparse(x):
        return _upload(np.asarray(x, order="C"))
    from cupyx.scipy.sparse import csr_matrix

    parts = x.data, x.indices.astype(np.int32, copy=False), x.indptr.astype(np.int32, copy=False)
    return csr_matrix(tuple(to_device(part, "gpu") for part in parts), shape=x.shape)


def _upload(x: Array) -> Array:
    """Unless `x` is pinned, threads fill buffers that are: one core is far slower than the bus."""
    import cupy

    if x.nbytes <= 4 * PINNED_BYTES:
        return cupy.asarray(x)
    result = cupy.empty(x.shape, x.dtype)
    source = x.reshape(-1).view(np.uint8)
    pieces = list(spans(len(source), PINNED_BYTES))
    threads = min(8, len(os.sched_getaffinity(0)))
    cupy.cuda.get_current_stream().synchronize()  # earlier kernels may still use this memory
    runtime = cupy.cuda.runtime
    if runtime.pointerGetAttributes(x.ctypes.data).type == runtime.memoryTypeHost:
        stream = cupy.cuda.Stream(non_blocking=True)
        result.data.copy_from_host_async(x.ctypes.data, x.nbytes, stream)
        stream.synchronize()
        return result

    def send(thread: int) -> None:
        with result.device:
            staging, stream = pinned_bytes(), cupy.cuda.Stream(non_blocking=True)
            for piece in pieces[thread::threads]:
                size = piece.stop - piece.start
                staging[:size] = source[piece]
                (result.data + piece.start).copy_from_host_async(staging.ctypes.data, size, stream)
                stream.synchronize()

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(send, range(threads)))
    return result


def host_pieces(x: Array) -> Iterator[memoryview]:
    """The bytes of a C-ordered array, on the host. Each piece is overwritten by the next."""
    for piece, on_gpu in _staged(x):
        if on_gpu is not None:
            on_gpu.copy_to_host(piece.ctypes.data, len(piece))
        yield piece.data


def pieces_to_fill(x: Array) -> Iterator[memoryview]:
    """Host buffers for the caller to fill, which become the bytes of a C-ordered array."""
    for piece, on_gpu in _staged(x):
        yield piece.data
        if on_gpu is not None:
            on_gpu.copy_from_host(piece.ctypes.data, len(piece))


def _staged(x: Array) -> Iterator[tuple[Array, Any]]:
    """Host bytes, and a pointer to the GPU memory that they stand for. A host array is its own."""
    content = x.reshape(-1).view(np.uint8)
    if device_of(x) == "cpu":
        yield content, None
        return
    staging = pinned_bytes()
    for piece in spans(len(content), len(staging)):
        yield staging[: piece.stop - piece.start], content.data + piece.start


def pinned_bytes() -> Array:
    import cupy

    return np.frombuffer(cupy.cuda.alloc_pinned_memory(PINNED_BYTES), np.uint8, PINNED_BYTES)


def as_floats(x: Array, device: Device) -> Array:
    """`x` on `device` as float32 or float64."""
    return to_device(x if x.dtype in (np.float32, np.float64) else x.astype(np.float64), device)


def is_thin(x: Array) -> bool:
    """Whether `x` is so sparse that a CPU multiplies it faster that way."""
    return is_sparse(x) and x.nnz < 0.02 * x.shape[0] * x.shape[1]


def dense(x: Array) -> Array:
    return x.toarray() if is_sparse(x) else x


def spans(count: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def scratch_spans(count: int, item_bytes: int, device: Device) -> Iterator[slice]:
    """Slices of `count` items, each short enough for its temporaries to stay small."""
    return spans(count, max(1, _SCRATCH_BYTES[device] // max(1, item_bytes)))


def central_point(x: Array) -> Array:
    """Each column's median over a few rows, in float64.

    It is made of the data's own values, so subtracting it is exact for data on a lattice.
    """
    sample = dense(x[:: -(-x.shape[0] // 63)])
    return array_module(x).sort(sample, axis=0)[len(sample) // 2].astype(np.float64)


def power_of_two_below(value: Array) -> Array:
    """The greatest power of two that is at most `value`: a scale that loses no bits."""
    return np.ldexp(1.0, np.frexp(value)[1] - 1)


def slack(d: int, dtype: Any) -> float:
    """The share of |q|^2 + |r|^2 by which a product in `dtype` can miss |q - r|^2."""
    return (d + 8) * float(np.finfo(dtype).eps)
