from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from relight.compute import tiers
from relight.compute.tiers import Tiers
from relight.core import arrays
from relight.data.base import Batch

SLOW, QUICK = 1.0, 0.0
X = np.arange(600, dtype=np.float32).reshape(100, 6)
BATCH = Batch(
    0,
    X,
    target=X[:, 0].astype(float),
    ids=pa.array([f"id {at}" for at in range(100)]),
    usable=np.arange(100) > 3,
    carried=pa.table({"note": ["a", None] * 50}),
)
SIZE = X.nbytes + BATCH.host_bytes


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.setattr(tiers, "disk_room", lambda folder: 2.5 * SIZE)
    return tmp_path


def filled(store, count, seconds, device="cpu"):
    for start in range(0, 100 * count, 100):
        features = arrays.to_device(X + start, device)
        store.keep(("rows", start), replace(BATCH, start=start, features=features), device, seconds)
    return found(store, count)


def found(store, count):
    return [store.find(("rows", at), at + 100, split=False) for at in range(0, 100 * count, 100)]


def test_blocks_fill_one_tier_after_another_and_come_back_the_same(disk):
    batches = filled(store := Tiers({"ready": SIZE, "host": SIZE}, disk), 5, SLOW)
    assert batches[4] is None and not list(disk.iterdir())
    for at, batch in enumerate(batches[:4]):
        assert (batch.features == X + 100 * at).all() and batch.features.flags.aligned
        assert (batch.ids, batch.carried) == (BATCH.ids, BATCH.carried)
        assert (batch.target == BATCH.target).all() and (batch.usable == BATCH.usable).all()
    batches[3].features[:] = 0
    assert (found(store, 4)[3].features == X + 300).all()
    assert store.find(("rows", 0), 100, split=True) is None


def test_a_block_that_is_quick_to_read_is_not_written(disk):
    assert filled(Tiers({}, disk), 1, QUICK) == [None]


def test_sparse_rows_go_to_the_disk_too(disk):
    (store := Tiers({}, disk)).keep(("rows", 0), Batch(0, sparse.csr_matrix(X[:50])), "cpu", SLOW)
    assert (store.find(("rows", 0), 50, split=False).features.toarray() == X[:50]).all()


def test_a_disk_that_fails_only_costs_the_block(disk):
    assert filled(Tiers({}, disk / "gone"), 2, SLOW) == [None, None]


def test_making_room_moves_blocks_down(disk):
    filled(store := Tiers({"ready": 2 * SIZE, "host": SIZE}, disk), 2, QUICK)
    store.make_room()
    assert [batch is not None for batch in found(store, 2)] == [True, False]
    assert filled(store, 2, QUICK)[1] is None


def test_the_host_can_be_emptied_too(disk):
    filled(store := Tiers({"ready": SIZE, "host": 3 * SIZE}, disk), 3, QUICK)
    store.make_room(["ready", "host"])
    assert [store.find(("rows", at), at + 1, split=False) for at in (0, 100, 200)] == [None] * 3
    assert filled(store, 1, QUICK) == [None]


def test_a_folder_in_memory_is_no_disk():
    assert tiers.disk_room("/dev/shm") == 0


@pytest.mark.gpu
def test_a_gpus_other_blocks_stay_on_the_host(disk):
    batches = filled(Tiers({"ready": X.nbytes, "host": SIZE}, disk), 3, SLOW, "gpu")
    assert [arrays.device_of(batch.features) for batch in batches] == ["gpu", "cpu", "cpu"]
    for at, batch in enumerate(batches):
        part = batch.part(100 * at + 10, 100 * at + 20, "gpu", split=False)
        assert (part.features.get() == X[10:20] + 100 * at).all()
