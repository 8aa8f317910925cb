"""The probes. Each runs in a child of every worker, and raises unless the data arrives right."""

import sys
from collections.abc import Generator
from typing import Any, NamedTuple

Probe = Generator[Any, list[Any], None]
"""Yields its offer, is sent everyone's offers by rank, and yields its outcome. All are JSON."""

_NUMBERS = 2**20


class Seat(NamedTuple):
    """One worker's place in a probe."""

    rank: int
    ranks: int
    host: str
    on_gpu: bool


def nccl_all_reduce(seat: Seat) -> Probe:
    import cupy
    import numpy as np
    from cupy.cuda import nccl

    if not nccl.available:
        raise ImportError("libnccl.so.2 could not be loaded")
    numbers = cupy.asarray(np.full(_NUMBERS, seat.rank + 1, np.float32))
    offers = yield nccl.get_unique_id().hex() if seat.rank == 0 else None
    comm = nccl.NcclCommunicator(seat.ranks, bytes.fromhex(offers[0]), seat.rank)
    stream, pointer = cupy.cuda.Stream.null, numbers.data.ptr
    comm.allReduce(pointer, pointer, _NUMBERS, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream.ptr)
    stream.synchronize()
    _check_sum(numbers.get(), seat.ranks)
    version = nccl.get_version()
    yield f"{version // 10000}.{version // 100 % 100}.{version % 100}"


def ucx_ring(seat: Seat) -> Probe:
    """Each rank has the next one echo a buffer."""
    import asyncio
    import threading

    import numpy as np

    arrays: Any = np
    if seat.on_gpu:
        import cupy

        arrays = cupy
    sent = np.arange(_NUMBERS, dtype=np.float32)
    # UCX only finds its CUDA transports if a context exists before it starts.
    outgoing, incoming, relayed = (arrays.asarray(part) for part in (sent, sent * 0, sent * 0))

    async def listen() -> Any:
        if seat.on_gpu:
            arrays.cuda.Device().synchronize()
        import ucxx

        return ucxx.create_listener(echo)

    async def echo(endpoint: Any) -> None:
        endpoints.append(endpoint)
        await endpoint.recv(relayed)
        await endpoint.send(relayed)

    async def call(peer: str, port: int) -> str:
        import ucxx

        endpoint = await ucxx.create_endpoint(peer, port, connect_timeout=60.0)
        endpoints.append(endpoint)
        await endpoint.send(outgoing)
        await endpoint.recv(incoming)
        return ".".join(map(str, ucxx.get_ucx_version()))

    # The loop has a thread of its own, to go on echoing after this rank has its answer.
    endpoints: list[Any] = []
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    listener = asyncio.run_coroutine_threadsafe(listen(), loop).result()
    offers = yield seat.host, listener.port
    next_host, next_port = offers[(seat.rank + 1) % len(offers)]
    version = asyncio.run_coroutine_threadsafe(call(next_host, next_port), loop).result()
    if not np.array_equal(incoming.get() if seat.on_gpu else incoming, sent):
        raise RuntimeError("UCX error: the data came back changed")
    yield version


def xgboost_collective(seat: Seat) -> Probe:
    """An all-reduce, and on GPUs a round of boosting. As in a fit, rank 0 has the tracker."""
    # XGBoost imports these if it can, which takes longer than the whole probe.
    sys.modules.update(dict.fromkeys(["sklearn", "pandas"]))  # type: ignore[arg-type]
    import numpy as np
    import xgboost
    from xgboost import collective

    tracker = xgboost.RabitTracker(seat.ranks, seat.host, sortby="task") if seat.rank == 0 else None
    if tracker:
        tracker.start()
    offers = yield tracker and tracker.worker_args()
    # Never left: after an error, leaving would wait for peers that wait for this rank.
    collective.CommunicatorContext(**offers[0], dmlc_task_id=f"{seat.rank:06}").__enter__()
    _check_sum(collective.allreduce(np.full(1024, seat.rank + 1.0), collective.Op.SUM), seat.ranks)
    if seat.on_gpu:
        rows = np.arange(64, dtype=np.float32)
        data = xgboost.DMatrix(rows[:, None], rows)
        booster = xgboost.train({"device": "cuda", "max_depth": 2}, data, 1)
        if '"device":"cuda' not in booster.save_config():
            raise RuntimeError("XGBoost found no CUDA-capable device, and used the CPU")
    yield xgboost.__version__


def _check_sum(summed: Any, ranks: int) -> None:
    expected = ranks * (ranks + 1) // 2
    if (wrong := summed[summed != expected]).size:
        raise RuntimeError(f"the all-reduce gave {wrong[0]:g}, not {expected}")
