"""Turn a plan into a running cluster, and let go of it again."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask
from distributed import Client, Future, LocalCluster

from relight.cluster import dashboard, remote
from relight.cluster.allowance import device_budgets, host_budget, strengths
from relight.cluster.compute import Compute
from relight.cluster.credentials import tls_config, wants_our_key, write_key
from relight.cluster.keeper import Endpoint
from relight.cluster.local import start_local_cluster
from relight.cluster.machine import local_threads
from relight.cluster.spec import ClusterSpec, byte_count
from relight.cluster.workers import (
    Worker,
    await_start,
    greet,
    listen_for_notices,
    meet,
    stop_listening_for_notices,
)
from relight.core.errors import DiagnosedError
from relight.core.events import Event, Notice, Waiting
from relight.core.evidence import Diagnosis
from relight.core.plan import Device, EngineTraits, Plan
from relight.internals.dask import replenish, roster


@dataclass(frozen=True)
class Cluster:
    compute: Compute
    workers: list[Worker]
    others: set[str]
    """The addresses of the workers that the plan leaves out."""
    dashboard: str
    greet: Callable[[str], "Future[Worker]"]
    """Prepares a worker that comes later."""
    replenish: Callable[[], None]
    """Starts workers in place of those that nothing else will bring back."""


def provision(
    spec: ClusterSpec,
    engine: EngineTraits,
    plan: Plan,
    *,
    after_fault: bool,
    scratch: Path,
    send: Callable[[Event], None],
    cleanup: ExitStack,
    passwords: Sequence[str] = (),
    endpoint: Endpoint | None = None,
) -> Cluster:
    """`cleanup` is given whatever must be closed. That never includes an attached cluster.

    `scratch` must be private. Each of `passwords` opens the dashboard of a cluster that we start.
    `endpoint` leads to a cluster class, and `after_fault` says that its workers have been used.
    """

    def notify(text: str) -> None:
        send(Notice(text=text))

    remote.use_certificates(spec)
    dask.config.set(dashboard.usable_link_config())
    local = None
    if endpoint:
        dask.config.set(tls_config(endpoint.key) if endpoint.key else {})
        client = Client(
            endpoint.address, security=endpoint.security, timeout=remote.CONNECT_SECONDS
        )
        cleanup.enter_context(client)
        if after_fault:
            remote.restart(client, plan, retire_others=True)
    elif spec.attached:
        client = cleanup.enter_context(remote.attach(spec))
        if spec.restart_workers and (after_fault or plan.env):
            remote.restart(client, plan)
    else:
        local = _start_locally(spec, engine, plan, scratch, cleanup)
        client = cleanup.enter_context(Client(local))
        add_charts = "scheduler_kwargs" not in spec.options
        client.run_on_scheduler(dashboard.admit, list(passwords), add_charts=add_charts)
    address = str(client.scheduler_info()["address"])
    if not spec.attached and address.startswith(("tcp:", "ucx", "ws:")):
        notify(
            "Anyone who can reach this cluster's ports can run code on it: Relight cannot "
            f"close {spec.cluster_class or 'a cluster'} over {address.partition(':')[0]}."
        )
    # A local cluster was started without the excluded GPUs, and names its workers afresh.
    wanted = plan.model_copy(update={"excluded": ()}) if spec.local else plan
    addresses = remote.await_workers(client, spec, wanted, lambda text: send(Waiting(text=text)))
    hoped_for_gpus = plan.device == "gpu" or plan.seeks_gpus
    short_of_memory = plan.external_memory or plan.memory_scale < 1
    limit = byte_count(spec.gpu_memory_limit) if spec.gpu_memory_limit else math.inf
    welcome = partial(
        greet,
        client,
        env=plan.env,
        stacks=scratch / "stacks" if spec.local else None,
        is_ours=not spec.attached,
        on_its_host=_most_on_a_host(addresses),
        cores=local_threads(plan) if spec.local else None,
        gpu_bytes=limit if hoped_for_gpus and not short_of_memory else 0,
    )
    workers = meet(client, addresses, welcome, wait_for_all=not spec.attached, notify=notify)
    if silent := sorted(set(addresses) - {worker.address for worker in workers}):
        notify(f"Leaving out workers that run no task: {', '.join(silent)}.")
    workers = workers[: plan.n_workers]
    plan = _as_found(plan, workers, address, gpu_wanted=spec.device == "gpu" or engine.gpu_only)
    if hoped_for_gpus and plan.device == "cpu":
        some = any(worker.gpu for worker in workers)
        why = "not every worker has a GPU of its own" if some else "no worker can use CUDA"
        notify(f"The job runs on CPUs, since {why}.")
    listen_for_notices(client, spec, workers)
    compute = _compute_on(client, workers, spec, plan, notify)
    if not spec.local:  # They outlive the attempt, and must end at once when they are told to.
        cleanup.callback(lambda: stop_listening_for_notices(client, compute.present))
    others = set(addresses) - set(compute.workers)
    link = endpoint.dashboard if endpoint else client.dashboard_link
    return Cluster(compute, workers, others, link, welcome, partial(replenish, local))


def borrow(client: Client, device: Device | None, notify: Callable[[str], None]) -> Compute:
    """All the workers of a cluster that the user has, for work with no supervisor."""
    client.wait_for_workers(1)
    crowd = _most_on_a_host(addresses := list(roster(client)))
    welcome = partial(
        greet, client, env={}, stacks=None, is_ours=False, cores=None, on_its_host=crowd
    )
    workers = meet(client, addresses, welcome, wait_for_all=False, notify=notify)
    plan = Plan(
        engine="auto", device=device or "cpu", protocol="tcp", n_workers=None, seeks_gpus=not device
    )
    address = str(client.scheduler_info()["address"])
    plan = _as_found(plan, workers, address, gpu_wanted=device == "gpu")
    return _compute_on(client, workers, ClusterSpec(address=address), plan, notify)


def _most_on_a_host(addresses: list[str]) -> int:
    return max(Counter(each.rpartition(":")[0] for each in addresses).values(), default=1)


def _compute_on(
    client: Client,
    workers: list[Worker],
    spec: ClusterSpec,
    plan: Plan,
    notify: Callable[[str], None],
) -> Compute:
    budgets = device_budgets(spec, workers) if plan.device == "gpu" else {}
    return Compute(
        client=client,
        workers=[worker.address for worker in workers],
        plan=plan,
        threads=local_threads(plan) if spec.local else min(each.threads for each in workers),
        host_memory=host_budget(workers, plan.device),
        device_memory=min(budgets.values(), default=None),
        notify=notify,
        strengths=strengths(workers, budgets) if budgets else {},
    )


def _start_locally(
    spec: ClusterSpec, engine: EngineTraits, plan: Plan, scratch: Path, cleanup: ExitStack
) -> LocalCluster:
    key = write_key(scratch) if wants_our_key(spec, plan) else None
    config = dashboard.closed_http_config() | (tls_config(key) if key else {})
    cleanup.enter_context(dask.config.set(config))
    started = start_local_cluster(spec, engine, plan, scratch, tls=bool(key))
    cleanup.callback(started.close)
    await_start(started)  # dask-cuda starts its workers with `scale`.
    return started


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
