import os
import subprocess
import sys

import psutil
import pytest

from relight.cluster.checks import probe_runner
from relight.cluster.checks.probes import Seat
from support import checks
from support.machine import ROOT
from support.runs import wait_for

pytestmark = pytest.mark.slow


def run(client, probe):
    workers = sorted(client.nthreads())
    seats = {address: Seat(rank, 2, "127.0.0.1", False) for rank, address in enumerate(workers)}
    return probe_runner.run_probe(client, probe, seats, patience=1), workers


def probes_left(client):
    children = [child for pid in client.run(os.getpid).values() for child in children_of(pid)]
    return [child for child in children if "probe_child" in " ".join(child.cmdline())]


def children_of(pid):
    return psutil.Process(pid).children()


def test_a_hung_probe_is_killed_and_the_workers_go_on(cpu_client, monkeypatch):
    monkeypatch.setattr(probe_runner, "RUN_SECONDS", 3)
    outcome, (_, hung) = run(cpu_client, checks.hang_holding_the_gil)
    assert "hung" in outcome.problems[hung]
    assert probes_left(cpu_client) == []
    assert cpu_client.submit(abs, -1, workers=[hung], pure=False).result() == 1


def test_a_crash_ends_the_probe_for_everyone_and_keeps_its_log(cpu_client, monkeypatch):
    monkeypatch.setattr(probe_runner, "RUN_SECONDS", 10_000)
    outcome, (_, crashed) = run(cpu_client, checks.crash_while_the_others_wait)
    assert list(outcome.problems) == [crashed]
    assert "last words" in outcome.logs[crashed]
    assert probes_left(cpu_client) == []


PARENT = """
import asyncio, sys
from relight.cluster.checks.probe_runner import _exchange, _start
async def main():
    request = {"probe": "support.checks:hang_holding_the_gil", "seat": [1, 2, "", False]}
    print(await _start("key", {**request, "lifetime": 10_000}), flush=True)
    await _exchange("key", [])
asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a parent-death signal")
def test_a_probe_dies_with_its_worker(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    command = [sys.executable, "-c", PARENT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as parent:
        child = int(parent.stdout.readline())
        parent.kill()
    assert wait_for(lambda: has_ended(child), "the probe to die")


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
