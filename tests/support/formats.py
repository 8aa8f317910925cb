"""One table and one matrix in every format, each written by the format's own library."""

import gzip
import shutil

import arff
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import scipy.io
import scipy.sparse
import zarr
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32()}
    | {"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def counts(rows=90, width=40, seed=0):
    random = np.random.default_rng(seed)
    x = scipy.sparse.random(rows, width, 0.1, "csr", random_state=random)
    x.data = random.integers(1, 9, x.nnz).astype(float)
    return x


def named(x):
    return pd.DataFrame(x.toarray(), columns=[f"g{i}" for i in range(x.shape[1])])


def libsvm(path, x):
    dump_svmlight_file(x, np.arange(x.shape[0]) % 2, str(path), zero_based=False, comment="a, b")
    return lambda: load_svmlight_file(path)[0]


def market(path, x):
    with path.open("wb") as file:
        scipy.io.mmwrite(file, x, comment="counts")
    return lambda: scipy.io.mmread(path)


def dense_market(path, x):
    return market(path, x.toarray())


def sparse_arff(path, x, *, dense=False):
    attributes = [(f"g{i}", "NUMERIC") for i in range(x.shape[1])]
    data = x.toarray().tolist() if dense else x.tocoo()
    with path.open("w") as file:
        arff.dump({"relation": "counts", "attributes": attributes, "data": data}, file)

    def load():
        with path.open() as file:
            if dense:
                return np.array(arff.load(file)["data"])
            values, rows, columns = arff.load(file, return_type=arff.COO)["data"]
        return scipy.sparse.coo_matrix((values, (rows, columns)), x.shape)

    return load


def dense_arff(path, x):
    return sparse_arff(path, x, dense=True)


def savetxt(path, x):
    names = " ".join(named(x))
    np.savetxt(path, x.toarray(), "%6.1f", header=f"A run, of two\n{names}", footer="The end")
    return lambda: np.loadtxt(path)


def jsonl(path, x):
    named(x).to_json(path, orient="records", lines=True)
    return lambda: pd.read_json(path, lines=True)


def feather(path, x):
    pyarrow.feather.write_feather(named(x), path, chunksize=max(16, x.shape[0] // 50))
    return lambda: pd.read_feather(path)


def arrow_stream(path, x):
    table = pa.table(named(x))
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 1000 if len(table) > 1000 else 7)
    return lambda: pa.ipc.open_stream(path).read_pandas()


def xlsx(path, x):
    named(x).to_excel(path, index=False)
    return lambda: pd.read_excel(path, engine="calamine")


def spark(path, x):
    """As VectorAssembler leaves them: a few rows are dense."""
    vectors = [
        {"type": 1, "values": row.toarray()[0]}
        if at % 30 == 1
        else {"type": 0, "size": x.shape[1], "indices": row.indices, "values": row.data}
        for at, row in enumerate(x)
    ]
    pq.write_table(pa.table({"features": pa.array(vectors, VECTOR)}), path)
    return lambda: pq.read_table(path) and x


def zipped_zarr(path, x):
    with zarr.storage.ZipStore(path, mode="w") as store:
        zarr.create_array(store, data=x.toarray(), chunks=(max(20, x.shape[0] // 50), x.shape[1]))
    return lambda: zarr.open(zarr.storage.ZipStore(path), mode="r")[:]


def _write_csr(group, x, **options):
    for name in ("data", "indices", "indptr"):
        group.create_dataset(name, data=getattr(x, name), **options)


def _load_csr(path, name, shape):
    with h5py.File(path) as file:
        parts = tuple(file[name][each][:] for each in ("data", "indices", "indptr"))
    return scipy.sparse.csr_matrix(parts, shape)


def old_h5ad(path, x):
    cells = [(f"c{i}", i % 2) for i in range(x.shape[0])]
    with h5py.File(path, "w") as file:
        _write_csr(group := file.create_group("X"), x)
        group.attrs.update(h5sparse_format="csr", h5sparse_shape=x.shape)
        file["obs"] = np.array(cells, [("index", "S8"), ("kind", "i1")])
        file["var"] = np.array([(name,) for name in named(x[:1])], [("index", "S8")])
        file["uns/kind_categories"] = np.array([b"B", b"T"])
    return lambda: _load_csr(path, "X", x.shape)


def zstd_h5ad(path, x):
    """With strings of a fixed length in its attributes, as R writes them."""
    with h5py.File(path, "w") as file:
        _write_csr(group := file.create_group("X"), x, **hdf5plugin.Zstd())
        group.attrs.update({"encoding-type": np.bytes_("csr_matrix"), "shape": x.shape})
        file["var/gene"] = np.array(list(named(x[:1])), "S")
        file["var"].attrs["_index"] = np.bytes_("gene")
    return lambda: _load_csr(path, "X", x.shape)


def cell_ranger_h5(path, x):
    with h5py.File(path, "w") as file:
        _write_csr(group := file.create_group("matrix"), x)
        group["shape"] = x.shape[::-1]
        group["barcodes"] = np.array([f"c{i}" for i in range(x.shape[0])], "S")
        group["features/name"] = np.array(list(named(x[:1])), "S")
    return lambda: _load_csr(path, "matrix", x.shape)


def cell_ranger_folder(path, x, kinds=None):
    path.mkdir()
    with gzip.open(path / "matrix.mtx.gz", "wb", 1) as file:
        scipy.io.mmwrite(file, x.T.astype(int))
    kinds = kinds or ["Gene Expression"] * x.shape[1]
    features = "".join(f"E{i}\tg{i}\t{kind}\n" for i, kind in enumerate(kinds))
    barcodes = "".join(f"c{i}\n" for i in range(x.shape[0]))
    for name, text in (("features", features), ("barcodes", barcodes)):
        (path / f"{name}.tsv.gz").write_bytes(gzip.compress(text.encode()))
    return lambda: scipy.io.mmread(path / "matrix.mtx.gz").T


def delta(path, x):
    from deltalake import DeltaTable, write_deltalake

    write_deltalake(path, named(x) + 100)
    write_deltalake(path, named(x), mode="overwrite")
    return lambda: pa.table(DeltaTable(path).scan()).to_pandas()


def iceberg_table(path, schema):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("tests", uri="sqlite:///:memory:")
    catalog.create_namespace("tests")
    return catalog.create_table("tests.rows", schema, location=path.as_uri())


def iceberg(path, x):
    table = iceberg_table(path, pa.table(named(x)).schema)
    table.append(pa.table(named(x) + 100))
    table.overwrite(pa.table(named(x)))
    return lambda: table.scan().to_pandas()


WRITERS = {
    "a9a": libsvm,
    "data.mtx": market,
    "dense.mtx": dense_market,
    "sparse.arff": sparse_arff,
    "dense.arff": dense_arff,
    "data.txt": savetxt,
    "data.jsonl": jsonl,
    "data.feather": feather,
    "data.arrows": arrow_stream,
    "data.xlsx": xlsx,
    "spark.parquet": spark,
    "data.zarr.zip": zipped_zarr,
    "old.h5ad": old_h5ad,
    "zstd.h5ad": zstd_h5ad,
    "10x.h5": cell_ranger_h5,
    "10x": cell_ranger_folder,
    "delta": delta,
    "iceberg": iceberg,
}
"""Each returns a function that loads the rows through the format's own library."""
TEXT = ("a9a", "data.mtx", "dense.mtx", "sparse.arff", "dense.arff", "data.txt", "data.jsonl")
SPARSE = (
    *("a9a", "data.mtx", "sparse.arff", "spark.parquet"),
    *("old.h5ad", "zstd.h5ad", "10x.h5", "10x"),
)


def gzipped(path):
    with (
        path.open("rb") as plain,
        gzip.open(packed := path.with_name(f"{path.name}.gz"), "wb") as to,
    ):
        shutil.copyfileobj(plain, to)
    return packed
