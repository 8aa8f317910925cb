import pytest

from relight.cluster import remote
from relight.cluster.spec import ClusterSpec
from relight.core.errors import DiagnosedError
from relight.core.plan import Plan

THREE = Plan(engine="blockwise", device="cpu", protocol="tcp", n_workers=3)


@pytest.fixture(autouse=True)
def _no_patience(monkeypatch):
    monkeypatch.setattr(remote, "RETURN_SECONDS", 0)


def test_a_local_worker_that_does_not_come_back_is_lost(cpu_client):
    with pytest.raises(DiagnosedError) as raised:
        remote.await_workers(cpu_client, ClusterSpec(), THREE, print)
    assert raised.value.diagnosis.cause == "worker-lost"


def test_an_attached_cluster_goes_on_with_the_workers_it_has(cpu_client):
    spec = ClusterSpec(address=cpu_client.scheduler.address)
    assert set(remote.await_workers(cpu_client, spec, THREE, print)) == set(cpu_client.nthreads())
