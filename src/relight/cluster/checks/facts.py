"""What a worker can say about itself at once, without touching CUDA."""

import os
import shutil
import socket
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from distributed.comm.addressing import get_address_host

from relight.cluster.checks.versions import versions
from relight.cluster.gpus import Gpu, visible_gpus
from relight.cluster.machine import installed

_MODULES = ("xgboost", "cupy", "cuml", "raft_dask", "ucxx")
_SETTING_PREFIXES = (
    "NCCL_",
    "UCX_",
    "DASK_UCX__",
    "DASK_RMM__",
    "DASK_DISTRIBUTED__COMM__UCX__",
    "DASK_DISTRIBUTED_UCXX__",
)


@dataclass(frozen=True)
class WorkerFacts:
    name: str
    hostname: str
    host: str
    """The host in the address at which Dask reaches it."""
    versions: dict[str, str]
    modules: frozenset[str]
    """Those of the engines' libraries that it could import."""
    settings: dict[str, str]
    """Its NCCL and UCX variables."""
    interfaces: dict[str, list[str]]
    """The addresses of each interface that is up."""
    memory_free: int
    memory_total: int
    shm_free: int | None
    gpus: list[Gpu]
    """The first is its own."""
    pool_bytes: int
    """GPU memory that its own RMM pool has taken."""
    early_context: bool

    @property
    def interface(self) -> str | None:
        """The interface that Dask uses."""
        return next((name for name, ips in self.interfaces.items() if self.host in ips), None)


def gather_facts(worker: Any, with_gpus: bool) -> WorkerFacts:
    memory = psutil.virtual_memory()
    return WorkerFacts(
        name=str(worker.name),
        hostname=socket.gethostname(),
        host=get_address_host(worker.address),
        versions=versions(),
        modules=frozenset(filter(installed, _MODULES)),
        settings=comms_settings(),
        interfaces=_interfaces(),
        memory_free=memory.available,
        memory_total=memory.total,
        shm_free=shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else None,
        gpus=visible_gpus() if with_gpus else [],
        pool_bytes=pool_bytes() if with_gpus else 0,
        early_context=_had_early_context(),
    )


def comms_settings() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key.startswith(_SETTING_PREFIXES)}


def _interfaces() -> dict[str, list[str]]:
    try:
        down = {name for name, stats in psutil.net_if_stats().items() if "up" not in stats.flags}
    except OSError:  # Some sandboxes refuse the ioctl.
        down = set()
    found = {
        name: [entry.address for entry in entries if entry.family == socket.AF_INET]
        for name, entries in psutil.net_if_addrs().items()
    }
    return {name: ips for name, ips in found.items() if ips and name not in down}


def pool_bytes() -> int:
    # Only a worker that has set RMM up has imported it.
    resources = sys.modules.get("rmm.mr")
    try:
        resource = resources.get_per_device_resource(0) if resources else None
        while resource is not None and not hasattr(resource, "pool_size"):
            resource = getattr(resource, "upstream_mr", None)
        return int(resource.pool_size()) if resource else 0
    except RuntimeError:  # The CUDA check reports a broken driver.
        return 0


def _had_early_context() -> bool:
    """Both libraries note whether a context existed before they made the worker's own."""
    for module in ("dask_cuda.initialize", "distributed_ucxx.ucxx"):
        context = getattr(sys.modules.get(module), "pre_existing_cuda_context", None)
        if getattr(context, "has_context", False):
            return True
    return False
