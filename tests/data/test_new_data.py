"""Reading data with a stored model's schema, and holding the same rows out each time."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from relight.core.errors import InputError
from relight.data.base import Schema
from relight.data.in_memory import batch_from

TRAINING = "key,size,colour,day,y\n1,1.5,red,13/01/2024,a\n2,2.5,blue,14/01/2024,b\n"


@pytest.fixture
def schema(read, write):
    schema = read(write(TRAINING, "train.csv"), target="y", id="key").schema
    return Schema.model_validate_json(schema.model_dump_json())


def test_columns_match_by_name(schema, read_for, write, any_size):
    reading = read_for(schema, write("Day,more,COLOUR,size\n01/02/2024,x,red,3\n,x,green,\n"))
    assert reading.column("colour") == ["red", None]
    assert reading.column("size") == [3, None]
    assert reading.column("day_month") == [2, None]
    assert reading.batch.target is reading.batch.ids is None
    assert "'green'" in reading.notices


def test_target_and_id_are_read_if_present(schema, read_for, write):
    path = write("key,size,colour,day,y,other\n7,1,red,,b,p\n8,1,red,,new,q\n")
    assert read_for(schema, path).result[1:] == (["b", None], [7, 8])
    assert read_for(schema, path, id="other").result[2] == ["p", "q"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size,color,day\n1,red,\n", "no column 'colour'.*Did you mean 'color'"),
        ("size,colour,day\nbig,red,\n", r"'size' holds numbers.*'big'.*line 2"),
        ("size,colour,day\n1,red,45000\n", r"'day' holds dates.*'45000'.*line 2"),
    ],
)
def test_what_does_not_fit_is_named(text, message, schema, read_for, write):
    with pytest.raises(InputError, match=message):
        read_for(schema, write(text))


def test_fill_values_come_from_training(read, read_for, write):
    schema = read(write("x,y\n1,0\n3,0\n", "train.csv"), "kmeans", missing="fill").schema
    assert read_for(schema, write("x,y\n,1\n9,1\n")).column("x") == [2, 9]
    assert read_for(schema, write("x,y\n,1\n9,1\n"), missing="drop").batch.usable.tolist() == [
        False,
        True,
    ]


def test_unnamed_columns_match_by_position(read, read_for, write):
    schema = read(write("0,1.5,2\n1,3.5,4\n", "train.csv"), target="column_0").schema
    for text in ("0,5,6\n1,7,8\n", "5,6\n7,8\n", "p,q\n5,6\n7,8\n"):
        assert read_for(schema, write(text)).features.tolist() == [[5, 6], [7, 8]]


@pytest.mark.parametrize("convert", [lambda frame: frame, pa.Table.from_pandas])
def test_tables_in_memory_read_as_files_do(convert, schema, read_for, write):
    path = write(TRAINING)
    frame = pd.read_csv(path, parse_dates=["day"], dayfirst=True, dtype={"colour": "category"})
    batch = batch_from(convert(frame.iloc[:, ::-1]), schema)
    np.testing.assert_array_equal(batch.features, read_for(schema, path).features)
    assert batch_from(convert(frame[:0]), schema).features.shape == (0, 5)
    with pytest.raises(InputError, match="no column 'size'"):
        batch_from(convert(frame.drop(columns="size")), schema)


@pytest.mark.parametrize("convert", [list, np.array, sparse.coo_array, pd.DataFrame])
def test_arrays_in_memory_match_by_position(convert, read, write):
    schema = read(write("x,y\n1,2\n"), "kmeans").schema
    assert batch_from(convert([[1, 0], [3, 4]]), schema).features.tolist() == [[1, 0], [3, 4]]
    with pytest.raises(InputError, match="has 3 columns, but the model takes 2"):
        batch_from(convert([[1, 2, 3]]), schema)
    with pytest.raises(InputError, match="1 in 'y'"):
        batch_from(convert([[1, np.nan]]), schema)


@pytest.mark.parametrize(
    ("options", "split_by"), [({"id": "key"}, "id"), ({"exclude": ["key"]}, "content")]
)
def test_rows_stay_held_out_as_the_data_changes(options, split_by, read, tmp_path):
    keys = np.arange(3000)
    frame = pd.DataFrame(
        {"key": keys, "x": keys % 97 / 10, "c": [f"c{k // 97}" for k in keys], "y": keys % 2}
    )
    frame[1000:].to_csv(tmp_path / "monday.csv", index=False)
    frame.assign(y=keys % 3).iloc[::-1, ::-1].to_parquet(tmp_path / "tuesday.parquet")
    monday, tuesday = (read(path, target="y", **options) for path in sorted(tmp_path.iterdir()))
    assert monday.schema.split_by == tuesday.schema.split_by == split_by
    assert monday.batch.split.tolist() == tuesday.batch.split[::-1][1000:].tolist()
    assert np.histogram(tuesday.batch.split, 5, (0, 1))[0] == pytest.approx([600] * 5, abs=80)


def test_repeated_rows_are_split_by_position(read, write):
    reading = read(write("x,y\n" + "1,a\n2,b\n" * 500), target="y")
    assert reading.schema.split_by == "position"
    assert (reading.batch.split < 0.2).mean() == pytest.approx(0.2, abs=0.04)


def test_sparse_and_dense_rows_hash_alike(read, tmp_path):
    matrix = sparse.random_array((50, 9), density=0.6, rng=0, format="csr")
    sparse.save_npz(tmp_path / "x.npz", matrix)
    np.save(tmp_path / "x.npy", matrix.toarray())
    first, second = (read(path, "pca").batch.split for path in tmp_path.iterdir())
    assert first.tolist() == second.tolist()
