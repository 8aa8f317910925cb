import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from relight.core.arrays import to_host
from relight.models.kmeans.kernels import rows as kmeans
from relight.models.kmeans.kernels.rows import KMeansRows


@pytest.fixture(autouse=True)
def compiled_loops_on_small_blocks(monkeypatch):
    monkeypatch.setattr(kmeans, "_SMALL_STEP", 2**15)


def some_centers(x, k):
    """Means of a few neighbouring rows, so that float32 cannot hold them."""
    picks = np.random.default_rng(k).integers(len(x), size=k)
    return sum(x[(picks + i) % len(x)].astype(np.float64) for i in range(3)) / 3


def check(x, centers, device, form=np.asarray):
    rows = KMeansRows(form(x), device)
    labels, distances = map(to_host, rows.assign(centers))
    truth = cdist(x, centers, "sqeuclidean")
    nearest = truth.min(axis=1)
    assert labels.dtype == np.int32
    np.testing.assert_allclose(truth[np.arange(len(x)), labels], nearest, rtol=2e-6)
    np.testing.assert_allclose(distances, nearest, rtol=2e-6, atol=1e-12 * np.median(nearest))

    sums, counts, inertia = rows.lloyd(centers)
    np.testing.assert_array_equal(counts, np.bincount(labels, minlength=len(centers)))
    assert inertia == pytest.approx(nearest.sum(), rel=1e-5, abs=0)
    expected = np.zeros_like(centers)
    np.add.at(expected, labels, x)
    spread = np.sqrt(((x - centers[labels]) ** 2).mean(axis=0))
    error = abs(sums - expected) / np.maximum(counts, 1)[:, None]
    assert (error <= 1e-4 * spread + 1e-13 * abs(centers)).all()

    again = rows.lloyd(centers)
    assert again.inertia == inertia
    np.testing.assert_array_equal(again.sums, sums)


@pytest.mark.parametrize(("n", "d", "k"), [(17_003, 2, 5), (2003, 64, 40)])
def test_matches_float64(make_rows, kind, device, n, d, k):
    x = make_rows(kind, n, d)
    check(x, some_centers(x, k), device)


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(1, 3, 1), (90, 3, 4), (5001, 7, 70), (1500, 128, 600), (700, 201, 130), (2200, 16, 2100)],
)
def test_shapes(make_rows, device, n, d, k):
    x = make_rows("shifted", n, d)
    check(x, some_centers(x, k), device)


def test_float64_keeps_its_precision(make_rows, device):
    x = make_rows("blobs", 3000, 16, np.float64) + 1e9
    check(x, some_centers(x, 9), device)


@pytest.mark.parametrize("density", ["patchy", "thin"])
def test_sparse(make_rows, device, density):
    x = make_rows(density, 900, 300)
    check(x, some_centers(x, 7), device, sparse.csr_matrix)


@pytest.mark.parametrize(("n", "d", "k"), [(50, 2, 5), (17_000, 2, 5), (2000, 64, 40)])
def test_ties_go_to_the_lowest_center(make_rows, device, n, d, k):
    x = make_rows("lattice", n, d)
    centers = x[np.arange(k) % (k - 2)].astype(np.float64)
    labels, _ = KMeansRows(x, device).assign(centers)
    np.testing.assert_array_equal(to_host(labels), cdist(x, centers, "sqeuclidean").argmin(axis=1))


def test_centers_far_from_the_block(make_rows, device):
    x = make_rows("blobs", 2003, 64)
    check(x, some_centers(x, 40) + 300, device)


def test_no_rows(device):
    rows = KMeansRows(np.empty((0, 3), np.float32), device)
    sums, counts, inertia = rows.lloyd(np.ones((2, 3)))
    assert (sums.tolist(), counts.tolist(), inertia) == ([[0, 0, 0]] * 2, [0, 0], 0)
    assert len(rows.assign(np.ones((2, 3)))[0]) == rows.nbytes == 0


def test_threads_do_not_change_the_bits(make_rows):
    x = make_rows("blobs", 70_000, 4)
    results = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            results.append(KMeansRows(x, "cpu").lloyd(some_centers(x, 200)))
    np.testing.assert_equal(*results)


def test_earlier_steps_do_not_change_the_bits(make_rows, kind):
    x = make_rows(kind, 4003, 9)
    rows, centers = KMeansRows(x, "cpu"), some_centers(x, 12)
    for turn in range(14):
        found = rows.lloyd(centers)
        np.testing.assert_equal(tuple(found), tuple(KMeansRows(x, "cpu").lloyd(centers)))
        if turn == 7:
            np.testing.assert_equal(rows.assign(centers), KMeansRows(x, "cpu").assign(centers))
        centers = found.sums / np.maximum(found.counts, 1)[:, None]
        centers = {9: centers[::-1], 11: centers[:5]}.get(turn, centers)


@pytest.mark.gpu
def test_many_centers_on_older_cards(make_rows, without_hopper):
    x = make_rows("shifted", 1500, 128)
    check(x, some_centers(x, 600), "gpu")


@pytest.mark.gpu
@pytest.mark.parametrize("k", [40, 300])
def test_more_rows_than_the_card_has_threads(make_rows, k):
    x = make_rows("blobs", 80_001, 64)
    check(x, some_centers(x, k) + 2, "gpu")
