import weakref

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from relight.models.knn.kernels import cpu as neighbors_cpu
from relight.models.knn.kernels import short_products
from relight.models.knn.kernels.search import Reference, merge_neighbors, search
from relight.models.knn.kernels.short_products import ShortRows

METRICS = ["euclidean", "cosine"]


def find(queries, x, k, metric, device, cuts=(), form=np.asarray):
    parts = np.split(np.arange(len(x)), cuts)
    shards = (Reference(form(x[part]), part, metric, device) for part in reversed(parts))
    return search(form(queries), shards, k, metric, device)


def all_distances(queries, x, metric):
    if metric == "euclidean":
        return cdist(queries, x)
    with np.errstate(invalid="ignore"):
        units = [a / np.linalg.norm(a, axis=1)[:, None] for a in map(np.float64, (queries, x))]
    return np.nan_to_num(cdist(*units, "sqeuclidean") / 2, nan=1)


def check(queries, x, k, metric, device, **options):
    indices, distances = find(queries, x, k, metric, device, **options)
    truth = all_distances(queries, x, metric)
    close = {"rtol": 1e-8, "atol": 1e-30 if metric == "cosine" else 0}
    np.testing.assert_allclose(distances, np.sort(truth, axis=1)[:, :k], **close)
    np.testing.assert_allclose(distances, np.take_along_axis(truth, indices, 1), **close)
    assert ((np.diff(distances) > 0) | (np.diff(indices) > 0)).all()
    return indices, distances


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("d", [3, 70])
def test_exact_whatever_the_shards(make_rows, kind, device, metric, d):
    x = make_rows(kind, 2500, d)
    whole = check(x[::-37], x, 15, metric, device)
    np.testing.assert_equal(find(x[::-37], x, 15, metric, device, [0, 7, 1800]), whole)


@pytest.mark.parametrize(
    ("queries", "n", "d", "k"),
    [(1, 1, 1, 1), (700, 900, 5, 1), (9, 1500, 4, 200), (130, 700, 768, 16)],
)
def test_shapes(make_rows, device, queries, n, d, k):
    check(make_rows("shifted", queries, d), make_rows("shifted", n, d), k, "euclidean", device)


def test_ties_go_to_the_lowest_position(make_rows, device):
    x = make_rows("lattice", 3000, 4)
    indices, _ = find(x[:50], x, 60, "euclidean", device, [1000])
    np.testing.assert_array_equal(indices, cdist(x[:50], x).argsort(kind="stable")[:, :60])


@pytest.mark.parametrize("metric", METRICS)
def test_duplicates_are_at_exactly_zero(make_rows, device, metric):
    x = np.tile(make_rows("shifted", 30, 33), (20, 1))
    indices, distances = find(x[:30], x, 10, metric, device, [111])
    assert not distances.any()
    np.testing.assert_array_equal(indices, np.arange(30)[:, None] + 30 * np.arange(10))


def test_clusters_too_tight_for_short_floats(make_rows, device):
    x = make_rows("tight", 9000, 20)
    check(x[::150], x, 3, "euclidean", device)


def test_queries_far_beyond_the_rows(make_rows, device):
    x = make_rows("blobs", 1000, 8)
    check(x[:20] * 1e4, x, 5, "euclidean", device)


def test_float64_rows_and_float32_queries(make_rows, device):
    x = make_rows("blobs", 1000, 8, np.float64) / 1000 + 1e6
    check(x[:20].astype(np.float32), x, 5, "euclidean", device)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("density", ["patchy", "thin"])
def test_sparse_is_the_same_as_dense(make_rows, device, metric, density):
    x = make_rows(density, 700, 200)
    x[[3, 600]] = 0
    found = check(x[:40], x, 6, metric, device, cuts=[100], form=sparse.csr_matrix)
    np.testing.assert_equal(found, find(x[:40], x, 6, metric, device))


@pytest.mark.parametrize("metric", METRICS)
def test_processors_without_short_products_give_the_same_bits(make_rows, kind, metric, monkeypatch):
    x = make_rows(kind, 3000, 41)
    monkeypatch.setattr(neighbors_cpu, "_PIECE_BYTES", 2**17)
    monkeypatch.setattr(short_products, "AVAILABLE", True)
    expected = check(x[::29], x, 5, metric, "cpu")
    monkeypatch.setattr(short_products, "AVAILABLE", False)
    np.testing.assert_equal(find(x[::29], x, 5, metric, "cpu"), expected)


@pytest.mark.parametrize(("left", "right", "d"), [(1, 1, 1), (7, 35, 33), (64, 64, 4096)])
def test_short_products_stay_within_their_bound(left, right, d):
    rng = np.random.default_rng(d)
    a, b = (rng.normal(size=(n, d)) * 10.0 ** rng.integers(-9, 9, (n, 1)) for n in (left, right))
    a[0], b[0] = 1, -1  # The greatest product, and every value rounded the same way.
    a[-1, 1:] = b[-1, 1:] = 0  # The greatest value.
    rows = ShortRows.left(a), ShortRows.right(b)
    error = short_products.scores(*rows, np.zeros(right, np.float32)) - a @ b.T
    lengths = np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1))
    assert (abs(error) <= short_products.rounding(d) * lengths).all()


def test_pads_when_rows_run_out(device):
    x = np.array([[0.0], [2.0]])
    indices, distances = find(x[1:], x, 4, "euclidean", device)
    assert indices.tolist() == [[1, 0, -1, -1]]
    assert distances.tolist() == [[0, 2, np.inf, np.inf]]
    assert find(x[:0], x, 4, "euclidean", device)[0].shape == (0, 4)


def test_merging_halves_gives_the_whole(make_rows, device):
    x = make_rows("duplicates", 300, 5)
    halves = [
        search(x, [Reference(x[part], part, "euclidean", device)], 8, "euclidean", device)
        for part in np.split(np.arange(300), [5])
    ]
    np.testing.assert_equal(merge_neighbors(*halves), find(x, x, 8, "euclidean", device))


def test_holds_one_shard_at_a_time(make_rows):
    alive = []

    def read(start):
        assert not any(block() is not None for block in alive)
        block = make_rows("blobs", 100, 4)
        alive.append(weakref.ref(block))
        return Reference(block, np.arange(start, start + 100), "euclidean", "cpu")

    indices, _ = search(make_rows("blobs", 100, 4), map(read, [0, 100, 200]), 3, "euclidean", "cpu")
    assert indices[7].tolist() == [7, 107, 207]


@pytest.mark.gpu
@pytest.mark.parametrize("metric", METRICS)
def test_older_cards_give_the_same_bits(make_rows, kind, metric, request):
    x = make_rows(kind, 5000, 20)
    expected = find(x[::99], x, 5, metric, "gpu")
    request.getfixturevalue("without_hopper")
    np.testing.assert_equal(find(x[::99], x, 5, metric, "gpu"), expected)
