"""Starting dask-jobqueue's and Dask's own classes, against a mock queue and a real SSH server."""

import os
from contextlib import ExitStack

import dask
import pytest
from distributed import Client

from relight.cluster.cluster_class import start_cluster_class
from relight.core.errors import DiagnosedError, InputError
from relight.core.job import ClusterSpec
from relight.core.plan import Plan
from support.clusters import LOOPBACK

PLAN = Plan(engine="blockwise", device="cpu", protocol="tcp", n_workers=2)


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Puts shell scripts on the path, in front of any real queue's commands."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\ncd '{tmp_path}'\n{script}\n")
            (tmp_path / name).chmod(0o755)

    install(sbatch="echo $$ | tee -a submitted", scancel="echo $1 >> cancelled")
    return install


def start_slurm(n_workers=2, **options):
    options |= {"cores": 1, "memory": "1GB", "scheduler_options": LOOPBACK}
    spec = ClusterSpec(
        cluster_class="dask_jobqueue.SLURMCluster", n_workers=n_workers, options=options
    )
    with ExitStack() as cleanup:
        start_cluster_class(spec, PLAN, cleanup)


def test_each_job_is_submitted_once_and_cancelled(commands, tmp_path):
    start_slurm()
    submitted = (tmp_path / "submitted").read_text().split()
    assert len(submitted) == 2
    assert set((tmp_path / "cancelled").read_text().split()) == set(submitted)


@pytest.mark.parametrize(
    ("complaint", "cause", "lasting"),
    [
        ("Invalid generic resource (gres) specification", "environment", True),
        ("Batch job submission failed: Unable to contact slurm controller", "network", False),
    ],
)
def test_a_refused_job_is_not_waited_for(commands, complaint, cause, lasting):
    commands(sbatch=f"echo 'sbatch: error: {complaint}' >&2; exit 1")
    with pytest.raises(DiagnosedError) as raised:
        start_slurm()
    found = raised.value.diagnosis
    assert (found.cause, found.lasting) == (cause, lasting)
    assert found.evidence[0].endswith(f"could not start: sbatch: error: {complaint}")


def test_a_misspelt_option_is_named(commands):
    with pytest.raises(DiagnosedError) as raised:
        start_slurm(waltime="04:00:00")
    assert raised.value.diagnosis.lasting
    assert "waltime" in raised.value.diagnosis.evidence[0]


def test_a_class_that_starts_no_workers_needs_a_size(commands):
    with pytest.raises(InputError, match=r"Set cluster\.n_workers"):
        start_slurm(n_workers=None)


def test_an_ssh_cluster_starts_though_dask_is_told_to_log_little():
    from support.ssh import ssh_server

    with ssh_server() as connecting, ExitStack() as cleanup:
        options = {
            "hosts": ["127.0.0.1"] * 2,
            "connect_options": connecting,
            "scheduler_options": LOOPBACK | {"dashboard": False},
            "worker_options": LOOPBACK | {"nthreads": 1},
            "worker_class": "distributed.Worker",
        }
        spec = ClusterSpec(cluster_class="distributed.SSHCluster", n_workers=1, options=options)
        with dask.config.set({"logging.distributed": "warning"}):
            cluster = start_cluster_class(spec, PLAN, cleanup)
        with Client(cluster, set_as_default=False) as client:
            assert client.submit(os.getpid).result() != os.getpid()
