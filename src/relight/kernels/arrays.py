"""NumPy, CuPy and CSR arrays behind one set of helpers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from relight.core.plan import Device

Array = Any
"""A NumPy or CuPy array, or a CSR matrix from SciPy or CuPy."""

_SCRATCH_BYTES = {"cpu": 2**23, "gpu": 2**28}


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


def is_sparse(x: Array) -> bool:
    return hasattr(x, "indptr")


def nbytes(x: Array) -> int:
    parts = (x.data, x.indices, x.indptr) if is_sparse(x) else (x,)
    return sum(int(part.nbytes) for part in parts)


def to_host(x: Array) -> Array:
    return x.get() if device_of(x) == "gpu" else x


def to_device(x: Array, device: Device) -> Array:
    """`x` on `device`, C-ordered or CSR. No copy is made of an array that already is."""
    if device == "cpu":
        x = to_host(x)
        return x if is_sparse(x) else np.asarray(x, order="C")
    import cupy

    if not is_sparse(x):
        return cupy.asarray(x, order="C")
    from cupyx.scipy.sparse import csr_matrix

    return x if device_of(x) == "gpu" else csr_matrix(x)


def as_floats(x: Array, device: Device) -> Array:
    """`x` on `device` as float32 or float64."""
    return to_device(x if x.dtype in (np.float32, np.float64) else x.astype(np.float64), device)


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
