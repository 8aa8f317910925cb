import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from relight.core.errors import InputError
from relight.models.pca.declaration import PCASpec
from support.clusters import compute_on
from support.engines import (
    ArrayDataset,
    assert_identical,
    clustered,
    file_dataset,
    fit,
    matrix,
    split_of,
)
from support.samples import cells
from support.sparse_cells import SparseCells

# Too little for a covariance matrix of 300 columns.
TIGHT = 2**21
WIDE = clustered(400, 300, centers=3, dtype="float64")[0]


def method(fitted):
    return fitted.checkpoints[0].meta["method"]


@pytest.mark.parametrize(("memory", "expected"), [(2**31, "covariance"), (2**23, "subspace")])
def test_sparse_cells(on_cpu, memory, expected, tmp_path):
    spec = PCASpec(n_components=5)
    path, variances = cells(tmp_path)
    dataset = file_dataset(path, spec)
    fitted = fit(on_cpu(memory=memory), spec, dataset, tmp_path, every=1)
    assert dataset.schema.sparse and method(fitted) == expected
    assert fitted.metrics()["explained_variance"] == pytest.approx(variances, rel=1e-4)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("form", "memory"), [("sparse", 2**31), ("sparse", TIGHT), ("shifted", TIGHT)]
)
def test_sparse_and_wide_data(blockwise, form, memory, standardize, tmp_path):
    x = WIDE + 1e6 if form == "shifted" else np.where(WIDE > 5, WIDE, 0)
    dataset = ArrayDataset(sparse.csr_matrix(x) if form == "sparse" else x, cuts=[150])
    spec = PCASpec(n_components=4, standardize=standardize)
    fitted = fit(blockwise(memory=memory), spec, dataset, tmp_path, every=1)
    seen = StandardScaler().fit_transform(x) if standardize else x
    peer = PCA(4, svd_solver="full").fit(seen)
    assert method(fitted) == ("subspace" if memory == TIGHT else "covariance")
    np.testing.assert_allclose(fitted.model.explained_variance, peer.explained_variance_, 1e-5)
    np.testing.assert_allclose(fitted.model.components, peer.components_, atol=2e-3)
    np.testing.assert_allclose(matrix(fitted.predictions(400)), peer.transform(seen), atol=0.05)
    residual = (seen - peer.inverse_transform(peer.transform(seen))) * fitted.model.scale
    assert fitted.metrics()["reconstruction_error"] == pytest.approx((residual**2).mean(), 1e-3)


@pytest.mark.parametrize("x", [np.ones((20, 300)), WIDE[:3]], ids=["constant", "three rows"])
def test_wide_data_of_low_rank(on_cpu, x, tmp_path):
    model = fit(on_cpu(memory=TIGHT), PCASpec(n_components=3), ArrayDataset(x), tmp_path).model
    expected = np.linalg.svd(x - x.mean(axis=0), compute_uv=False)[:3] ** 2 / (len(x) - 1)
    np.testing.assert_allclose(model.explained_variance, expected, atol=1e-8)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(3), atol=1e-10)


@pytest.mark.parametrize("memory", [2**31, TIGHT], ids=["covariance", "subspace"])
def test_resuming(blockwise, on_cpu, memory, tmp_path):
    spec, dataset = PCASpec(n_components=2), ArrayDataset(WIDE, cuts=[50, 120, 200, 260, 330])
    whole = fit(blockwise(memory=memory), spec, dataset, tmp_path, every=1)
    checkpoint = whole.checkpoints[1]
    same = fit(blockwise(memory=memory), spec, dataset, tmp_path, resume=checkpoint)
    assert [step.number for step in same.steps] == list(range(2, whole.steps[-1].number + 1))
    assert_identical(same.model, whole.model)
    other = fit(on_cpu(n_workers=1), spec, ArrayDataset(WIDE), tmp_path, resume=checkpoint)
    np.testing.assert_allclose(other.model.components, whole.model.components, atol=1e-8)


def test_a_covariance_checkpoint_that_no_longer_fits_is_left(on_cpu, tmp_path):
    spec, dataset, notices = PCASpec(), ArrayDataset(WIDE, cuts=[100, 200, 300]), []
    whole = fit(on_cpu(), spec, dataset, tmp_path, every=1)
    tight = on_cpu(memory=TIGHT, notices=notices)
    again = fit(tight, spec, dataset, tmp_path, resume=whole.checkpoints[0])
    assert "starts again" in notices[0]
    np.testing.assert_allclose(again.model.components, whole.model.components, atol=1e-4)


def test_held_out_rows_are_scored_and_not_fitted(on_cpu, tmp_path):
    x, held = WIDE[:, :8], split_of(400) < 0.25
    fitted = fit(on_cpu(), PCASpec(), ArrayDataset(x), tmp_path, test_fraction=0.25)
    peer = PCA(2).fit(x[~held])
    error = ((x[held] - peer.inverse_transform(peer.transform(x[held]))) ** 2).mean()
    assert fitted.metrics()["reconstruction_error"] == pytest.approx(error)


@pytest.mark.parametrize(("shape", "said"), [((9, 2), "2 features"), ((2, 9), "there are 2")])
def test_too_many_components(on_cpu, shape, said, tmp_path):
    with pytest.raises(InputError, match=f"n_components = 3 .*{said}"):
        fit(on_cpu(), PCASpec(n_components=3), ArrayDataset(np.ones(shape)), tmp_path)


@pytest.mark.gpu
def test_a_million_sparse_cells(gpu_client, tmp_path):
    cells = SparseCells(rows=1_300_000, columns=4000)
    compute = compute_on(gpu_client, "blockwise", "gpu", memory=2**34)
    fitted = fit(compute, PCASpec(n_components=50), cells, tmp_path)
    expected, total = cells.variances(50)
    metrics = fitted.metrics()
    assert metrics["explained_variance"] == pytest.approx(expected, rel=1e-4)
    assert metrics["reconstruction_error"] == pytest.approx((total - sum(expected)) / 4000, 1e-4)
