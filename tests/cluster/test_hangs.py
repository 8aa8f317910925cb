"""A collective that will never end is told from one that is slow."""

import os

import pytest

from relight.cluster.hangs import SURE_SECONDS, HangWatch, Rank, launched, look
from relight.core.frames import Frame

MISMATCH = """
#0-0 (27a079b828ff1a75) MISMATCH
  Communicator ranks have different AllReduce operation counts
  Rank 0 has launched up to operation 2 -- GPU 0 managed by process 10 on node 127.0.0.1
  Rank 1 has launched up to operation 1 -- GPU 0 managed by process 11 on node 127.0.0.1
"""
OWN = Frame("/home/ada/train.py", 7, "work")
IN_XGBOOST = (OWN, Frame("/env/site-packages/xgboost/core.py", 1, "update"))
IN_A_KERNEL = (OWN, Frame("/env/site-packages/cupy/cuda/stream.py", 1, "synchronize"))


def rank(number, *stacks, spinning=False, computing=False, report=""):
    return Rank("ab"[number], 10 + number, stacks, spinning, computing, report)


def verdict(*ranks, in_collective=False):
    watch = HangWatch()
    assert watch.see(ranks, 100, in_collective=in_collective) is None
    return watch.see(ranks, 100 + SURE_SECONDS, in_collective=in_collective)


AHEAD = rank(0, IN_XGBOOST, spinning=True, computing=True, report=MISMATCH)


def test_nccls_counts_are_read():
    assert launched(MISMATCH) == [{10: 2, 11: 1}]
    assert launched(MISMATCH.replace("operation 2", "operation 1")) == launched("") == []


@pytest.mark.parametrize("behind", [rank(1), rank(1, IN_XGBOOST)])
def test_a_rank_that_has_given_up_is_named_after_the_users_line(behind):
    found = verdict(AHEAD, behind)
    assert (found.cause, found.suspects) == ("stall", ["b"])
    assert found.evidence[0].startswith("train.py, line 7: NCCL reports that worker b")


def test_without_nccls_report_ranks_that_all_wait_are_hung():
    waiting = [rank(n, IN_XGBOOST, spinning=True, computing=True) for n in range(2)]
    assert "move no data" in verdict(*waiting).evidence[0]
    assert verdict(waiting[0], rank(1), in_collective=True).suspects == ["b"]


@pytest.mark.parametrize(
    "ranks",
    [
        [AHEAD, rank(1, (OWN,))],
        [AHEAD, rank(1, IN_XGBOOST, computing=True)],
        [AHEAD, rank(1, IN_A_KERNEL, spinning=True, computing=True)],
        [rank(n, IN_A_KERNEL, spinning=True, computing=True) for n in range(2)],
        [rank(n, IN_XGBOOST, computing=True) for n in range(2)],
        [rank(0), rank(1)],
    ],
    ids=["sleeps", "computes", "one-long-kernel", "long-kernels", "long-round", "no-task"],
)
def test_honest_work_is_spared(ranks):
    assert verdict(*ranks) is None


def test_any_movement_starts_the_wait_again():
    watch = HangWatch()
    for turn in range(3, 9):
        ahead = rank(0, IN_XGBOOST, spinning=True, report=MISMATCH.replace("n 2", f"n {turn}"))
        assert not watch.see([ahead, rank(1)], turn * SURE_SECONDS, in_collective=True)


@pytest.mark.parametrize(("most", "suspects"), [(3, ["b"]), (0, ["a"])])
def test_of_many_ranks_nccl_names_only_those_that_differ(most, suspects):
    first = MISMATCH.splitlines()[3]
    report = MISMATCH.replace(first, f"  7 ranks have launched up to operation {most}")
    assert verdict(rank(0, IN_XGBOOST, report=report), rank(1, IN_XGBOOST)).suspects == suspects


def test_the_scheduler_need_not_know_a_worker_whose_nanny_is_asked(cpu_client, monkeypatch):
    async def unanswered(*_):
        raise TimeoutError

    monkeypatch.setattr("relight.cluster.hangs.call_stacks", unanswered)
    address, info = next(iter(cpu_client.scheduler_info()["workers"].items()))
    (found,) = cpu_client.sync(look, cpu_client, {"a worker that has just gone": info})
    assert (found.pid, found.stacks) == (cpu_client.run(os.getpid)[address], None)
