"""Reach a cluster beyond this machine: attach to it, and find its workers."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask
from distributed import Client

from relight.cluster.cluster_class import find_cluster_class, shared_folder
from relight.cluster.spec import ClusterSpec
from relight.cluster.workers import roster, within
from relight.core.errors import DiagnosedError, InputError
from relight.core.evidence import Diagnosis
from relight.core.plan import Plan
from relight.diagnosis.observed import observation

CONNECT_SECONDS = 20
RESTART_SECONDS = 120
RETURN_SECONDS = 30
"""How long an attached or local cluster's missing workers are waited for."""


def check_cluster_spec(spec: ClusterSpec) -> None:
    """Raise InputError for what can be seen to be wrong without connecting."""
    if spec.cluster_class:
        find_cluster_class(spec.cluster_class)
        shared_folder(spec)
    files = {"scheduler_file": spec.scheduler_file}
    if spec.tls:
        files |= {f"tls.{key}": path for key, path in spec.tls.model_dump().items()}
    for key, path in files.items():
        if path and not Path(path).is_file():
            raise InputError(f"cluster.{key}: there is no file {path}.")


def use_certificates(spec: ClusterSpec) -> None:
    """Through Dask's configuration, so that the task runner's own client has them too."""
    if spec.tls:
        dask.config.set(
            {
                "distributed.comm.require-encryption": True,
                "distributed.comm.tls.ca-file": spec.tls.ca_file,
                "distributed.comm.tls.client.cert": spec.tls.cert,
                "distributed.comm.tls.client.key": spec.tls.key,
            }
        )


def attach(spec: ClusterSpec) -> Client:
    return Client(spec.address, scheduler_file=spec.scheduler_file, timeout=CONNECT_SECONDS)


def restart(client: Client, plan: Plan) -> None:
    """Restart the workers that have nannies. Those that do not come back are left out later."""
    addresses = [address for address, info in _eligible(client, plan).items() if info.get("nanny")]
    with suppress(TimeoutError):
        within(
            client,
            RESTART_SECONDS + 10,
            lambda: client.restart_workers(addresses, RESTART_SECONDS, raise_for_error=False),
        )


def await_workers(client: Client, spec: ClusterSpec, plan: Plan) -> list[str]:
    """The addresses of the workers that the plan may use, once enough of them are there."""
    deadline = time.monotonic() + RETURN_SECONDS
    while len(found := _eligible(client, plan)) < (plan.n_workers or 1):
        if time.monotonic() > deadline:
            if spec.attached:
                break
            if spec.local:  # All of them had started. Only a cluster class's may still be queuing.
                seen = f"A worker died as it started, and was not back in {RETURN_SECONDS} s."
                raise DiagnosedError(observation("worker-lost", seen))
        time.sleep(0.2)
    if not found:
        raise DiagnosedError(
            Diagnosis(
                cause="worker-lost",
                evidence=[f"The cluster has had no usable worker for {RETURN_SECONDS} s."],
                advice="Start workers, and check that they can reach the scheduler.",
            )
        )
    return list(found)


def _eligible(client: Client, plan: Plan) -> dict[str, dict[str, Any]]:
    workers = roster(client).items()
    return {address: info for address, info in workers if str(info["name"]) not in plan.excluded}
