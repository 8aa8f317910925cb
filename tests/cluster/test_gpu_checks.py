import os
from contextlib import ExitStack

import pytest

from relight.cluster.gpus import visible_gpus
from relight.cluster.machine import installed
from support.checks import checked, with_status, worker_variables
from support.clusters import compute_on, cpu_cluster

pytestmark = pytest.mark.gpu
needs_ucx = pytest.mark.skipif(not installed("ucxx"), reason="needs ucxx")


@pytest.fixture(scope="module")
def one_card():
    """Two workers on the same GPU."""
    with cpu_cluster(n_workers=2, env={"CUDA_VISIBLE_DEVICES": visible_gpus()[0].token}) as client:
        yield client


@pytest.fixture
def as_two_hosts(one_card):
    """NCCL takes the two for different hosts, and connects them over sockets."""
    with ExitStack() as stack:
        for number, address in enumerate(one_card.nthreads()):
            variables = {"NCCL_HOSTID": f"host{number}", "NCCL_SOCKET_IFNAME": "lo"}
            stack.enter_context(worker_variables(one_card, variables, [address]))
        yield one_card


def test_nccl_sums_over_two_ranks(as_two_hosts):
    results = checked(compute_on(as_two_hosts, "cuml", "gpu"), kind="kmeans")
    assert with_status(results, "fail") == {}
    assert "summed 4 MiB correctly over 2 workers" in with_status(results, "pass")["nccl"]


def test_nccl_told_to_use_a_missing_network(as_two_hosts):
    with worker_variables(as_two_hosts, {"NCCL_NET": "IB"}):
        result = checked(compute_on(as_two_hosts, "cuml", "gpu"))["nccl"]
    assert result.status == "fail", result
    assert result.diagnosis.cause == "nccl", result
    assert result.diagnosis.settings == {"NCCL_NET": "Socket"}, result


@pytest.mark.parametrize(("engine", "check"), [("cuml", "nccl"), ("xgboost", "xgboost")])
def test_collectives_refuse_two_workers_on_one_card(one_card, engine, check):
    pids = one_card.run(os.getpid)
    results = checked(compute_on(one_card, engine, "gpu"))
    assert "shares its GPU" in with_status(results, "warn")["gpu-assignment"]
    assert results[check].status == "fail", results[check]
    diagnosis = results[check].diagnosis
    assert (diagnosis.cause, len(diagnosis.suspects)) == ("nccl", 1), diagnosis
    assert "one worker per GPU" in diagnosis.advice
    assert one_card.run(os.getpid) == pids


def test_blockwise_may_share_a_card(one_card):
    results = checked(compute_on(one_card, "blockwise", "gpu"))
    assert with_status(results, "fail") == {}
    assert results["cuda"].status == "pass"


@needs_ucx
def test_neighbours_on_cuml_probe_ucx(as_two_hosts):
    result = checked(compute_on(as_two_hosts, "cuml", "gpu"), kind="knn")["ucx"]
    assert result.status == "pass", result
    assert "GPU memory" in result.evidence


@needs_ucx
def test_ucx_without_a_usable_transport(as_two_hosts):
    with worker_variables(as_two_hosts, {"UCX_TLS": "none_such"}):
        result = checked(compute_on(as_two_hosts, "cuml", "gpu"), kind="knn")["ucx"]
    assert result.status == "fail", result
    assert result.diagnosis.settings == {"UCX_TLS": "tcp,cuda_copy"}, result


def test_everything_on_one_gpu(gpu_client):
    results = checked(compute_on(gpu_client, "cuml", "gpu"), everything=True)
    assert with_status(results, "fail") == {}
    expected = {"cuda", "gpu-assignment", "nccl", "xgboost"}
    assert expected <= set(with_status(results, "pass")), results
    assert not [result for result in results.values() if "could not be checked" in result.evidence]
