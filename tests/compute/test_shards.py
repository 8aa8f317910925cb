import operator
import pickle
from functools import partial

import numpy as np
import pytest

from relight.cluster.compute import Compute
from relight.compute import budget, shards
from relight.compute.shards import Shard, Shards, contiguous_runs
from relight.core.plan import Plan
from support.engines import ArrayDataset


def test_a_shard_keeps_what_fits_and_forgets_it_when_pickled():
    shard = Shard([partial(np.zeros, 1000)] * 3, budget=17_000)
    first = list(shard)
    assert [again is part for again, part in zip(shard, first, strict=True)] == [True, True, False]
    assert len(pickle.dumps(shard)) < 1000 and len(pickle.loads(pickle.dumps(shard))) == 3


def test_runs_are_contiguous_and_balanced():
    rng = np.random.default_rng(0)
    for _ in range(200):
        sizes, count = rng.integers(1, 50, rng.integers(1, 30)).tolist(), rng.integers(1, 9)
        runs = contiguous_runs(range(len(sizes)), sizes, count)
        assert len(runs) == count and [i for run in runs for i in run] == list(range(len(sizes)))
        assert max(sum(sizes[i] for i in run) for run in runs) <= sum(sizes) / count + max(sizes)


@pytest.mark.parametrize("big", [False, True])
def test_a_long_pass_is_split_into_tasks_and_keeps_its_order(on_cpu, big):
    compute = on_cpu()

    def allow(seconds):
        from relight.compute import shards

        shards.TASK_SECONDS = seconds

    def count_tasks(parts, total):
        values, tasks = total or ([], 0)
        return values + [part.item() for part in parts], tasks + 1

    def add(first, second):
        return tuple(map(operator.add, first, second))

    runs = [[partial(np.array, value) for value in run] for run in ([0, 1, 2], [3, 4])]
    placed = Shards(compute, runs, 0)
    assert placed.fold(lambda part: [part.item()], operator.add, big=big) == [0, 1, 2, 3, 4]
    compute.client.run(allow, 0, workers=compute.workers)
    try:
        assert placed.scan(count_tasks, add, big=big) == ([0, 1, 2, 3, 4], 5)
    finally:
        compute.client.run(allow, shards.TASK_SECONDS, workers=compute.workers)


@pytest.mark.parametrize(
    ("plan", "block_mib", "resident_mib"),
    [
        ({"memory": 2**36}, 32, 2**15 - 96),
        ({"memory": 500 * 2**20}, 32, 154),
        ({"memory": 200 * 2**20}, 16, 52),
        ({"memory": 2**30, "memory_scale": 0.25}, 8, 104),
        ({"memory": 2**30, "external_memory": True}, 32, 0),
    ],
)
def test_sizes_follow_memory(on_cpu, plan, block_mib, resident_mib):
    compute = on_cpu(**plan)
    assert budget.block_bytes(compute) == block_mib * 2**20
    assert budget.resident_bytes(compute) == resident_mib * 2**20


@pytest.mark.parametrize("card_gib", [0.5, 3, 7.25, 15.25, 24, 70])
@pytest.mark.parametrize("host_gib", [2, 100])
def test_a_gpu_has_room_for_the_blocks_on_their_way(card_gib, host_gib):
    plan, card = Plan(engine="any", device="gpu", protocol="tcp", n_workers=1), card_gib * 2**30
    compute = Compute(None, ["0"], plan, 16, host_gib * 2**30, int(card), print)
    assert budget.reads_ahead(compute) or host_gib == 2
    blocks = (card - budget.resident_bytes(compute)) / budget.block_bytes(compute)
    assert blocks >= (12 if budget.reads_ahead(compute) else 6)
    assert budget.resident_bytes(compute) > card / 3


def test_every_worker_gets_rows(on_cpu):
    assert budget.block_rows(on_cpu(), ArrayDataset(np.zeros((11, 2)))) == 6
