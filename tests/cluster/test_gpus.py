"""Choosing cards and dask-cuda's options, against a mock of NVML."""

from types import SimpleNamespace

import pynvml
import pytest

from relight.cluster import gpus
from relight.cluster.gpu_worker import arguments_for_gpus
from relight.cluster.local import cuda_options
from relight.cluster.spec import ClusterSpec
from relight.core.plan import Plan
from relight.models.matrix import BLOCKWISE

GIB = 2**30


@pytest.fixture
def machine(monkeypatch):
    """Takes each card's name and memory in NVML's order, and CUDA's order."""

    def install(cards, by_cuda):
        def memory(at):
            if cards[at][1] is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return SimpleNamespace(total=cards[at][1], free=cards[at][1])

        calls = {
            "Init": lambda: None,
            "DeviceGetCount": lambda: len(cards),
            "DeviceGetHandleByIndex": lambda at: at,
            "DeviceGetUUID": lambda at: f"GPU-{at}",
            "DeviceGetName": lambda at: cards[at][0],
            "DeviceGetMemoryInfo": memory,
        }
        for name, call in calls.items():
            monkeypatch.setattr(pynvml, f"nvml{name}", call)
        monkeypatch.setattr(gpus, "_ask_cuda", lambda _: [(str(at), 8 * GIB) for at in by_cuda])
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        return gpus.visible_gpus()

    return install


def test_mixed_cards_are_named_by_uuid_in_cudas_order(machine):
    found = machine([("slow", 4 * GIB), ("fast", 80 * GIB)], by_cuda=[1, 0])
    assert [(each.token, each.total) for each in found] == [("GPU-1", 80 * GIB), ("GPU-0", 4 * GIB)]


def test_a_card_without_memory_figures_is_still_used(machine):
    (found,) = machine([("shared", None)], by_cuda=[0])
    assert found.total == 8 * GIB and 0 < found.free <= found.total


@pytest.mark.parametrize("protocol", ["ucx", "tcp"])
def test_the_jobs_options_neither_clash_nor_outlive_ucx(machine, monkeypatch, protocol):
    monkeypatch.setattr("relight.cluster.local.installed", lambda _: True)
    given = {"enable_nvlink": True, "rmm_managed_memory": True, "CUDA_VISIBLE_DEVICES": "1"}
    plan = Plan(engine="blockwise", device="gpu", protocol=protocol, n_workers=1)
    cards = machine([("same", 80 * GIB)] * 2, by_cuda=[0, 1])[1:]
    found = cuda_options(ClusterSpec(options=given), BLOCKWISE, plan, cards, {}, given)
    assert ("enable_nvlink" in found) == (protocol == "ucx")
    assert found["CUDA_VISIBLE_DEVICES"] == ["1"] and found["rmm_managed_memory"]
    assert not found.keys() & {"rmm_async", "rmm_pool_size", "rmm_maximum_pool_size"}


def test_a_batch_jobs_threads_and_memory_are_shared_among_its_cards():
    given = ["tls://a:1", "--nthreads", "8", "--memory-limit", "64GiB"]
    assert arguments_for_gpus(given, 2)[1:] == ["--nthreads", "1", "--memory-limit", str(32 * GIB)]
