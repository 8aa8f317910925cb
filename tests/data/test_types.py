import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from relight.core.errors import InputError
from support.samples import animals

pytestmark = pytest.mark.usefixtures("any_size")


@pytest.fixture
def table(write):
    """A CSV file of these columns, with a feature x and a target y unless they are given."""

    def table(name="data.csv", **columns):
        rows = len(next(iter(columns.values())))
        columns = {"x": range(rows), "y": ["ab"[i % 2] for i in range(rows)]} | columns
        lines = [columns, *zip(*columns.values(), strict=True)]
        return write("".join(",".join(map(str, line)) + "\n" for line in lines), name)

    return table


def test_integers_that_turn_to_floats_late(read, table):
    assert read(table(v=[1] * 200 + [2.5]), target="y").column("v") == [1] * 200 + [2.5]


def test_numbers_that_turn_to_text_late(read, table):
    codes = ["1", "2"] * 40 + list("abcde") * 30
    assert read(table(v=codes), target="y").column("v") == codes


def test_a_column_that_is_empty_in_one_file(read, table, tmp_path):
    table("1.csv", v=["", ""], w=["", ""])
    table("2.csv", v=[1.5, 2], w=["p", "q"])
    reading = read(tmp_path, target="y")
    assert (reading.column("v"), reading.column("w")) == (
        [None, None, 1.5, 2],
        [None, None, "p", "q"],
    )


@pytest.mark.parametrize("stray", ["oops", "1.2.3", "2024-01-01"])
def test_a_stray_value_is_reported(stray, read, table):
    path = table(v=[1, 2] * 75 + [stray] + [3] * 50)
    with pytest.raises(InputError, match=rf"'v' holds numbers.*'{stray}' \(.*data.csv, line 152\)"):
        read(path, target="y")
    assert read(path, target="y", missing_values=[stray]).column("v")[149:152] == [2, None, 3]
    assert read(path, target="y", categorical=["v"]).column("v")[149:152] == ["2", stray, "3"]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([*range(150), "007"], [*map(str, range(150)), "007"]),
        ([2**63 - 1, -(2**53) - 1], None),
        ([2**64 - 1, 1], None),
        (["NA", "1e3", "12"], None),
    ],
)
def test_ids_lose_nothing(ids, expected, read, table):
    reading = read(table(key=ids), target="y", id="key")
    assert reading.batch.ids.to_pylist() == (expected or ids)
    assert reading.names == ["x"]


@pytest.mark.parametrize(
    ("values", "task", "classes"),
    [
        (["b", "a", "NA", ""] * 5, None, ["a", "b"]),
        (["+", "-"] * 5, None, ["-", "+"]),
        (["True", "False"] * 5, None, [False, True]),
        ([10, "2.0", "", -1] * 5, None, [-1, 2, 10]),
        (["01", "02", "03"] * 5, None, ["01", "02", "03"]),
        ([0.5, 1.5] * 5, None, None),
        (range(100), None, None),
        (range(808), "classification", list(range(808))),
        ([0, 1] * 5, "regression", None),
    ],
)
def test_targets(values, task, classes, read, table):
    reading = read(table(y=values), {"kind": "xgboost", "task": task}, target="y")
    assert repr(reading.schema.target.classes) == repr(classes)
    assert np.isnan(reading.batch.target).tolist() == [value in ("", "NA") for value in values]
    assert ("Inferred" in reading.notices) == (task is None)


def test_na_can_be_a_label(read, table):
    path = table(y=["NA", "east", "west"] * 4)
    assert "'NA'; see data.default_missing" in read(path, target="y").notices
    assert read(path, target="y", default_missing=False).target == ["NA", "east", "west"] * 4


def test_what_is_left_out_is_said(read, table):
    path = table(note=[f"note {i}" for i in range(30)], day=["01/02/2024"] * 30, nothing=[""] * 30)
    reading = read(path, target="y", exclude=["day"])
    assert reading.names == ["x"]
    for said in ("'note': free text", "'nothing': no values"):
        assert said in reading.notices
    assert read(path, target="y", date_order="dmy").column("day_month") == [2] * 30
    assert read(path, target="y", date_order="mdy").column("day_month") == [1] * 30


def test_the_last_row_can_settle_the_order_of_dates(read, table):
    reading = read(table(day=["01/02/2024"] * 99 + ["01/13/2024"]), target="y")
    assert reading.column("day_month") == [1] * 100


def test_matrix_models_take_numbers_only(read, table):
    path = table(x=[1e9 + 0.25, 0.1], day=["1970-01-03", "1970-01-05"])
    reading = read(path, "kmeans")
    assert reading.features.tolist() == [[1e9 + 0.25], [0.1]]
    assert "'y': text" in reading.notices
    assert read(path, "kmeans", features=["day"]).features.tolist() == [[2], [4]]
    with pytest.raises(InputError, match="'y' cannot be a feature"):
        read(path, "kmeans", features=["x", "y"])


def test_missing_and_infinite_values(read, table):
    path = table(v=[2, 4] * 60 + ["", 3, "-inf", "NA"])
    with pytest.raises(InputError, match=r"3 in 'v'.*line 122.*data\.missing"):
        read(path, "kmeans")
    assert np.flatnonzero(~read(path, "kmeans", missing="drop").batch.usable).tolist() == [
        120,
        122,
        123,
    ]
    assert read(path, "kmeans", missing="fill").column("v")[119:] == [4, 3, 3, 3, 3]
    assert read(path, "kmeans", missing="fill", fill_value=0).column("v")[120:] == [0, 3, 0, 0]
    assert read(path, target="y").column("v")[120:] == [None, 3, None, None]


@pytest.mark.parametrize("form", ["npy", "npz", "parquet"])
def test_missing_values_in_arrays(form, read, tmp_path):
    from scipy import sparse

    matrix, path = np.array([[1, 2], [0, np.nan], [3, 4], [5, np.inf]]), tmp_path / f"x.{form}"
    if form == "parquet":
        pq.write_table(pa.table({"column": matrix.tolist()}), path)
    else:
        np.save(path, matrix) if form == "npy" else sparse.save_npz(path, sparse.csr_array(matrix))
    with pytest.raises(InputError, match="2 in 'column_1'"):
        read(path, "kmeans")
    assert read(path, "kmeans", missing="drop").batch.usable.tolist() == [True, False, True, False]
    assert read(path, "kmeans", missing="fill").features[:, 1].sum() == 12


def test_parquet_types(read, tmp_path):
    noon = datetime.datetime(1970, 1, 2, 12, tzinfo=datetime.UTC)
    columns = {
        "money": [decimal.Decimal("1.25"), None],
        "flag": [True, False],
        "half": np.array([1, 2], np.float16),
        "wait": [datetime.timedelta(minutes=1), None],
        "at": [noon, None],
        "size": pa.array([7, 5]).dictionary_encode(),
        "zip": pa.array(["01", "02"]).dictionary_encode(),
        "blob": [b"\xff", b"\xfe"],
        "nested": [{"a": 1}, None],
        "nothing": [None, None],
        "key": pa.array([2**64 - 1, 3], pa.uint64()),
        "y": [0.5, 1],
    }
    pq.write_table(pa.table(columns), tmp_path / "x.parquet")
    reading = read(tmp_path / "x.parquet", target="y", id="key")
    assert reading.features[0].tolist() == [1.25, 1, 1, 60, 1.5, 1, 4, 12, 7, 0]
    assert reading.batch.ids.equals(columns["key"])
    assert "'blob', 'nested'" in reading.notices


def test_parquet_reads_as_its_csv_does(read, tmp_path):
    frame = pd.read_csv(animals(tmp_path)).set_axis(np.arange(344) ** 2)
    frame.to_parquet(tmp_path / "x.parquet", row_group_size=100)
    parquet, text = (
        read(path, target="species") for path in (tmp_path / "x.parquet", animals(tmp_path))
    )
    assert (parquet.result, parquet.schema) == (text.result, text.schema)
    assert parquet.batch.split.tolist() == text.batch.split.tolist()
    assert "row numbers" in parquet.notices


def test_binary_ids(read, tmp_path):
    keys = pa.array([b"\xff" * 16, b"\xfe" * 16], pa.binary(16))
    pq.write_table(pa.table({"key": keys, "x": [1, 2]}), tmp_path / "x.parquet")
    batch = read(tmp_path / "x.parquet", "kmeans", id="key").batch
    assert batch.ids.equals(keys)
    assert batch.split[0] != batch.split[1]


def test_a_target_of_fractions_stays_regression_in_every_piece(read, table):
    values = [0.5] + [1, 2] * 200 + [""]
    reading = read(table(y=values), target="y")
    assert reading.target == [*values[:-1], None]
    assert "missing in 1 of the rows" in reading.notices


@pytest.mark.parametrize("any_size", ["small"], indirect=True)
def test_too_many_classes_are_refused(read, table):
    with pytest.raises(InputError, match="more than 10,000 classes"):
        read(table(y=range(10_001)), {"kind": "xgboost", "task": "classification"}, target="y")
