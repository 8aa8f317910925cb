"""Turn a plan into a running cluster, and let go of it again."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import dask
from distributed import Client

from relight.cluster import dashboard, remote
from relight.cluster.cluster_class import PART_OPTIONS, can_be_closed, start_cluster_class
from relight.cluster.compute import Compute
from relight.cluster.credentials import tls_config, write_key
from relight.cluster.local import GPU_POOL_SHARE, start_local_cluster
from relight.cluster.machine import coarse, local_threads
from relight.cluster.spec import ClusterSpec, byte_count
from relight.cluster.workers import Worker, await_start, meet
from relight.core.errors import DiagnosedError
from relight.core.evidence import Diagnosis
from relight.core.plan import EngineTraits, Plan

IDLE_WORKER_BYTES = 350 * 2**20
"""Python, Dask, Prefect, Arrow and XGBoost, before any data."""
HOST_SHARE = 0.9
LEAST_BUDGET = 32 * 2**20


@dataclass(frozen=True)
class Cluster:
    compute: Compute
    workers: list[Worker]
    scheduler: str


def provision(
    spec: ClusterSpec,
    engine: EngineTraits,
    plan: Plan,
    *,
    after_fault: bool,
    scratch: Path,
    notify: Callable[[str], None],
    cleanup: ExitStack,
    passwords: Sequence[str] = (),
) -> Cluster:
    """`cleanup` is given whatever must be closed. That never includes an attached cluster.

    `scratch` must be private. Each of `passwords` opens the dashboard of a cluster that we start.
    """
    remote.use_certificates(spec)
    if spec.attached:
        client = cleanup.enter_context(remote.attach(spec))
        if spec.restart_workers and (after_fault or plan.env):
            remote.restart(client, plan)
    else:
        client = _start(spec, engine, plan, scratch, passwords, cleanup)
        if (address := str(client.scheduler_info()["address"])).startswith(("tcp:", "ucx", "ws:")):
            notify(
                "Anyone who can reach this cluster's ports can run code on it: Relight cannot "
                f"close {spec.cluster_class or 'a cluster'} over {address.partition(':')[0]}."
            )

    # A local cluster was started without the excluded GPUs, and names its workers afresh.
    wanted = plan.model_copy(update={"excluded": ()}) if spec.local else plan
    addresses = remote.await_workers(client, spec, wanted)
    stacks = scratch / "stacks" if spec.local else None
    workers = meet(
        client,
        addresses,
        env=plan.env,
        stacks=stacks,
        stop_http=not spec.attached,
        cores=local_threads(plan) if spec.local else None,
        wait_for_all=not spec.attached,
        notify=notify,
    )
    if silent := sorted(set(addresses) - {worker.address for worker in workers}):
        notify(f"Leaving out workers that run no task: {', '.join(silent)}.")
    workers = workers[: plan.n_workers]
    scheduler = client.scheduler.address
    hoped_for_gpus = plan.device == "gpu" or plan.seeks_gpus
    plan = _as_found(plan, workers, scheduler, gpu_wanted=spec.device == "gpu" or engine.gpu_only)
    if hoped_for_gpus and plan.device == "cpu":
        some = any(worker.gpu for worker in workers)
        why = "not every worker has a GPU of its own" if some else "no worker can use CUDA"
        notify(f"The job runs on CPUs, since {why}.")
    compute = Compute(
        client=client,
        workers=[worker.address for worker in workers],
        plan=plan,
        threads=local_threads(plan) if spec.local else min(each.threads for each in workers),
        host_memory=_host_budget(workers),
        device_memory=_device_budget(spec, workers) if plan.device == "gpu" else None,
        notify=notify,
    )
    return Cluster(compute, workers, scheduler)


def _start(
    spec: ClusterSpec,
    engine: EngineTraits,
    plan: Plan,
    scratch: Path,
    passwords: Sequence[str],
    cleanup: ExitStack,
) -> Client:
    closable = not spec.cluster_class or can_be_closed(spec.cluster_class)
    key = write_key(scratch) if closable and _wants_our_key(spec, plan) else None
    if closable:
        config = dashboard.closed_http_config() | (tls_config(key) if key else {})
        cleanup.enter_context(dask.config.set(config))
    if spec.local:
        started = start_local_cluster(spec, engine, plan, scratch, tls=bool(key))
        cleanup.callback(started.close)
        await_start(started)  # dask-cuda starts its workers with `scale`.
    else:
        started = start_cluster_class(spec, plan, cleanup, key)
    client = Client(started)
    cleanup.callback(client.close)
    if closable:
        client.run_on_scheduler(dashboard.admit, list(passwords))
    return client


def _wants_our_key(spec: ClusterSpec, plan: Plan) -> bool:
    """Not if the job names a transport that has no TLS, or brings certificates of its own."""
    parts = [spec.options.get(part) for part in PART_OPTIONS]
    named = [str(each.get("protocol") or "tcp") for each in parts if isinstance(each, dict)]
    if not spec.names_ucx:  # Else the plan says whether UCX has been given up.
        named.append(str(spec.options.get("protocol") or "tcp"))
    if plan.protocol == "ucx" or not all(each.startswith(("tcp", "tls")) for each in named):
        return False
    own = spec.options.get("security") or dask.config.get("distributed.comm.tls.ca-file")
    return spec.local or not own


def _as_found(plan: Plan, workers: list[Worker], scheduler: str, *, gpu_wanted: bool) -> Plan:
    """Fill in what only the running cluster knows."""
    protocol = "ucx" if scheduler.startswith("ucx") else "tcp"
    device = "gpu" if plan.seeks_gpus else plan.device
    known = {"n_workers": len(workers), "protocol": protocol, "device": device, "seeks_gpus": False}
    plan = plan.model_copy(update=known)
    if plan.device == "cpu":
        return plan
    if not gpu_wanted and not all(worker.gpu and worker.pinned_to_gpu for worker in workers):
        return plan.model_copy(update={"device": "cpu"})
    if without := [worker.name for worker in workers if not worker.gpu]:
        raise DiagnosedError(
            Diagnosis(
                cause="environment",
                evidence=[f"Worker {', '.join(without)} has no GPU, or no CuPy to use it."],
                advice="Install Relight's cu12 or cu13 extra, and use `dask cuda worker`.",
                suspects=without,
            )
        )
    return plan


def _host_budget(workers: list[Worker]) -> int:
    limit = min(worker.memory_limit for worker in workers)
    return max(int(limit * HOST_SHARE) - IDLE_WORKER_BYTES, LEAST_BUDGET)


def _device_budget(spec: ClusterSpec, workers: list[Worker]) -> int:
    gpus = [worker.gpu for worker in workers if worker.gpu]
    sharers = Counter(gpu.uuid for gpu in gpus)
    # What a worker's own pool has reserved looks used, but is there for us.
    free = min((gpu.free + worker.pooled) for worker in workers if (gpu := worker.gpu))
    budget = coarse(free * GPU_POOL_SHARE / max(sharers.values()))
    limit = spec.gpu_memory_limit
    return min(budget, byte_count(limit)) if limit else budget
