"""Meet a cluster's workers: who answers, and what each has to offer."""

import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
from dask.system import CPU_COUNT
from distributed import Client, Future, SpecCluster, get_worker

from relight.cluster import notices, slurm
from relight.cluster.checks.facts import pool_bytes
from relight.cluster.gpus import Gpu, visible_gpus
from relight.cluster.local import HOST_SPILL_AT
from relight.cluster.machine import CORES_VARIABLE, installed
from relight.cluster.spec import ClusterSpec
from relight.core import preemption
from relight.core.errors import DiagnosedError
from relight.core.parallel import threads
from relight.core.traces import dump_stacks_on_signal
from relight.diagnosis.observed import observation
from relight.internals import dask as dask_internals

STRAGGLER_SECONDS = 15.0
CUDA_HOST_BYTES = 512 * 2**20
"""What CUDA's libraries take of a GPU worker's host memory."""
GPU_BYTES_A_THREAD = 512 * 2**20
"""Several times what a thread takes to parse text there."""


@dataclass(frozen=True)
class Worker:
    address: str
    nanny: str | None
    name: str
    host: str
    pid: int
    born: float
    threads: int
    memory_limit: int
    gpu: Gpu | None
    """Its first visible GPU, if it has CuPy to use it."""
    pinned_to_gpu: bool
    pooled: int
    """GPU memory that its RMM pool has reserved."""
    memory_share: float = 1.0
    """Of its limit, what it can use before Dask spills or pauses."""

    def process(self) -> psutil.Process | None:
        """Its process, if that runs on this machine."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if self.host == socket.gethostname() and abs(process.create_time() - self.born) < 2:
                return process
        return None


def within(client: Client, seconds: float, call: Callable[[], Any]) -> Any:
    """Make one of the client's calls, and raise TimeoutError instead of hanging."""

    async def on_the_loop() -> Any:
        return await call()

    return client.sync(on_the_loop, callback_timeout=seconds)


def await_start(cluster: SpecCluster) -> None:
    """Raise what kept a worker from starting. `scale` only logs it, and nobody would come."""

    async def started() -> None:
        await cluster
        for worker in list(cluster.workers.values()):
            await worker

    cluster.sync(started)


def greet(
    client: Client,
    address: str,
    *,
    env: dict[str, str],
    stacks: Path | None,
    is_ours: bool,
    cores: int | None,
    on_its_host: int = 1,
    gpu_bytes: float = 0,
) -> "Future[Worker]":
    """Prepare a worker. A task does it, so a blocked worker does not answer.

    `on_its_host` counts the workers that share its machine. `gpu_bytes` is the most that the plan
    lets it use of a GPU.
    """
    given = env, stacks, is_ours, cores, on_its_host, gpu_bytes
    return client.submit(_prepare, *given, workers=[address], pure=False, priority=100)


def listen_for_notices(client: Client, spec: ClusterSpec, workers: Sequence[Worker]) -> None:
    """Signals can be caught only in a worker's main thread, where no task runs."""
    addresses = [each.address for each in workers]
    run_briefly(client, addresses, notices.listen, spec.notice_url, slurm.job_id())
    if not spec.local and (minded := [each.address for each in workers if each.nanny]):
        run_briefly(client, minded, notices.pass_signal_on, nanny=True)


def stop_listening_for_notices(client: Client, addresses: list[str]) -> None:
    run_briefly(client, addresses, notices.stop_listening)
    run_briefly(client, addresses, notices.keep_signal, nanny=True)


def run_briefly(client: Client, addresses: list[str], *call: Any, nanny: bool = False) -> None:
    """For calls that nothing depends on, so a worker that fails or has gone is passed over."""
    with suppress(Exception):
        within(
            client, 7, lambda: client.run(*call, workers=addresses, nanny=nanny, on_error="ignore")
        )


def meet(
    client: Client,
    addresses: Sequence[str],
    welcome: Callable[[str], "Future[Worker]"],
    *,
    wait_for_all: bool,
    notify: Callable[[str], None],
) -> list[Worker]:
    """Those that answer, in name order."""
    futures = {address: welcome(address) for address in addresses}
    began = last_answer = time.monotonic()
    workers: list[Worker] = []
    while futures:
        time.sleep(0.01)
        now = time.monotonic()
        for address in [address for address, future in futures.items() if future.done()]:
            workers.append(futures.pop(address).result())
            last_answer = now
        if now - began < 1:
            continue
        if gone := futures.keys() - dask_internals.roster(client).keys():
            seen = f"The worker at {', '.join(sorted(gone))} died as it started."
            raise DiagnosedError(observation("worker-lost", seen))
        if not wait_for_all and now - last_answer > STRAGGLER_SECONDS:
            if workers:
                break
            notify("Waiting for the cluster: every worker is busy with other work, or stuck.")
        time.sleep(0.3)
    client.cancel(list(futures.values()))
    return sorted(workers, key=lambda worker: (len(worker.name), worker.name))


def _prepare(
    env: dict[str, str],
    stacks: Path | None,
    is_ours: bool,
    cores: int | None,
    on_its_host: int,
    gpu_bytes: float,
) -> Worker:
    worker = get_worker()
    os.environ.update(env)
    preemption.announce(False)
    if is_ours:
        dask_internals.stop_http(worker)  # It asks for no password; the scheduler shows the same.
        if not cores:  # As a local worker does, since engines size their blocks to the limit.
            dask_internals.spill_only_at(worker, HOST_SPILL_AT)
    if stacks:
        dump_stacks_on_signal(stacks, f"worker-{worker.name}")
    met = describe(worker)
    met = replace(met, threads=cores or cores_of(met, on_its_host))
    threads.allow(met.threads, met.memory_limit - (CUDA_HOST_BYTES if met.gpu else 0))
    own = min(gpu_bytes, met.gpu.free + met.pooled) if met.gpu and met.pinned_to_gpu else 0
    threads.has_a_gpu = own >= met.threads * GPU_BYTES_A_THREAD
    return met


def cores_of(worker: Worker, on_its_host: int) -> int:
    """dask-cuda gives a worker one thread for tasks, however many cores there are to read with."""
    if given := os.environ.get(CORES_VARIABLE):
        return int(given)
    # Counted on import, before dask-cuda narrowed the process to the cores beside its card.
    return max(worker.threads, CPU_COUNT // on_its_host if worker.gpu else 1)


def describe(worker: Any) -> Worker:
    memory = worker.memory_manager.memory_limit or psutil.virtual_memory().total
    gpus = visible_gpus() if installed("cupy") else []
    return Worker(
        address=worker.address,
        nanny=str(worker.nanny) if worker.nanny else None,
        name=str(worker.name),
        host=socket.gethostname(),
        pid=os.getpid(),
        born=psutil.Process().create_time(),
        threads=worker.state.nthreads,
        memory_limit=memory,
        gpu=gpus[0] if gpus else None,
        pinned_to_gpu="CUDA_VISIBLE_DEVICES" in os.environ,
        pooled=pool_bytes() if gpus else 0,
        memory_share=dask_internals.undisturbed_share(worker),
    )
