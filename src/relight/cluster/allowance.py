"""How much of each worker's memory is left for data, once its libraries have had theirs."""

from collections import Counter
from collections.abc import Sequence

from relight.cluster.local import GPU_POOL_SHARE
from relight.cluster.machine import coarse
from relight.cluster.spec import ClusterSpec, byte_count
from relight.cluster.workers import CUDA_HOST_BYTES, Worker
from relight.core.plan import Device

IDLE_WORKER_BYTES = 350 * 2**20
"""Python, Dask, Prefect, Arrow and XGBoost, before any data."""
CUDA_DEVICE_BYTES = 768 * 2**20
"""The CUDA context, which takes 550 MiB on an H100, and the libraries' kernels and workspaces."""
HOST_SHARE = 0.9
LEAST_BUDGET = 32 * 2**20


def host_budget(workers: Sequence[Worker], device: Device) -> int:
    limit = min(worker.memory_limit for worker in workers)
    idle = IDLE_WORKER_BYTES + (CUDA_HOST_BYTES if device == "gpu" else 0)
    return max(int(limit * HOST_SHARE) - idle, LEAST_BUDGET)


def device_budget(spec: ClusterSpec, workers: Sequence[Worker]) -> int:
    gpus = [worker.gpu for worker in workers if worker.gpu]
    sharers = Counter(gpu.uuid for gpu in gpus)
    # What a worker's own pool has reserved looks used, but is there for us.
    free = min((gpu.free + worker.pooled) for worker in workers if (gpu := worker.gpu))
    budget = coarse(free * GPU_POOL_SHARE / max(sharers.values()))
    if not spec.gpu_memory_limit:
        return budget
    limit = byte_count(spec.gpu_memory_limit)
    return min(budget, max(limit - CUDA_DEVICE_BYTES, limit // 2))
