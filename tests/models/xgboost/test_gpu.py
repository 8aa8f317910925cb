import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from support.boosting import boost, mixed_table
from support.engines import ArrayDataset, file_dataset

pytestmark = pytest.mark.gpu
GPU = {"device": "gpu"}


def test_digits(gpu_client, tmp_path):
    from sklearn.datasets import load_digits

    x, digit = load_digits(return_X_y=True)
    columns = {f"pixel[{i}]": column for i, column in enumerate(x.T)}
    pq.write_table(pa.table({**columns, "digit": digit}), tmp_path / "digits.parquet")
    data = file_dataset(tmp_path / "digits.parquet", {"kind": "xgboost"}, target="digit")
    fitted = boost(gpu_client, data, tmp_path, on=GPU, rounds=30)
    assert fitted.metrics()["accuracy"] > 0.93
    assert (fitted.predictions(500)["prediction"].to_numpy() == digit).mean() > 0.98


def test_categories_predict_alike_on_both_devices(gpu_client, tmp_path):
    data = mixed_table()
    fitted = boost(gpu_client, data, tmp_path, on=GPU, rounds=50, early_stopping_rounds=3)
    assert fitted.metrics()["r2"] > 0.7
    on_cpu = fitted.model.apply(data.block(0, data.rows).read(), "cpu")
    np.testing.assert_allclose(fitted.predictions()["prediction"], on_cpu["prediction"], atol=1e-4)


@pytest.mark.parametrize("device", ["gpu", "cpu"])
def test_a_gpu_fit_resumes(gpu_client, tmp_path, device):
    data = mixed_table("multiclass")
    whole = boost(gpu_client, data, tmp_path / "a", on=GPU, every=5)
    checkpoint = whole.checkpoints[0]
    resumed = boost(gpu_client, data, tmp_path / "b", on={"device": device}, resume=checkpoint)
    assert resumed.model.booster.get_dump()[:15] == whole.model.booster.get_dump()[:15]
    assert resumed.metrics() == pytest.approx(whole.metrics(), abs=0.04)


@pytest.mark.parametrize("memory", [2**31, 2**20], ids=["host cache", "disk cache"])
def test_external_memory(gpu_client, tmp_path, memory, monkeypatch):
    monkeypatch.setattr("relight.models.xgboost.layout.PINNED_PER_PAGE", 2**10)  # In proportion.
    x = np.random.default_rng(0).normal(size=(10_000, 40)).astype(np.float32)
    data = ArrayDataset(x, target=x[:, 0] + x[:, 1] ** 2, cuts=[3000, 6000])
    on = {**GPU, "external_memory": True, "memory": memory}
    assert boost(gpu_client, data, tmp_path, on=on, early_stopping_rounds=3).metrics()["r2"] > 0.9


def test_sparse_rows_predict_alike_on_both_devices(gpu_client, tmp_path):
    x = scipy.sparse.random(1000, 6, density=0.4, format="csr", dtype=np.float32, random_state=0)
    data = ArrayDataset(x, target=x @ np.arange(6))
    fitted = boost(gpu_client, data, tmp_path, on=GPU, rounds=20)
    assert fitted.metrics()["r2"] > 0.85
    on_cpu = fitted.model.apply(data.block(0, data.rows).read(), "cpu")
    np.testing.assert_allclose(fitted.predictions()["prediction"], on_cpu["prediction"], atol=1e-4)


def test_bins_from_streamed_blocks_give_the_same_trees(gpu_client, tmp_path):
    x = np.random.default_rng(0).integers(0, 50, (200_000, 64)).astype(np.float32)
    data, said = ArrayDataset(x, target=(x[:, 0] > x[:, 1]) * 1.0, classes=[False, True]), []
    small = boost(gpu_client, data, tmp_path / "a", on=GPU | {"memory": 2**26, "notices": said})
    large = boost(gpu_client, data, tmp_path / "b", on=GPU)
    assert not said
    assert small.model.booster.get_dump() == large.model.booster.get_dump()
    assert small.metrics() == pytest.approx(large.metrics())
