import pickle

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from relight.core.arrays import dense
from relight.core.errors import InputError
from relight.data.readers.arrays import numpy_files

RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(60, 6)) * (RANDOM.random((60, 6)) < 0.5)).astype(np.float32)
GENES = list("abcdef")


def fill_annotated(root, put, matrix, genes):
    """AnnData's layout, in an HDF5 or Zarr group."""
    if sparse.issparse(matrix):
        group = root.create_group("X")
        group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})
        for name in ("data", "indices", "indptr"):
            put(group, name, getattr(matrix, name))
    else:
        put(root, "X", matrix)
    obs, var = root.create_group("obs"), root.create_group("var")
    obs.attrs.update({"_index": "cell", "column-order": ["type"]})
    var.attrs["_index"] = "_index"
    put(var, "_index", np.array(genes, "T"))
    put(obs, "cell", np.array([f"cell{i}" for i in range(60)], "T"))
    put(obs.create_group("type"), "codes", np.arange(60, dtype=np.int8) % 3 - 1)
    put(obs["type"], "categories", np.array(["T", "B"], "T"))
    put(root.create_group("obsm"), "X_pca", X[:, :2])


def save_h5ad(path, matrix, genes=GENES):
    with h5py.File(path, "w") as root:
        fill_annotated(root, lambda at, name, x: at.create_dataset(name, data=x), matrix, genes)


def save_annotated_zarr(path, matrix):
    root = pytest.importorskip("zarr").open_group(path, mode="w")
    fill_annotated(root, lambda at, name, x: at.create_array(name, data=x), matrix, GENES)


def save_zarr(path, version):
    pytest.importorskip("zarr").create_array(path, data=X, chunks=(7, 4), zarr_format=version)


def save_lists(path, kind):
    pq.write_table(pa.table({"v": pa.array(X.tolist(), kind)}), path, row_group_size=25)


FORMS = {
    "c.npy": lambda path: np.save(path, X),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "big-endian.npy": lambda path: np.save(path, X.astype(">f4")),
    "stored.npz": lambda path: np.savez(path, X),
    "packed.npz": lambda path: np.savez_compressed(path, X),
    "packed-fortran.npz": lambda path: np.savez_compressed(path, np.asfortranarray(X)),
    "sparse-csr.npz": lambda path: sparse.save_npz(path, sparse.csr_matrix(X)),
    "sparse-stored.npz": lambda path: sparse.save_npz(path, sparse.csr_array(X), False),
    "sparse-csc.npz": lambda path: sparse.save_npz(path, sparse.csc_matrix(X)),
    "sparse-coo.npz": lambda path: sparse.save_npz(path, sparse.coo_array(X)),
    "dense.h5ad": lambda path: save_h5ad(path, X),
    "sparse-csr.h5ad": lambda path: save_h5ad(path, sparse.csr_matrix(X)),
    "sparse-csc.h5ad": lambda path: save_h5ad(path, sparse.csc_matrix(X)),
    "v2.zarr": lambda path: save_zarr(path, 2),
    "v3.zarr": lambda path: save_zarr(path, 3),
    "sparse-annotated.zarr": lambda path: save_annotated_zarr(path, sparse.csr_matrix(X)),
    "list.parquet": lambda path: save_lists(path, pa.list_(pa.float32())),
    "fixed.parquet": lambda path: save_lists(path, pa.list_(pa.float32(), 6)),
}


@pytest.mark.parametrize("name", FORMS)
def test_any_range_of_a_folder_of_each_form(name, tmp_path, read, any_size):
    for part in "12":
        FORMS[name](tmp_path / f"{part}-{name}")
    reading = read(tmp_path, "pca")
    assert sparse.issparse(reading.features) == reading.schema.sparse == ("sparse" in name)
    assert reading.features.dtype == np.float32
    for start, stop in [(0, 120), (50, 71), (3, 4), (60, 60), (119, 120)]:
        block = pickle.loads(pickle.dumps(reading.dataset.block(start, stop)))
        np.testing.assert_array_equal(dense(block.read().features), np.vstack([X, X])[start:stop])


def test_a_glob_of_zarr_folders(tmp_path, read):
    for name in ("a.zarr", "b.zarr", "other"):
        save_zarr(tmp_path / name, 3)
    assert read(tmp_path / "*.zarr", "pca").dataset.rows == 120


@pytest.mark.parametrize(
    ("stored", "expected"),
    [("f2", "float32"), ("u1", "float32"), ("?", "float32"), ("i8", "float64"), ("f8", "float64")],
)
def test_the_type_loses_nothing(stored, expected, tmp_path, read, any_size):
    np.save(tmp_path / "x.npy", matrix := np.abs(X * 9).astype(stored))
    features = read(tmp_path / "x.npy", "pca").features
    assert features.dtype == expected
    np.testing.assert_array_equal(features, matrix)


def test_annotations_give_names_ids_and_labels(tmp_path, read, any_size):
    save_h5ad(path := tmp_path / "x.h5ad", X, ["a", "b", "a", "a-1", "e", "f"])
    reading = read(path, "pca", id="cell", target="Type", exclude=["e"])
    assert reading.names == ["a", "b", "a-2", "a-1", "f"]
    assert reading.batch.ids.to_pylist() == [f"cell{i}" for i in range(60)]
    assert reading.target == [None, "T", "B"] * 20
    np.testing.assert_array_equal(reading.features, X[:, [0, 1, 2, 3, 5]])
    np.testing.assert_array_equal(read(path, "pca", matrix="obsm/X_pca").features, X[:, :2])


def test_genes_match_by_name_and_bare_arrays_by_position(tmp_path, read, read_for):
    save_h5ad(tmp_path / "train.h5ad", sparse.csr_matrix(X))
    save_h5ad(tmp_path / "new.h5ad", X[:, ::-1], GENES[::-1])
    np.save(tmp_path / "bare.npy", X)
    np.save(tmp_path / "narrow.npy", X[:, :5])
    schema = read(tmp_path / "train.h5ad", "pca").schema
    for name in ("new.h5ad", "bare.npy"):
        np.testing.assert_array_equal(read_for(schema, tmp_path / name).features.toarray(), X)
    with pytest.raises(InputError, match="has 5 columns, but the model takes 6"):
        read_for(schema, tmp_path / "narrow.npy")


def test_a_target_beside_or_inside_the_matrix(tmp_path, read, any_size):
    labels = np.arange(60) % 2
    np.savez(tmp_path / "x.npz", X=X, y=labels)
    np.save(tmp_path / "x.npy", np.column_stack([labels, X]))
    beside, inside = (
        read(tmp_path / "x.npz", target="y"),
        read(tmp_path / "x.npy", target="column_0"),
    )
    assert beside.result == inside.result
    assert inside.target == labels.tolist()


def test_a_compressed_archive_is_inflated_once(tmp_path, read, as_if_large, monkeypatch):
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_matrix(X))
    dataset, opened, inflate = read(tmp_path / "x.npz", "pca").dataset, [], numpy_files._inflate
    monkeypatch.setattr(
        numpy_files, "_inflate", lambda *key: opened.append(key[1]) or inflate(*key)
    )
    for block in dataset.blocks(4):
        block.read()
    assert opened.count("data.npy") == opened.count("indptr.npy") == 1


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[{}]], object), "pickled objects"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.zeros((2, 2), complex), "not plain real numbers"),
        (np.zeros((0, 2)), "no rows"),
    ],
)
def test_refused_arrays(array, message, tmp_path, read):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "x.npy", "kmeans")


def test_zarr_never_unpickles(tmp_path, read):
    zarr, numcodecs = pytest.importorskip("zarr"), pytest.importorskip("numcodecs")
    zarr.create_array(tmp_path / "x.zarr", data=X, zarr_format=2, compressors=numcodecs.Pickle())
    with pytest.raises(InputError, match="pickle"):
        read(tmp_path / "x.zarr", "pca")


@pytest.mark.parametrize("name", ["c.npy", "sparse-csr.npz", "dense.h5ad", "list.parquet"])
def test_a_file_cut_short_is_named(name, tmp_path, read):
    FORMS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=f"{name} is damaged or cut short"):
        read(path, "pca")


def test_lists_of_unequal_length_are_refused(tmp_path, read, any_size):
    pq.write_table(pa.table({"v": [[1.0, 2.0]] * 90 + [[1.0], [1.0, 2.0, 3.0]]}), tmp_path / "x.pq")
    with pytest.raises(InputError, match=r"(?=.*x\.pq).*Column 'v' has"):
        read(tmp_path / "x.pq", "pca")
