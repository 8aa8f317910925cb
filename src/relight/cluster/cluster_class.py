"""Start a Dask cluster class, such as SLURM's, and say why when it will not start."""

import importlib
from contextlib import ExitStack, suppress
from typing import Any

import dask
from distributed import SpecCluster, Status
from distributed.deploy.cluster import Cluster

from relight.cluster.workers import await_start
from relight.core.credentials import revealed
from relight.core.diagnosis import diagnose_text
from relight.core.errors import DiagnosedError, InputError
from relight.core.evidence import Diagnosis
from relight.core.job import ClusterSpec
from relight.core.plan import Plan
from relight.core.redact import redact

START_ADVICE = "Correct cluster.options, until the class starts with the same arguments in Python."
_MISTAKES = (TypeError, ValueError, ImportError, FileNotFoundError)
# SSHCluster reads addresses from its processes' INFO lines, and hands them this configuration.
_SSH_CONFIG = {"logging": {"distributed": "info"}}


def find_cluster_class(dotted: str) -> Any:
    module, _, name = dotted.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cluster.cluster_class: cannot import {dotted} ({error}).") from None
    is_cluster = isinstance(found, type) and issubclass(found, Cluster)
    if not (is_cluster or (_is_ssh(dotted) and callable(found))):  # That one is a function.
        raise InputError(f"cluster.cluster_class: {dotted} is not a Dask cluster class.")
    return found


def start_cluster_class(spec: ClusterSpec, plan: Plan, cleanup: ExitStack) -> Any:
    assert spec.cluster_class
    start = find_cluster_class(spec.cluster_class)
    protocol = {"protocol": plan.protocol} if spec.protocol != "auto" or spec.names_ucx else {}
    try:
        with dask.config.set(_SSH_CONFIG if _is_ssh(spec.cluster_class) else {}):
            cluster = start(**revealed(spec.options) | protocol)
        cleanup.callback(_close, cluster)
        if spec.n_workers:
            with suppress(NotImplementedError):  # SSHCluster has one size.
                cluster.scale(spec.n_workers)
        if isinstance(cluster, SpecCluster):
            await_start(cluster)
    except Exception as error:
        raise DiagnosedError(_diagnose_start(spec.cluster_class, error)) from error
    if isinstance(cluster, SpecCluster) and not cluster.worker_spec:
        raise InputError(f"Set cluster.n_workers: {spec.cluster_class} starts none by itself.")
    return cluster


def _close(cluster: Cluster) -> None:
    try:
        cluster.close()
    except AssertionError:
        # Its last step: dask-jobqueue never marks a job closed, and an error keeps one in sight.
        cluster.status = Status.closed


def _diagnose_start(name: str, error: Exception) -> Diagnosis:
    text = redact(f"{type(error).__name__}: {error}")
    # dask-jobqueue quotes a refused command whole, and the queue's complaint last.
    _, refused, complaint = text.rpartition("stderr:")
    evidence = [f"{name} could not start: {' '.join((complaint.strip() or text).split())}"]
    found = diagnose_text(text)
    if found.cause in ("network", "ucx"):  # Another try, or another protocol, may get through.
        return found.model_copy(update={"evidence": evidence})
    if refused or isinstance(error, _MISTAKES):
        return Diagnosis(cause="environment", evidence=evidence, advice=START_ADVICE, lasting=True)
    return Diagnosis(cause="unknown", evidence=evidence, advice=START_ADVICE)


def _is_ssh(dotted: str) -> bool:
    return dotted.endswith(".SSHCluster")
