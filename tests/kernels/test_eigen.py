import numpy as np
import pytest

from relight.kernels.arrays import to_device, to_host
from relight.kernels.eigen import by_filtering, top_eigenpairs

D, K = 600, 20
NOISE = 1 + np.linspace(0, 1, D) ** 0.7 / 4


def check(found, matrix, k):
    values, vectors = map(to_host, found)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix)[::-1][:k], rtol=1e-9)
    np.testing.assert_allclose(vectors @ matrix, values[:, None] * vectors, atol=1e-9 * values[0])
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(k), atol=1e-9)


def with_spectrum(values):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(len(values), len(values))))[0]
    return turn * values @ turn.T


@pytest.mark.parametrize(("d", "k"), [(1, 1), (30, 30), (800, 5)])
def test_top_eigenpairs(make_rows, device, d, k):
    x = make_rows("blobs", 100, d, np.float64)
    matrix = x.T @ x
    check(top_eigenpairs(to_device(matrix, device), k), matrix, k)


@pytest.mark.parametrize(
    "spectrum",
    [
        pytest.param(NOISE, id="noise"),
        pytest.param(np.r_[NOISE[7:], np.linspace(5e3, 8e3, 7)], id="clusters in noise"),
        pytest.param(1 / np.arange(1, D + 1) ** 2, id="a power law"),
        pytest.param(np.r_[NOISE[30:], np.full(30, 3)], id="a repeated value"),
        pytest.param(np.ones(D), id="all equal"),
        pytest.param(np.zeros(D), id="zeros"),
        pytest.param(NOISE * 1e-40, id="tiny"),
    ],
)
def test_filtering_is_as_good_as_the_whole_decomposition(device, spectrum):
    matrix = with_spectrum(spectrum)
    check(by_filtering(to_device(matrix, device), K), matrix, K)


@pytest.mark.parametrize(
    "spectrum",
    [
        pytest.param(np.r_[np.ones(5), np.zeros(D - 5)], id="low rank"),
        pytest.param(np.r_[NOISE[1:], 1e12], id="too wide"),
    ],
)
def test_filtering_gives_up_rather_than_guess(device, spectrum):
    assert by_filtering(to_device(with_spectrum(spectrum), device), K) is None


@pytest.mark.gpu
@pytest.mark.parametrize("n", [60, 5000])
def test_a_wide_matrix_of_any_rank(make_rows, n):
    x = make_rows("blobs", n, 3000, np.float64)
    matrix = x.T @ x
    check(top_eigenpairs(to_device(matrix, "gpu"), 50), matrix, 50)
