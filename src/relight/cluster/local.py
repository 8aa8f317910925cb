"""Start a cluster on this machine."""

import copy
from pathlib import Path
from typing import Any

import dask
from distributed import LocalCluster

from relight.cluster.machine import coarse, gpus_of, installed, usable_memory
from relight.cluster.spec import ClusterSpec, byte_count
from relight.core.credentials import revealed
from relight.core.plan import EngineTraits, Plan
from relight.core.startup import import_quickly

GPU_POOL_SHARE = 0.9
SPILL_AT = 0.8

DASK_CONFIG = {
    # The watchdog tells a busy worker from a dead one; Dask's timers cannot.
    "distributed.scheduler.worker-ttl": None,
    "distributed.comm.timeouts.connect": "15 minutes",
    "distributed.scheduler.allowed-failures": 0,
    # Engines size their blocks to the limit. A paused worker would only look like a stall.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": 0.9,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
}


def start_local_cluster(
    spec: ClusterSpec, engine: EngineTraits, plan: Plan, scratch: Path, *, tls: bool
) -> LocalCluster:
    assert plan.n_workers, "a local plan has a size"
    planned = {"protocol", "n_workers"} if tls or spec.names_ucx else {"n_workers"}
    given = {key: value for key, value in revealed(spec.options).items() if key not in planned}
    dask.config.set(DASK_CONFIG)
    if installed("bokeh"):
        import_quickly(["distributed.dashboard.scheduler"])
    options = {
        "protocol": "tls" if tls else plan.protocol,
        "host": "127.0.0.1",
        "scheduler_port": 0,
        "dashboard_address": "127.0.0.1:0",
        # Native code uses a worker's cores; a second task would oversubscribe them.
        "threads_per_worker": 1,
        "memory_limit": byte_count(spec.memory_limit or usable_memory() // plan.n_workers),
        "local_directory": str(scratch / "dask"),
        "silence_logs": False,
    }
    if plan.device == "gpu":
        return _start_on_gpus(spec, engine, plan, options, given)
    # Options for dask-cuda mean nothing once a job has fallen back to CPUs.
    own = {key: value for key, value in given.items() if not _only_for_gpus(key)}
    return LocalCluster(n_workers=plan.n_workers, **options | own)


def _start_on_gpus(
    spec: ClusterSpec,
    engine: EngineTraits,
    plan: Plan,
    options: dict[str, Any],
    given: dict[str, Any],
) -> LocalCluster:
    from dask_cuda import LocalCUDACluster

    gpus, n_workers = gpus_of(plan), plan.n_workers or 1
    per_gpu = -(-n_workers // len(gpus))
    limit = int(min(gpu.free for gpu in gpus) * GPU_POOL_SHARE / per_gpu)
    if spec.gpu_memory_limit:
        limit = min(limit, byte_count(spec.gpu_memory_limit))
    options["device_memory_limit"] = int(limit * SPILL_AT)
    if installed("rmm"):
        options |= {"rmm_maximum_pool_size": limit, "rmm_allocator_external_lib_list": ["cupy"]}
        if engine.collective == "always" or plan.protocol == "ucx":
            options["rmm_pool_size"] = coarse(limit / 4)  # UCX maps a plain pool once.
        else:
            options["rmm_async"] = True  # This pool gives way when XGBoost or NCCL allocates.
    cluster: LocalCluster = LocalCUDACluster(
        CUDA_VISIBLE_DEVICES=[gpu.token for gpu in gpus], **options | given
    )
    _share_gpus(cluster, n_workers)
    return cluster


def _share_gpus(cluster: LocalCluster, n_workers: int) -> None:
    """Add the workers beyond one per GPU, which LocalCUDACluster will not start by itself."""
    originals = list(cluster.worker_spec.items())
    for index in range(len(originals), n_workers):
        name, worker = originals[index % len(originals)]
        cluster.worker_spec[f"{name}.{index // len(originals)}"] = copy.deepcopy(worker)
    cluster.scale(n_workers)


def _only_for_gpus(option: str) -> bool:
    return option.startswith(("rmm_", "enable_", "cudf_", "device_", "CUDA_", "pre_import"))
