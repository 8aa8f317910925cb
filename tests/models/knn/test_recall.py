import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from relight.core.errors import InputError
from relight.models.knn.cells import fit as cell_fit
from relight.models.knn.cells.effort import Prober
from relight.models.knn.declaration import KNNSpec
from relight.models.knn.kernels.search import Reference, search
from relight.models.stored import engine_for, load_model
from relight.store.folder import Folder
from support.clusters import compute_on
from support.engines import ArrayDataset, clustered, fit, predict

pytestmark = pytest.mark.slow

ROWS, K = 4000, 5
RANDOM = np.random.default_rng(0)
SHEET = (RANDOM.random((ROWS, 4)) @ RANDOM.normal(size=(4, 24))).astype(np.float32)
NOISE = RANDOM.random((ROWS, 8), np.float32)
THIN = sparse.csr_matrix(
    (
        NOISE[:, :3].ravel() + 0.1,
        (RANDOM.integers(60, size=(ROWS, 1)) * 3 + np.arange(3)).ravel(),
        np.arange(ROWS + 1) * 3,
    )
)
SPEC = KNNSpec(n_neighbors=K, recall=0.9)


@pytest.fixture(autouse=True)
def _small_cells_on_a_gpu_too(monkeypatch):
    monkeypatch.setitem(cell_fit._SMALLEST_CELL, "gpu", 64)
    monkeypatch.setitem(cell_fit._CELLS_BY_ROOT, "gpu", 2)


def lists(table, name="neighbors"):
    return table[name].combine_chunks().flatten().to_numpy().reshape(len(table), -1)


def exact(queries, x, k=K, metric="euclidean"):
    return search(queries, [Reference(x, np.arange(x.shape[0]), metric, "cpu")], k, metric, "cpu")


def true_graph(x, metric="euclidean"):
    indices, _ = exact(x, x, K + 1, metric)
    own = indices == np.arange(len(indices))[:, None]
    own[:, -1] |= ~own.any(axis=1)
    return indices[~own].reshape(-1, K)


def recall_of(found, truth):
    return (found[:, :, None] == truth[:, None]).any(axis=1).mean()


def share_of_cells(model):
    return model.state.meta["probes"] / len(model.state.arrays["cells"])


@pytest.mark.parametrize(
    ("x", "metric"),
    [
        pytest.param(NOISE, "euclidean", id="noise"),
        pytest.param(SHEET[np.argsort(SHEET[:, 0])], "euclidean", id="sorted"),
        pytest.param(SHEET[np.arange(ROWS) * (NOISE[:, 0] < 0.4) // 3], "cosine", id="copies"),
        pytest.param(SHEET + 1000, "cosine", id="shifted"),
        pytest.param(THIN, "cosine", id="sparse"),
        pytest.param(sparse.csr_matrix(SHEET.clip(0)), "euclidean", id="half-sparse"),
        pytest.param(
            SHEET / 100 + 300 * clustered(ROWS, 24)[1][:, None].astype("f4"),
            "euclidean",
            id="tight",
        ),
    ],
)
def test_the_stated_recall_holds_from_a_share_of_the_cells(blockwise, x, metric, tmp_path):
    spec = SPEC.model_copy(update={"metric": metric})
    fitted = fit(blockwise(), spec, ArrayDataset(x), tmp_path)
    recall = recall_of(lists(fitted.predictions()), true_graph(x, metric))
    assert recall >= 0.9 and share_of_cells(fitted.model) < 0.3
    assert 0.9 <= fitted.metrics()["recall"] == pytest.approx(recall, abs=0.03)


def test_where_cells_cannot_reach_the_recall_the_search_is_exact(blockwise, tmp_path):
    x, notices = np.random.default_rng(0).random((1500, 100)), []
    spec = SPEC.model_copy(update={"recall": 0.99})
    fitted = fit(blockwise(notices=notices), spec, ArrayDataset(x), tmp_path)
    table = fitted.predictions()
    assert np.array_equal(lists(table), true_graph(x))
    np.testing.assert_allclose(lists(table, "distances"), exact(x, x, K + 1)[1][:, 1:])
    assert fitted.metrics()["recall"] == 1 and "The search is exact" in notices[0]


@pytest.mark.parametrize(("failures", "is_exact"), [(1, False), (2, True)])
def test_it_goes_on_while_a_fresh_sample_falls_short(
    on_cpu, failures, is_exact, monkeypatch, tmp_path
):
    monkeypatch.setattr(
        Prober,
        "probes_for",
        lambda self, needs, recall, real=Prober.probes_for: (
            1 if len(needs) < 800 * failures else real(self, needs, recall)
        ),
    )
    model = fit(on_cpu(), SPEC, ArrayDataset(NOISE), tmp_path).model
    assert model.state.meta["recall"] >= 0.9 and (share_of_cells(model) == 1) == is_exact


def test_beyond_memory_it_streams_over_the_workers_and_resumes_on_another_plan(blockwise, tmp_path):
    usable = np.arange(ROWS) % 7 > 0
    dataset, folder = ArrayDataset(NOISE, usable=usable), tmp_path / "model/reference"
    spec = SPEC.model_copy(update={"standardize": True})
    whole = fit(blockwise(memory=2**19, external_memory=True), spec, dataset, tmp_path, every=1)
    expected, checkpoint = whole.predictions(), whole.checkpoints[2]
    assert len({file.band for file in whole.model.files}) > 1
    truth = np.flatnonzero(usable)[true_graph(NOISE[usable] / NOISE[usable].std(axis=0))]
    assert recall_of(lists(expected.filter(usable)), truth) >= 0.9

    blocks = checkpoint.meta["blocks"]
    lost, *kept = ([f for f in whole.model.files if f._asdict() in files] for files in blocks)
    (folder / lost[0].name).write_bytes(b"cut short")
    written = {file.name: (folder / file.name).stat().st_ino for files in kept for file in files}
    resumed = fit(blockwise(n_workers=1), spec, dataset, tmp_path, resume=checkpoint)
    assert written and written == {name: (folder / name).stat().st_ino for name in written}
    assert {path.name for path in folder.iterdir()} == {file.name for file in resumed.model.files}
    assert resumed.predictions() == expected


@pytest.mark.gpu
def test_cells_that_a_gpu_cannot_keep_stay_on_its_host(gpu_client, tmp_path):
    small = replace(compute_on(gpu_client, "blockwise", "gpu", memory=2**18), host_memory=2**35)
    fitted = fit(small, SPEC, ArrayDataset(NOISE), tmp_path)
    index = fitted.engine.cell_index(fitted.model.cell_files)
    assert index.size > index.room
    expected = fitted.predictions()
    assert recall_of(lists(expected), true_graph(NOISE)) >= 0.9
    shutil.rmtree(tmp_path / "model/reference")
    assert fitted.predictions() == expected


def test_a_stored_model_keeps_its_recall_for_queries_from_elsewhere(blockwise, tmp_path):
    x = (NOISE - 0.5) * np.float32([1, 1, *[0.01] * 6])  # The queries lie far off this plane.
    fit(blockwise(), SPEC, ArrayDataset(x), tmp_path / "run")
    shutil.move(tmp_path / "run/model", tmp_path / "copy")
    model, engine = load_model(Folder(tmp_path / "copy")), engine_for(blockwise(), SPEC)
    queries = (NOISE[:2500, ::-1] - 0.5) * np.float32([1, 1, *[4] * 6])
    truth, prober = exact(queries, x)[0], engine.cell_index(model.cell_files).from_driver
    assert recall_of(prober.search(model.state.meta["probes"], queries, K)[0], truth) < 0.9
    found = lists(predict(engine, model, ArrayDataset(queries)))
    assert 0.9 <= recall_of(found, truth) < 1
    here = pickle.loads(pickle.dumps(model))
    assert np.array_equal(np.stack(here.predict(queries)["neighbors"]), found)
    assert np.array_equal(np.stack(here.predict(queries[:9])["neighbors"]), truth[:9])
    # One cell has fewer rows than this, and yet the lists are full.
    assert np.array_equal(prober.search(1, queries[:9], 500)[0], exact(queries[:9], x, 500)[0])


def test_sparse_rows_are_standardised_about_their_mean(blockwise, tmp_path):
    spec = SPEC.model_copy(update={"metric": "cosine", "standardize": True})
    fitted = fit(blockwise(), spec, ArrayDataset(THIN[:2000]), tmp_path)
    x = THIN[:2000].toarray()
    truth = true_graph((x - x.mean(axis=0)) / x.std(axis=0), "cosine")
    assert recall_of(lists(fitted.predictions()), truth) >= 0.9


def test_tiny_inputs(on_cpu, tmp_path):
    fitted = fit(on_cpu(), SPEC, ArrayDataset(NOISE[:6], cuts=[2, 2]), tmp_path)
    assert np.array_equal(lists(fitted.predictions()), true_graph(NOISE[:6]))
    with pytest.raises(InputError, match="needs at least 6 rows, and there are 0"):
        fit(on_cpu(), SPEC, ArrayDataset(NOISE[:500], usable=np.zeros(500, bool)), tmp_path)
