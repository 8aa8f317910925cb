"""Jobs through dask-jobqueue on a real SLURM, with one node of two cores."""

import os
import shutil
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.clusters import LOOPBACK
from support.daemons import daemon, output_of
from support.runs import assert_same_but_for_rounding, wait_for

pytestmark = [pytest.mark.clusters, pytest.mark.usefixtures("slurm")]

CONFIGURATION = """
ClusterName=relight
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes={host} Default=YES State=UP
"""


@pytest.fixture(scope="module")
def slurm():
    with ExitStack() as stack:
        # munged wants a socket that everybody can reach, which pytest's folders rule out.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(64))
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = [f"--{each}-file={folder}/munge.{each}" for each in ("key", "pid", "seed")]
        stack.enter_context(
            daemon(folder, "munged", "-F", f"--socket={folder}/munge.socket", *files)
        )
        wait_for((folder / "munge.socket").exists, "munged")
        for name in ("slurmctld", "slurmd"):
            stack.enter_context(daemon(folder, shutil.which(name), "-D"))
        wait_for(lambda: "idle" in output_of("sinfo"), "SLURM's node", interval=0.5)
        yield
        if left := jobs():
            output_of("scancel", *left)
            wait_for(lambda: not jobs(), "an empty queue")


def jobs(*flags):
    return output_of("squeue", "--noheader", "--format=%i", *flags).split()


def on_slurm(folder, walltime="00:30:00", **cluster):
    options = {"cores": 1, "memory": "2GB", "walltime": walltime, "log_directory": str(folder)}
    options |= {"scheduler_options": LOOPBACK, "worker_extra_args": ["--host", "127.0.0.1"]}
    return {"cluster_class": "dask_jobqueue.SLURMCluster", "options": options, **cluster}


def assert_finished_in_one_attempt(run, clean):
    assert run.finish().causes == [None], run.stderr
    assert_same_but_for_rounding(run, clean)
    wait_for(lambda: not jobs(), "an empty queue", interval=0.5)
    run.assert_left_nothing()


def test_a_cancelled_job_is_a_preemption_and_is_replaced(start, tmp_path, clean):
    run = start(on_slurm(tmp_path), pace=2)
    run.await_event("checkpoint", lambda event: event["step"] >= 2)
    cancelled = jobs()[0]
    output_of("scancel", cancelled)
    assert run.await_event("worker-lost")["preempted"]
    run.await_event("worker-joined")
    assert len(jobs()) == 2 and cancelled not in jobs()
    assert run.events("cluster-up")[0]["scheduler"].startswith("tls://")
    assert_finished_in_one_attempt(run, clean)


def test_workers_leave_before_their_time_limit_and_others_go_on(start, tmp_path, clean):
    run = start(on_slurm(tmp_path, walltime="00:01:00"), pace=2)
    assert "time limit" in run.await_event("worker-leaving")["reason"]
    assert_finished_in_one_attempt(run, clean)
    assert {each["preempted"] for each in run.events("worker-lost")} == {True}
    assert run.events("worker-joined")


def test_a_full_queue_costs_no_attempt(start, tmp_path, clean):
    other = output_of("sbatch", "--parsable", "-c2", "--output=/dev/null", "--wrap=sleep 900")
    run = start(on_slurm(tmp_path))
    run.await_event("waiting")
    wait_for(
        lambda: run.flow_runs()[0]["state_name"] == "Waiting for workers", "its state in the UI"
    )
    assert len(jobs("--states=PENDING")) == 2
    output_of("scancel", other.strip())
    assert_finished_in_one_attempt(run, clean)


def test_a_killed_supervisor_leaves_no_job_running_or_queued(start, tmp_path):
    run = start(on_slurm(tmp_path, n_workers=3))
    wait_for(lambda: len(jobs("--states=RUNNING")) == 2 and jobs("--states=PENDING"), "three jobs")
    run.process.kill()
    wait_for(lambda: not jobs() and not run.processes(), "an empty queue", interval=0.5)
