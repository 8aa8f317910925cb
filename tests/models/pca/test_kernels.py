from functools import reduce

import numpy as np
import pytest
from scipy import sparse

from relight.core.arrays import to_device, to_host
from relight.models.pca.kernels.filtering import filtered_eigenpairs
from relight.models.pca.kernels.moments import Moments, moments, top_eigenpairs


def check(result, x):
    result, x = result.to_host(), x.astype(np.float64)
    centred = x - x.mean(axis=0)
    scatter = centred.T @ centred
    assert result.count == len(x)
    assert (abs(result.mean - x.mean(axis=0)) <= 1e-6 * x.std(axis=0)).all()
    lengths = np.sqrt(scatter.diagonal())
    assert (abs(result.scatter - scatter) <= 1e-6 * np.outer(lengths, lengths)).all()
    expected, found = np.linalg.eigvalsh(scatter)[-20:], np.linalg.eigvalsh(result.scatter)[-20:]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-13 * expected[-1])


@pytest.mark.parametrize("d", [3, 130])
def test_matches_float64(make_rows, kind, device, d):
    x = make_rows(kind, 2001, d)
    check(moments(x, device), x)


@pytest.mark.gpu
def test_wide_rows_on_integer_tensor_cores(make_rows, kind):
    x = make_rows(kind, 1501, 531)
    x[:, 7] = 0.3
    check(moments(x, "gpu"), x)


@pytest.mark.parametrize("density", ["patchy", "thin"])
def test_sparse(make_rows, device, density):
    x = make_rows(density, 900, 520)
    check(moments(sparse.csr_matrix(x), device), x)


def test_merges_uneven_and_empty_blocks(make_rows, device):
    x = make_rows("blobs", 500, 6, np.float64) + 1e7
    parts = [moments(block, device) for block in np.split(x, [0, 0, 1, 200, 200])]
    check(reduce(Moments.merge, parts), x)


def test_a_constant_column_has_no_variance(make_rows, device):
    x = make_rows("blobs", 2001, 130)
    x[:, 5] = 1234.567
    assert not moments(x, device).to_host().scatter[5].any()


@pytest.mark.parametrize(("d", "k"), [(1, 1), (30, 30), (800, 5)])
def test_top_eigenpairs(make_rows, device, d, k):
    x = make_rows("blobs", 100, d, np.float64)
    matrix = x.T @ x
    values, vectors = map(to_host, top_eigenpairs(to_device(matrix, device), k))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix)[::-1][:k], rtol=1e-9)
    np.testing.assert_allclose(vectors @ matrix, values[:, None] * vectors, atol=1e-9 * values[0])
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(k), atol=1e-9)


@pytest.mark.gpu
def test_more_rows_than_an_int32_can_sum():
    x = np.zeros((140_001, 512), np.float32)
    x[::7] = 1
    result = moments(x, "gpu").to_host()
    np.testing.assert_allclose(result.scatter, len(x) * x[:, 0].var(dtype=np.float64), rtol=1e-12)


def with_spectrum(values):
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(len(values),) * 2))[0]
    return (turn * values) @ turn.T


@pytest.mark.parametrize(
    "values",
    [
        np.linspace(2, 1, 400),
        np.r_[1e6, 1e6, 1e4, np.linspace(1.5, 0.5, 397)],
        0.8 ** np.arange(400),
        np.r_[np.full(30, 5.0), np.ones(370)],
    ],
    ids=["noise", "spikes", "decay", "ties"],
)
def test_filtering_finds_the_top_eigenpairs(device, values):
    matrix = with_spectrum(values)
    found, vectors = map(to_host, filtered_eigenpairs(to_device(matrix, device), 10))
    np.testing.assert_allclose(found, values[:10], rtol=1e-9)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(10), atol=1e-9)
    np.testing.assert_allclose(vectors @ matrix, found[:, None] * vectors, atol=1e-8 * values[0])


def test_filtering_gives_up_on_a_matrix_of_lower_rank(device):
    matrix = with_spectrum(np.r_[3.0, 2.0, np.zeros(198)])
    found = filtered_eigenpairs(to_device(matrix, device), 10)
    assert found is None or np.allclose(to_host(found[0]), [3, 2, *[0] * 8])
