import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from relight.core.errors import InputError
from relight.models.knn.declaration import KNNSpec
from relight.models.knn.graph import load_graph
from relight.models.stored import engine_for, load_model
from relight.store.folder import Folder
from support.engines import ArrayDataset, clustered, exact_neighbors, fit, lists, predict, run_chunk

X = clustered(500, 8)[0]
CUTS = [60, 130, 250, 300, 420]
LATTICE = np.random.default_rng(0).integers(3, size=(300, 2)).astype(np.float32)


def without_self(indices):
    return np.array([row[row != position][: len(row) - 1] for position, row in enumerate(indices)])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_recall_on_clusters_shifted_by_1000(any_engine, metric, tmp_path):
    x = clustered(3000, 32, shift=1000)[0]
    fitted = fit(any_engine(), KNNSpec(metric=metric), ArrayDataset(x), tmp_path)
    found = lists(fitted.predictions(3000), "neighbors")
    truth = without_self(exact_neighbors(x, x, 16, metric)[0])
    assert (found[:, :, None] == truth[:, None]).any(axis=2).mean() >= 0.9999


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("k", [4, 50])
def test_ties_go_to_the_earliest_row(any_engine, k, include_self, tmp_path):
    spec = KNNSpec(n_neighbors=k, include_self=include_self)
    table = fit(any_engine(), spec, ArrayDataset(LATTICE, cuts=[110]), tmp_path).predictions()
    expected = without_self(exact_neighbors(LATTICE, LATTICE, k + 1)[0])
    if include_self:
        expected = np.column_stack([np.arange(300), expected[:, :-1]])
    assert np.array_equal(lists(table, "neighbors"), expected)


def test_cosine_with_rows_of_zeros(any_engine, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 40)).astype(np.float32)
    x[10:50] = 0
    fitted = fit(any_engine(), KNNSpec(metric="cosine"), ArrayDataset(x), tmp_path)
    table = predict(fitted.engine, fitted.model, ArrayDataset(x))
    indices, distances = exact_neighbors(x, x, 15, "cosine")
    assert np.array_equal(lists(table, "neighbors"), indices)
    np.testing.assert_allclose(lists(table, "distances"), distances, atol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows(blockwise, metric, tmp_path):
    x = sparse.random(300, 60, 0.3, "csr", np.float32, 0)
    spec = KNNSpec(n_neighbors=3, metric=metric)
    fitted = fit(blockwise(), spec, ArrayDataset(x, cuts=[70, 200]), tmp_path)
    indices, distances = exact_neighbors(x, x, 4, metric)
    assert np.array_equal(lists(fitted.predictions(), "neighbors"), indices[:, 1:])
    assert fitted.metrics()["mean_distance"] == pytest.approx(distances[:, 1:].mean(), rel=0.02)


@pytest.mark.parametrize(
    ("plan", "on_worker"),
    [
        ({}, True),
        ({"memory": 2**15}, False),
        ({"external_memory": True}, False),
        ({"external_memory": True, "n_workers": 1}, True),
    ],
)
def test_a_copied_model_answers_new_queries(on_cpu, plan, on_worker, tmp_path):
    spec = KNNSpec(n_neighbors=4, standardize=True)
    fit(on_cpu(), spec, ArrayDataset(X, cuts=CUTS), tmp_path / "run")
    shutil.move(tmp_path / "run/model", tmp_path / "copy")
    model, engine = load_model(Folder(tmp_path / "copy")), engine_for(on_cpu(**plan), spec)
    queries = ArrayDataset(X[:40] + 0.5)
    assert engine.predictor(model, queries, own_rows=False).on_worker == on_worker
    expected = exact_neighbors(queries.x / X.std(axis=0), X / X.std(axis=0), 4)[0]
    assert np.array_equal(lists(predict(engine, model, queries), "neighbors"), expected)
    assert np.array_equal(np.stack(model.predict(queries.x)["neighbors"]), expected)


@pytest.mark.parametrize("whole", [True, False])
def test_rows_stay_resident_between_chunks(blockwise, whole, tmp_path):
    dataset = ArrayDataset(X, cuts=CUTS)
    fitted = fit(blockwise(), KNNSpec(), dataset, tmp_path)
    fitted.engine.searches_alone = lambda model: whole
    compute = fitted.engine.compute
    predictor = fitted.engine.predictor(fitted.model, dataset, own_rows=True)
    first = run_chunk(compute, predictor, dataset.block(0, 50))
    shutil.rmtree(tmp_path / "model/reference")
    assert run_chunk(compute, predictor, dataset.block(0, 50)) == first


def test_mean_distance_does_not_count_the_row_itself(any_engine, tmp_path):
    fitted = fit(any_engine(), KNNSpec(n_neighbors=3), ArrayDataset(X[:200]), tmp_path)
    own = exact_neighbors(X[:200], X[:200], 4)[1][:, 1:].mean()
    assert fitted.metrics() == {"mean_distance": pytest.approx(own, rel=1e-5)}
    others = fitted.engine.evaluate(fitted.model, ArrayDataset(X[300:]), 0)
    assert others["mean_distance"] == pytest.approx(exact_neighbors(X[300:], X[:200], 3)[1].mean())


def test_a_resumed_fit_writes_only_what_is_missing(on_cpu, tmp_path):
    spec, folder = KNNSpec(standardize=True), tmp_path / "model/reference"
    whole = fit(on_cpu(), spec, ArrayDataset(X, cuts=CUTS), tmp_path, every=1)
    expected, checkpoint = whole.predictions(), whole.checkpoints[1]
    lost, *kept = (file for file in whole.model.files if file._asdict() in checkpoint.meta["files"])
    (folder / lost.name).write_bytes(b"cut short")
    written = {file.name: (folder / file.name).stat().st_ino for file in kept}
    resumed = fit(on_cpu(n_workers=1), spec, ArrayDataset(X), tmp_path, resume=checkpoint)
    assert len(written) == 3
    assert written == {name: (folder / name).stat().st_ino for name in written}
    assert sorted(path.name for path in folder.iterdir()) == [f.name for f in resumed.model.files]
    assert resumed.predictions() == expected


@pytest.mark.parametrize("damage", ["missing", "flipped", "header", "swapped"])
def test_a_damaged_file_is_named(on_cpu, damage, tmp_path):
    fitted = fit(on_cpu(), KNNSpec(), ArrayDataset(X), tmp_path)
    path, other = sorted((tmp_path / "model/reference").iterdir())
    content = bytearray(other.read_bytes() if damage == "swapped" else path.read_bytes())
    content[4000] ^= damage == "flipped"
    content[content.index(b"'shape': (") + 9] ^= damage == "header"
    path.unlink() if damage == "missing" else path.write_bytes(content)
    with pytest.raises(InputError, match=f"{path.name} is damaged"):
        fitted.predictions()


def test_a_graph_comes_in_many_chunks(on_cpu, tmp_path):
    dataset = ArrayDataset(clustered(30_000, 2)[0])
    fitted = fit(on_cpu(), KNNSpec(), dataset, tmp_path)
    assert fitted.engine.predictor(fitted.model, dataset, own_rows=True).chunk_rows == 3000


def test_a_row_is_not_its_own_neighbour(on_cpu, tmp_path):
    with pytest.raises(InputError, match="n_neighbors = 5 needs at least 6 rows, and there are 5"):
        fit(on_cpu(), KNNSpec(n_neighbors=5), ArrayDataset(X[:5]), tmp_path)


@pytest.fixture
def graph_run(on_cpu, tmp_path):
    dataset = ArrayDataset(LATTICE[:40], usable=np.arange(40) % 13 > 0)
    table = fit(on_cpu(), KNNSpec(n_neighbors=6), dataset, tmp_path).predictions()
    table = table.append_column("row", pa.array(range(40)))
    (tmp_path / "predictions").mkdir()
    for name, start in (("b", 0), ("a", 20)):
        pq.write_table(table.slice(start, 20), tmp_path / f"predictions/{name}.parquet")
    return table


@pytest.mark.parametrize("folder", ["", "predictions"])
def test_load_graph(graph_run, folder, tmp_path):
    graph = load_graph(tmp_path / folder)
    assert graph.shape == (40, 40) and graph.nnz == 36 * 6 and (graph.data == 0).any()
    for row in graph_run.to_pylist():
        entries = slice(*graph.indptr[row["row"] : row["row"] + 2])
        assert graph.indices[entries].tolist() == (row["neighbors"] or [])
        assert graph.data[entries].tolist() == (row["distances"] or [])


@pytest.mark.parametrize("lost", ["a", "b"])
def test_load_graph_refuses_missing_rows(graph_run, lost, tmp_path):
    (tmp_path / "result.json").write_text(json.dumps({"status": "completed", "rows": 40}))
    (tmp_path / f"predictions/{lost}.parquet").unlink()
    with pytest.raises(InputError, match="lacks some rows"):
        load_graph(tmp_path)
