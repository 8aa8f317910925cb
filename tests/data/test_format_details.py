"""What is particular to each of the formats of benchmarks, biology, Spark and exports."""

import datetime as dt
import gzip
import json
import shutil

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from relight.core.arrays import dense
from relight.core.errors import InputError
from support import formats

X = formats.counts()


def test_libsvm_files_of_different_widths_line_up(read, read_for, write, tmp_path, any_size):
    write("+1 qid:1 1:2 3:4\n-1 qid:1 2:5 # 9:9\n", "train/a"), write("-1 qid:2 4:1\n", "train/b")
    trained = read(tmp_path / "train", target="label", id="qid")
    assert (trained.names, trained.target) == (["1", "2", "3", "4"], [1, -1, -1])
    assert dense(trained.features).tolist() == [[2, 0, 4, 0], [0, 5, 0, 0], [0, 0, 0, 1]]
    for line, row in (("1 2:7\n", [0, 7, 0, 0]), ("1 0:3 1:6 9:1\n", [6, 0, 0, 0])):
        assert dense(read_for(trained.schema, write(line, "new")).features).tolist() == [row]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.svm", "1 1:2\n0 1:1 99999999999:1\n", "the limit is 2,000,000"),
        ("a.svm", "1,2 1:2\n", "several labels"),
        ("a.svm", "1 1:2\n0 3:1 2:1\n", "lines 1 to 2.*sorted"),
        ("a.svm", "1 1:2\n0 2:1", "skip_footer = 0"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0", "has a password"),
        ("a.json", '[{"x": 1}]', "one JSON document"),
        ("a.json", '{\n "x": 1\n}', "one JSON document"),
        ("a.jsonl", '{"x": 1}\n{"x": "a"}\n', "two types.*/x"),
        ("a.arff", "@relation r\n@attribute x {a}\n@data\nb\n", "lines 4 to 4.*value b"),
        ("a.arff", "@relation r\n@attribute x relational\n@data\n", "relational"),
        ("a.mtx", "%%MatrixMarket matrix array real general\n99999 99999\n", "limit is 1,024 MiB"),
        ("a.mtx", "%%MatrixMarket matrix coordinate complex general\n1 1 0\n", "complex"),
    ],
)
def test_what_cannot_be_read_is_named(read, write, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(write(content, name), "kmeans")


def test_a_symmetric_pattern_has_both_halves(read, write, any_size):
    header = "%%MatrixMarket matrix coordinate pattern symmetric\n% A graph\n\n3 3 2\n"
    found = read(write(header + "2 1\n3 3\n", "graph.mtx"), "kmeans")
    assert dense(found.features).tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]


def test_arff_keeps_its_types(read, write, any_size):
    header = (
        "% Weather\n@RELATION\tdays\n@ATTRIBUTE\t'the day' DATE \"yyyy-MM-dd\"\n"
        "@attribute n integer\n@attribute sky {sun,'light rain'}\n@attribute y {no,yes}\n@data\n"
    )
    rows = "1970-01-03,1.5,'light rain',no\n% A gap\n1970-01-05,?,?,yes\n" * 20
    found = read(write(header + rows, "days.arff"), target="y")
    assert found.column("the day_days")[:2] == [2, 4] and found.column("n")[:2] == [1.5, None]
    assert (found.column("sky")[:2], found.target[:2]) == (["light rain", None], ["no", "yes"])


def test_a_label_that_sparse_arff_omits_is_its_first(read, write):
    header = "@relation r\n@attribute y {no,yes}\n@attribute a {0,1}\n@attribute b real\n@data\n"
    found = read(write(header + "{1 1}\n{0 yes,2 ?}\n{}\n", "words.arff"), target="y")
    assert found.target == ["no", "yes", "no"]
    np.testing.assert_array_equal(dense(found.features), [[1, 0], [0, np.nan], [0, 0]])


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("header", ["", "Two words more", "a{0}b", "seed = 4, n = 3\na{0}b"])
def test_savetxt_with_any_comments(read, tmp_path, delimiter, header, any_size):
    x, path = np.random.default_rng(0).normal(size=(30, 2)), tmp_path / "x.txt"
    np.savetxt(path, x, delimiter=delimiter, header=header.format(delimiter), footer="1, 2")
    found = read(path, "pca")
    assert found.features.tolist() == x.tolist()
    assert found.names == (["a", "b"] if "{" in header else ["column_0", "column_1"])


def test_json_keys_may_be_nested_late_and_zoned(read, write, any_size):
    rows = [{"y": n / 2, "at": "1970-01-02T00:00:00+06:00", "who": {"age": n}} for n in range(30)]
    rows[-1] |= {"late": 2.5, "who": {"age": 0.5}}
    found = read(write("\n\n".join(map(json.dumps, rows)), "a.jsonl"), target="y")
    assert found.column("who.age") == [*range(29), 0.5]
    assert found.column("late") == [None] * 29 + [2.5]
    assert found.column("at_days")[0] == 0.75


def test_pythons_nan_in_json_is_missing(read, write):
    rows = [{"key": 'a "NaN"', "x": x} for x in (1.5, float("nan"), -float("inf"))]
    found = read(
        write("\n".join(map(json.dumps, rows)), "a.jsonl"), "kmeans", id="key", missing="drop"
    )
    assert found.column("x") == [1.5, None, None]
    assert found.batch.ids.to_pylist() == ['a "NaN"'] * 3


def test_a_sheet_is_read_as_people_lay_it_out(read, tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    rows = [(7 + n, dt.date(1970, 1, 2 + n), 'a, "b"', n / 4) for n in range(9)]
    for row in (["Sales"], [], ["key", "day", "note", "y"], *rows):
        book.active.append(row)
    book.create_sheet("Empty")
    book.save(path)
    found = read(path, target="y", id="key")
    assert found.batch.ids.to_pylist() == list(range(7, 16)) and found.target[1] == 0.25
    assert (found.column("day_days")[:2], found.column("note")[0]) == ([1, 2], 'a, "b"')
    book.create_sheet("Notes").append(["Checked"])
    book.save(path)
    with pytest.raises(InputError, match=r"'Sheet', 'Notes'\. data\.sheet"):
        read(path, target="y")
    assert read(path, target="y", id="key", sheet="sheet").result == found.result
    book["Notes"]["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(InputError, match="the limit is 10,000,000"):
        read(path, target="y")


def test_spark_vectors_stand_beside_other_columns(read, read_for, tmp_path, any_size):
    def saved(name, filled):
        vector = {"type": 0, "size": 50, "indices": range(filled), "values": [2.0] * filled}
        vectors = pa.array([vector, None], formats.VECTOR)
        pq.write_table(pa.table({"v": vectors, "x": [0.5, 3], "y": [0.5, 1]}), tmp_path / name)
        return tmp_path / name

    expected = [[2] * 40 + [0] * 10 + [0.5], [np.nan] * 50 + [3]]
    full = read(saved("full.parquet", 40), target="y")
    np.testing.assert_array_equal(full.features, expected)
    formats.spark(tmp_path / "thin.parquet", formats.counts(2, 50)[:1])
    thin = pq.read_table(tmp_path / "thin.parquet")["features"]
    pq.write_table(pa.table({"v": thin, "x": [0.5], "y": [0.5]}), tmp_path / "thin.parquet")
    sparse = read(tmp_path / "thin.parquet", "kmeans", exclude=["y"], missing="drop")
    assert sparse.schema.sparse
    np.testing.assert_array_equal(
        read_for(full.schema, tmp_path / "thin.parquet").features, dense(sparse.features)
    )
    np.testing.assert_array_equal(
        dense(read_for(sparse.schema, tmp_path / "full.parquet").features), expected
    )


def test_vectors_of_two_sizes_can_be_left_out(read, tmp_path):
    vectors = pa.array([{"type": 1, "values": [1.0] * n} for n in (1, 2)], formats.VECTOR)
    pq.write_table(pa.table({"v": vectors, "x": [0.5, 3]}), path := tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"vectors of 1 and 2 numbers.*data\.exclude"):
        read(path, "kmeans")
    assert read(path, "kmeans", exclude=["v"]).column("x") == [0.5, 3]


def test_an_empty_line_above_numbers_is_no_header(read, write):
    assert read(write("\n1.5\n2.5\n"), "kmeans").column("column_0") == [1.5, 2.5]


def test_old_h5ad_has_its_names_and_categories(read, tmp_path):
    formats.old_h5ad(path := tmp_path / "old.h5ad", X)
    found = read(path, target="kind", id="index")
    assert (found.names[1], found.target[:2], found.batch.ids[1].as_py()) == (
        "g1",
        ["B", "T"],
        "c1",
    )


def test_a_zarr_folder_may_be_zipped_whole(read, tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=X.toarray())
    path = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "x.zarr")
    assert read(path, "pca").features.tolist() == X.toarray().tolist()


def test_cell_rangers_three_files_belong_together(read, tmp_path):
    kinds = ["Gene Expression"] * 39 + ["Antibody Capture"]
    formats.cell_ranger_folder(folder := tmp_path / "filtered_feature_bc_matrix", X, kinds)
    found = read(folder / "matrix.mtx.gz", "pca", id="barcode")
    assert found.features.shape == (90, 39) and "'g39'" in found.notices
    assert found.batch.ids[89].as_py() == "c89"
    assert read(folder, "pca", features=["g0", "g39"]).names == ["g0", "g39"]
    shutil.copytree(folder, tmp_path / "raw_feature_bc_matrix")
    with pytest.raises(InputError, match="count twice"):
        read(tmp_path, "pca")
    barcodes = folder / "barcodes.tsv.gz"
    barcodes.write_bytes(gzip.compress(b"other\n" * 90))
    assert read(folder, "pca").source.contents != found.source.contents
    barcodes.write_bytes(gzip.compress(b"c0\n"))
    with pytest.raises(InputError, match="but 1 barcodes"):
        read(folder, "pca")
    barcodes.unlink()
    with pytest.raises(InputError, match=r"no barcodes\.tsv"):
        read(folder, "pca")
