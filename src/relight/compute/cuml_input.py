"""Hands the workers' blocks to `cuml.dask`, which wants them all on the GPUs as a Dask array."""

import operator
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from distributed import Future

from relight.cluster.compute import Compute
from relight.compute import budget
from relight.compute.scaling import Floats
from relight.compute.shards import Shard, Shards, finished
from relight.core import arrays
from relight.core.arrays import Array
from relight.core.errors import DiagnosedError, InputError
from relight.core.evidence import Diagnosis
from relight.data.base import Schema


def require_room(compute: Compute, schema: Schema, rows: int, copies: int) -> int:
    """The bytes that each worker needs for so many copies of its rows, if it has them."""
    if schema.sparse:
        raise InputError('cuML takes no sparse data. Set model.engine = "blockwise".')
    row_bytes = len(schema.features) * np.dtype(schema.dtype).itemsize
    needed = copies * rows * row_bytes // len(compute.workers)
    room = budget.resident_bytes(compute)
    if needed > room:
        evidence = (
            f"cuML cannot stream blocks: it needs {needed / 2**30:.2f} GiB of each GPU's memory "
            f"for the data, and this plan has {room / 2**30:.2f} GiB"
        )
        advice = 'Set model.engine = "blockwise", which streams, or add GPUs.'
        raise DiagnosedError(Diagnosis(cause="device-memory", evidence=[evidence], advice=advice))
    return needed


def centred(origin: Floats, dtype: str, order: str, x: Array) -> Array:
    """A copy of `x` about `origin`: cuML's products lose their precision far from zero."""
    xp = arrays.array_module(x)
    copy = xp.empty(x.shape, dtype, order=order)
    origin = xp.asarray(origin, dtype=np.float64)
    for span in arrays.scratch_spans(len(x), 8 * x.shape[1], arrays.device_of(x)):
        copy[span] = x[span] - origin
    return copy


def as_dask_array(shards: Shards[Any], convert: Any, width: int, dtype: str) -> Any:
    """`convert(part.features)` for every part that has rows, in order, each on its own worker."""
    client, name = shards.compute.client, _new_name()
    sizes = shards.fold(_size, operator.add)
    places = [(worker, i) for worker, length in shards.lengths.items() for i in range(length)]
    filled = [place for place, size in zip(places, sizes, strict=True) if size]
    futures = [
        client.submit(
            partial(_convert, convert, index), shards.futures[w], key=(name, i, 0), workers=[w]
        )
        for i, (w, index) in enumerate(filled)
    ]
    return _array(name, futures, [size for size in sizes if size], width, dtype)


def as_one_part(
    compute: Compute, worker: str, convert: Any, x: Future[Any], shape: tuple[int, int], dtype: str
) -> Any:
    name = _new_name()
    future = compute.client.submit(convert, x, key=(name, 0, 0), workers=[worker])
    return _array(name, [future], shape[:1], shape[1], dtype)


def _new_name() -> str:
    return f"cuml-input-{uuid.uuid4().hex}"


def _array(
    name: str, futures: list[Future[Any]], sizes: Sequence[int], width: int, dtype: str
) -> Any:
    import dask.array

    graph = {future.key: finished(future) for future in futures}
    return dask.array.Array(graph, name, (tuple(sizes), (width,)), dtype=dtype)


def _size(part: Any) -> list[int]:
    return [int(part.features.shape[0])]


def _convert(convert: Any, index: int, shard: Shard[Any]) -> Array:
    return convert(shard[index].features)
