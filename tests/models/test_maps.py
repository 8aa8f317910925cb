"""UMAP, Leiden and HDBSCAN, against their libraries and on awkward rows."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, squareform
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import relight
from relight.core.errors import DiagnosedError, InputError
from relight.estimators.datasets import digest_of
from relight.models.hdbscan.declaration import HDBSCANSpec
from relight.models.leiden.declaration import LeidenSpec
from relight.models.umap import cpu_layout
from relight.models.umap.declaration import UMAPSpec
from relight.models.umap.engine import _nearest
from relight.models.whole.links import connectivities
from support.clusters import compute_on
from support.engines import ArrayDataset, clustered, fit, graph_dataset, matrix, predict

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*(n_jobs|compatibility_layout)"),
]
PIXELS, DIGITS = load_digits(return_X_y=True)
X, Y = clustered(400, 6)
RNG = np.random.default_rng(0)
PIECES = np.repeat(RNG.normal(0, 100, (40, 3)), 20, axis=0) + RNG.normal(size=(800, 3))
AWKWARD = {
    "pieces": (PIECES, np.arange(800) // 20),
    "duplicates": (np.repeat(X[:4] + 50 * np.eye(4, 6), 60, axis=0), np.arange(240) // 60),
    "isolated": (np.vstack([X, 1e6 * np.eye(3, 6)]), Y),
    "far from zero": (X.astype(float) + 1e9, Y),
    "tiny values": (X.astype(float) * 1e-25, Y),
}


def library_clusters(places):
    from fast_hdbscan import HDBSCAN

    return HDBSCAN(min_cluster_size=15, min_samples=15).fit_predict(places)


def tied_rows(x, labels):
    """Those that join a cluster just as it joins another, so the order of rows decides."""
    lengths = cdist(x, x)
    reach = np.sort(lengths, axis=1)[:, 15]
    links = squareform(np.maximum(lengths, np.maximum.outer(reach, reach)), checks=False)
    cores = [np.where(labels == each, reach, np.inf).argmin() for each in range(labels.max() + 1)]
    joins = squareform(cophenet(linkage(links, "single")))[:, cores]
    splits = np.sort(joins[cores], axis=1)[:, 1]
    return joins.min(axis=1) == splits[joins.argmin(axis=1)]


def test_the_map_of_the_digits_and_its_clusters_are_as_good_as_the_libraries():
    import umap

    # A seed's map differs between CPUs, and one in ten, ours or theirs, gives poorer clusters.
    ours = [relight.UMAP(random_state=seed).fit_transform(PIXELS) for seed in range(9)]
    theirs = [umap.UMAP(random_state=seed).fit_transform(PIXELS) for seed in range(9)]
    trust = [trustworthiness(PIXELS, maps[0], n_neighbors=15) for maps in (ours, theirs)]
    assert trust[0] > trust[1] - 0.01
    found = [adjusted_rand_score(DIGITS, relight.HDBSCAN(15).fit_predict(each)) for each in ours]
    known = [adjusted_rand_score(DIGITS, library_clusters(each)) for each in theirs]
    assert np.median(found) > 0.98 * np.median(known)


@pytest.mark.parametrize("columns", [2, 3, 10])
def test_hdbscan_gives_every_row_the_librarys_cluster_unless_it_ties(columns):
    x = PCA(columns, svd_solver="full").fit_transform(PIXELS).astype(np.float32, order="C")
    known, found = library_clusters(x), relight.HDBSCAN(15).fit_predict(x)
    decided = ~tied_rows(x, known)
    assert (~decided).sum() <= known.max() + 1
    assert adjusted_rand_score(known[decided], found[decided]) == 1
    np.testing.assert_array_equal(known[decided] == -1, found[decided] == -1)


def test_leiden_finds_the_digits_as_igraph_does_on_umaps_graph():
    import igraph
    from umap.umap_ import fuzzy_simplicial_set

    rows = graph_dataset(PIXELS)
    neighbors = np.column_stack([np.arange(len(PIXELS)), rows.neighbors])
    distances = np.column_stack([np.zeros(len(PIXELS)), rows.x])
    theirs = fuzzy_simplicial_set(PIXELS, 16, None, "euclidean", {}, neighbors, distances)[0]
    assert abs(connectivities(rows.neighbors, rows.x) - theirs).max() < 1e-4
    graph = igraph.Graph.Weighted_Adjacency(theirs, mode="undirected")
    random.seed(0)  # igraph draws from it.
    known = [graph.community_leiden("modularity", "weight").membership for _ in range(9)]
    ours = relight.Leiden(random_state=0).fit(PIXELS)
    assert ours.modularity_ == pytest.approx(graph.modularity(ours.labels_, "weight"), abs=1e-4)
    agreement = np.median([adjusted_rand_score(DIGITS, each) for each in known])
    assert adjusted_rand_score(DIGITS, ours.labels_) > 0.98 * agreement
    assert type(ours.modularity_) is float
    assert (np.diff(np.bincount(ours.labels_)) <= 0).all()


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_rows_keep_their_groups(name):
    x, truth = AWKWARD[name]
    places = relight.UMAP(n_epochs=100, random_state=0).fit_transform(x)
    nearest = graph_dataset(places[: len(truth)], 1).neighbors[:, 0]
    assert np.isfinite(places).all() and (truth[nearest] == truth).mean() > 0.98
    labels = relight.Leiden(0.2, random_state=0).fit_predict(x)
    assert adjusted_rand_score(truth, labels[: len(truth)]) > 0.98
    dense = relight.HDBSCAN(15).fit(x)
    assert adjusted_rand_score(truth, dense.labels_[: len(truth)]) > 0.98
    assert ((dense.probabilities_ >= 0) & (dense.probabilities_ <= 1)).all()


@pytest.mark.parametrize("x", [X[:4], X[:17], np.ones((40, 3))], ids=["4", "17", "all equal"])
def test_tiny_and_flat_inputs_get_an_answer(x):
    assert np.isfinite(relight.UMAP(n_epochs=20).fit_transform(x)).all()
    assert relight.Leiden().fit_predict(x).min() == 0
    with pytest.warns(UserWarning, match="every row is noise"):
        assert (relight.HDBSCAN(30, 2).fit_predict(x) == -1).all()


@pytest.mark.parametrize("most_for_one_core", [50_000, 0])
def test_a_seed_gives_the_same_map(most_for_one_core, monkeypatch):
    monkeypatch.setattr(cpu_layout, "MOST_FOR_ONE_CORE", most_for_one_core)
    first, again, other = (
        relight.UMAP(n_epochs=200, random_state=s).fit(PIXELS) for s in (1, 1, 2)
    )
    assert (first.embedding_ == again.embedding_).all()
    assert (first.embedding_ != other.embedding_).any() and first.neighbors_kept_ > 0.9


def test_new_rows_get_their_neighbours_places_and_labels(tmp_path):
    old, new = PIXELS[::2], PIXELS[1::2]
    mapper = relight.UMAP(n_epochs=200, random_state=0).fit(old)
    leiden, dense = (
        relight.Leiden(random_state=0).fit(old),
        relight.HDBSCAN(15).fit(mapper.embedding_),
    )
    places = mapper.transform(new)
    nearest = graph_dataset(mapper.embedding_, 1, queries=places).neighbors[:, 0]
    assert (DIGITS[::2][nearest] == DIGITS[1::2]).mean() > 0.93
    for fitted, found in ((leiden, leiden.predict(new)), (dense, dense.predict(places))):
        own = adjusted_rand_score(DIGITS[::2], fitted.labels_)
        assert adjusted_rand_score(DIGITS[1::2], found) > own - 0.06
    assert (mapper.transform(old) == mapper.embedding_).all()
    assert (leiden.predict(old) == leiden.labels_).all()
    assert dense.predict(np.full((1, 2), 1000)).tolist() == [-1]
    mapper.save(tmp_path / "map")
    stored = relight.load_model(tmp_path / "map").predict(new)
    pd.testing.assert_frame_equal(stored, pd.DataFrame(places, columns=["umap_0", "umap_1"]))


@pytest.mark.parametrize(
    "estimator",
    [relight.UMAP(3, n_epochs=20), relight.Leiden(0.5), relight.HDBSCAN(5, 2)],
    ids=lambda each: type(each).__name__,
)
@pytest.mark.filterwarnings("ignore:HDBSCAN found", "ignore:The map keeps")
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    failed = {
        each["check_name"]: each["exception"] for each in results if each["status"] == "failed"
    }
    assert failed == {}


def test_graphs_that_differ_only_in_their_neighbours_share_no_checkpoint():
    ones, ring = np.ones((9, 2), np.float32), np.arange(9)[:, None]
    graphs = (ArrayDataset(ones, neighbors=(ring + steps) % 9) for steps in ([1, 2], [1, 3]))
    assert len({digest_of(graph.block(0, 9)) for graph in graphs}) == 2


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def compute(request):
    client = request.getfixturevalue(f"{request.param}_client")
    return lambda **options: compute_on(client, "blockwise", request.param, **options)


def test_a_map_on_a_cluster_reports_its_epochs_and_keeps_the_digits(compute, tmp_path):
    fitted = fit(compute(), UMAPSpec(), graph_dataset(PIXELS), tmp_path)
    numbers = [step.number for step in fitted.steps]
    assert numbers == sorted(numbers) and numbers[-1] == 500 and fitted.steps[1].longest
    assert any(0 < number < 500 for number in numbers) or compute().plan.device == "gpu"
    assert trustworthiness(PIXELS, matrix(fitted.predictions()), n_neighbors=15) > 0.977
    assert fitted.metrics()["neighbors_kept"] > 0.9


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["pieces", "duplicates", "isolated", "many"])
def test_a_seed_gives_the_same_map_on_a_gpu(gpu_client, name, tmp_path):
    x, groups = clustered(20_000, 6) if name == "many" else AWKWARD[name]
    on_gpu, graph = compute_on(gpu_client, "blockwise", "gpu"), graph_dataset(x)
    first, second = (
        matrix(fit(on_gpu, UMAPSpec(), graph, tmp_path / at).predictions()) for at in "ab"
    )
    np.testing.assert_array_equal(first, second)
    nearest = KDTree(first[: len(groups)]).query(first[: len(groups)], 2)[1][:, 1]
    assert np.mean(groups[nearest] == groups) > 0.9


@pytest.mark.gpu
def test_a_gpu_weighs_links_and_fits_the_curve_as_umap_learn_does():
    import cupy

    from relight.models.umap import gpu_layout

    for x, _ in (PIXELS, None), AWKWARD["duplicates"], AWKWARD["isolated"]:
        rows = graph_dataset(x)
        ours = connectivities(cupy.asarray(rows.neighbors, np.int32), cupy.asarray(rows.x))
        assert abs(ours.get() - connectivities(rows.neighbors, rows.x)).max() < 1e-5
    assert gpu_layout._curve(0.1) == pytest.approx((1.577, 0.895), abs=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("axes", [2, 3, 50])
def test_a_gpu_unrolls_a_large_sheet(axes):
    """Beside a piece that is cut off, and a row with thousands of copies."""
    along, across = np.random.default_rng(0).random((2, 200_000))
    turn = 1 + 12 * along
    sheet = np.column_stack([turn * np.cos(turn), turn * np.sin(turn), 30 * across])
    x = np.vstack([sheet, PIECES[:20] + 1000, np.tile(sheet[0], (5000, 1))]).astype(np.float32)
    mapper = relight.UMAP(n_components=axes, random_state=0, device="gpu").fit(x)
    assert mapper.embedding_.shape == (len(x), axes)
    assert mapper.neighbors_kept_ > 0.8


@pytest.mark.gpu
@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("x", [X[:4], X[:17], np.ones((40, 3))], ids=["4", "17", "all equal"])
def test_tiny_and_flat_inputs_get_a_map_on_a_gpu(x, axes):
    places = relight.UMAP(n_components=axes, n_epochs=20, device="gpu").fit_transform(x)
    assert places.shape == (len(x), axes) and np.isfinite(places).all()


@pytest.mark.parametrize(("columns", "k"), [(1, 1), (2, 15), (7, 40)])
@pytest.mark.parametrize("ties", [False, True])
def test_the_spanning_tree_is_the_shortest_with_any_number_of_threads(
    columns, k, ties, monkeypatch
):
    from relight.models.hdbscan import spanning

    monkeypatch.setattr(spanning, "ROWS_A_CALL", 50)
    x = np.random.default_rng(k).normal(size=(1500, columns)).astype(np.float32)
    x = x.round() if ties else x
    lengths = cdist(x, x)
    reach = np.sort(lengths, axis=1)[:, k]
    # SciPy takes a length of 0 for no link.
    best = minimum_spanning_tree(1 + np.maximum(lengths, np.maximum.outer(reach, reach)))
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(3) as three:
        (tree, found), (again, _) = (spanning.spanning_tree(x, k, pool) for pool in (one, three))
    np.testing.assert_allclose(found, reach, atol=1e-5)
    np.testing.assert_allclose(np.sort(tree[:, 2]), np.sort(best.data) - 1, atol=1e-5)
    assert (
        connected_components(coo_array((1 + tree[:, 2], tree[:, :2].T.astype(int)), best.shape))[0]
        == 1
    )
    np.testing.assert_array_equal(tree, again)


@pytest.mark.parametrize("rows", [9, 1000])
def test_a_maps_nearest_rows_are_the_same_from_several_trees(monkeypatch, rows):
    monkeypatch.setattr("relight.core.parallel.threads.count", 4)
    places = np.random.default_rng(0).random((rows, 2))
    expected = cdist(places[:5], places).argsort()[:, :8]
    np.testing.assert_array_equal(_nearest(places, places[:5], 8), expected)


def test_a_map_of_nothing_says_so(compute, tmp_path):
    neighbors, notices = RNG.permuted(np.tile(np.arange(1000), (1000, 1)), axis=1)[:, :15], []
    rows = ArrayDataset(np.ones((1000, 15), np.float32), neighbors=neighbors)
    fit(compute(notices=notices), UMAPSpec(n_epochs=1), rows, tmp_path)
    assert "chance would keep 15.0%" in notices[-1]


def test_a_graph_that_lists_each_row_itself_gives_the_same_clusters(compute, tmp_path):
    plain = fit(compute(), LeidenSpec(), graph_dataset(X), tmp_path / "plain")
    listed = fit(compute(), LeidenSpec(), graph_dataset(X, 16, own=False), tmp_path / "listed")
    assert plain.predictions() == listed.predictions()
    with pytest.raises(InputError, match="a neighbour beside each row itself"):
        fit(compute(), LeidenSpec(), graph_dataset(X, 1, own=False), tmp_path / "bare")
    assert predict(plain.engine, plain.model, graph_dataset(X, own=False)) == plain.predictions()


@pytest.mark.parametrize("spec", [UMAPSpec(), LeidenSpec(), HDBSCANSpec()], ids=lambda s: s.kind)
def test_rows_that_one_worker_cannot_hold_are_refused_before_they_are_read(compute, spec, tmp_path):
    with pytest.raises(DiagnosedError, match="memory on one worker for 400 rows") as refusal:
        fit(compute(memory=10**5), spec, graph_dataset(X), tmp_path)
    assert refusal.value.diagnosis.at_once


def test_a_small_map_starts_with_each_group_in_one_place():
    rows, noise = graph_dataset(PIECES), np.random.default_rng(0).normal(size=(800, 2))
    start = cpu_layout._averaged(connectivities(rows.neighbors, rows.x), noise)
    assert start.reshape(40, 20, 2).std(axis=1).max() < 0.01 * start.std()
    assert len(np.unique(start, axis=0)) == 800
