"""KMeans, PCA and neighbours on data in odd units, with few points, or stored sparse."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import StandardScaler

from relight.core.errors import InputError
from relight.job.file import parse_job
from relight.models.kmeans.declaration import KMeansSpec
from relight.models.knn.declaration import KNNSpec
from relight.models.pca.declaration import PCASpec
from relight.models.stored import save_model
from relight.store.bundle import Bundle
from relight.store.folder import Folder
from support.engines import ArrayDataset, clustered, exact_neighbors, fit, lists


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("points", [1, 3])
def test_clusters_without_rows_are_left_out(any_engine, tmp_path, points, standardize):
    distinct, notices = np.array([[0.1, 0.7], [3.3, 0.9], [9.1, 1.5]])[:points], []
    spec = KMeansSpec(n_clusters=6, standardize=standardize)
    data = ArrayDataset(np.tile(distinct, (31, 1)))
    fitted = fit(any_engine(notices=notices), spec, data, tmp_path)
    np.testing.assert_allclose(np.sort(fitted.model.centers, axis=0), distinct, atol=1e-6)
    assert set(fitted.predictions()["prediction"].to_pylist()) == set(range(points))
    assert f"Only {points} of the 6 clusters hold rows" in notices[-1]


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_the_unit_changes_no_answer(blockwise, tmp_path, unit, standardize):
    x, labels = clustered(1200, 32)
    x[:, 3] = 7
    data, x = ArrayDataset(x * np.float32(unit)), x.astype(float)
    seen = StandardScaler().fit_transform(x) if standardize else x

    def fitted(spec_class, **settings):
        return fit(blockwise(), spec_class(standardize=standardize, **settings), data, tmp_path)

    clusters = fitted(KMeansSpec, n_clusters=4).predictions()["prediction"]
    assert adjusted_rand_score(labels, clusters) == 1
    pca = fitted(PCASpec).metrics()
    ratio = PCA(2, svd_solver="full").fit(seen).explained_variance_ratio_
    assert pca["explained_variance_ratio"] == pytest.approx(ratio, rel=1e-4)
    assert pca["reconstruction_error"] > unit**2
    found = lists(fitted(KNNSpec, n_neighbors=3).predictions(), "neighbors")
    assert (found == exact_neighbors(seen, seen, 4)[0][:, 1:]).mean() > 0.999


@pytest.mark.parametrize("memory", [2**31, 2**20], ids=["covariance", "subspace"])
@pytest.mark.parametrize(("share", "standardize"), [(0.3, True), (0.95, False), (0.9999, False)])
def test_a_share_of_the_variance(blockwise, tmp_path, share, standardize, memory):
    x = np.random.default_rng(0).normal(size=(300, 200)) * 0.93 ** np.arange(200)
    spec = PCASpec(n_components=share, standardize=standardize)
    whole = fit(blockwise(memory=memory), spec, ArrayDataset(x), tmp_path, every=1)
    peer = PCA(share, svd_solver="full").fit(StandardScaler(with_std=standardize).fit_transform(x))
    assert whole.model.explained_variance == pytest.approx(peer.explained_variance_, rel=1e-3)
    resume = whole.checkpoints[-1]
    resumed = fit(blockwise(memory=memory), spec, ArrayDataset(x), tmp_path, resume=resume)
    assert resumed.model.explained_variance == pytest.approx(whole.model.explained_variance)


@pytest.mark.parametrize("given", [0, -0.5, 1.5, "most", float("nan"), [2]])
def test_components_are_a_count_or_a_share(given):
    with pytest.raises(InputError, match=r"model\.n_components: give a whole number .* or a share"):
        parse_job({"data": {"kind": "blobs"}, "model": {"kind": "pca", "n_components": given}})


@pytest.mark.parametrize(("density", "level"), [(0.3, 0), (0.012, 0), (0.01, 50), (0.01, 1e5)])
def test_a_standardised_cosine_centres_sparse_rows(blockwise, tmp_path, density, level):
    x = sparse.random(400, 300, density=density, random_state=0).toarray()
    x[:, 0] += level
    spec = KNNSpec(n_neighbors=3, metric="cosine", standardize=True, include_self=True)
    fitted = fit(blockwise(), spec, ArrayDataset(sparse.csr_matrix(x)), tmp_path)
    seen = StandardScaler().fit_transform(x)
    expected = exact_neighbors(seen, seen, 3, "cosine")[1]
    np.testing.assert_allclose(lists(fitted.predictions(), "distances"), expected, atol=1e-6)
    np.testing.assert_allclose(np.stack(fitted.model.predict(x)["distances"]), expected, atol=1e-6)


def test_standardised_clusters_are_matched_in_standardised_units(tmp_path):
    def state(centers):
        units = {"offset": np.zeros(2), "scale": np.array([1.0, 1e4])}
        return Bundle({"history": [1.0]}, {"centers": np.array(centers, float), **units})

    schema = ArrayDataset(np.ones((1, 2))).schema
    champion = save_model(Folder(tmp_path), KMeansSpec(), schema, state([[0, 100], [2, -100]]))
    centers = champion.pass_on(state([[2, 90], [0, -90]]), schema).arrays["centers"]
    assert centers[:, 0].tolist() == [0, 2]
