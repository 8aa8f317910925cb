"""Columns that hold rows out, weigh them or pass through; prepared rows; and bad rows."""

import numpy as np
import pandas as pd
import pytest

from relight.core.errors import InputError
from relight.data.readers.scanning import in_this_process
from relight.data.sources import open_as_tables, open_for_model
from relight.data.spec import FilesData

pytestmark = pytest.mark.usefixtures("any_size")


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(30, size=300), "D"),
            "customer": [f"{n:04}" for n in rng.integers(40, size=300)],
            "flag": rng.choice(["yes", "no", "no"], 300),
            "w": rng.integers(4, size=300) / 2,
            "x": rng.normal(size=300).round(3),
            "y": rng.normal(size=300).round(3),
        }
    )


@pytest.fixture(params=["csv", "german", "parquet"])
def path(request, frame, write):
    if request.param == "parquet":
        return write(frame.to_parquet(row_group_size=70), "data.parquet")
    style = (
        {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"} if request.param == "german" else {}
    )
    return write(frame.to_csv(index=False, **style))


def test_the_latest_rows_are_held_out_and_equal_times_stay_together(read, path, frame):
    split = read(path, target="y", time="day", test_fraction=0.2).batch.split
    for fraction in (0.2, 0.28):  # The second also has the rows for early stopping.
        assert frame.day[split < fraction].min() > frame.day[split >= fraction].max()
    assert 0.2 <= (split < 0.2).mean() < 0.25 < (split < 0.28).mean()


def test_groups_stay_whole_and_are_no_features(read, path, frame):
    reading = read(path, target="y", group="Customer", weight="w", test_fraction=0.2)
    assert frame.assign(split=reading.batch.split).groupby("customer").split.nunique().max() == 1
    assert reading.batch.weight.tolist() == frame.w.tolist()
    assert not {"customer", "w"} & set(reading.names)


def test_a_column_marks_the_held_out_rows(read, path, frame):
    reading = read(path, target="y", held_out="flag", test_fraction=0.2)
    assert ((reading.batch.split < 0.2) == (frame.flag == "yes")).all()
    assert "flag" not in reading.names


@pytest.mark.parametrize(
    ("key", "column", "cell", "message"),
    [
        ("weight", "w", -1, "'w' has '-1.0' in row 200"),
        ("held_out", "flag", "maybe", "true or false"),
        ("time", "day", None, "could leak the future"),
    ],
)
def test_a_cell_that_cannot_do_its_job_is_named(read, write, frame, key, column, cell, message):
    frame.loc[200, column] = cell
    with pytest.raises(InputError, match=message):
        read(write(frame.to_csv(index=False)), target="y", test_fraction=0.2, **{key: column})


def whole(source):
    dataset = source.scan(in_this_process)
    return dataset.block(0, dataset.rows).read()


def test_columns_pass_through_as_they_are(read, path, frame):
    schema = read(path, target="y", features=["x"]).schema
    kept = whole(open_for_model(FilesData(path=str(path)), schema, ["customer", "w", "x"])).carried
    everything = whole(open_as_tables(FilesData(path=str(path)))).carried
    assert everything.column_names == list(frame)
    for table in (kept, everything):
        assert all(
            table[name].to_pylist() == frame[name].tolist() for name in ("customer", "w", "x")
        )


def test_prepared_rows_are_what_the_model_reads(read, read_for, path, frame, write):
    write("FACTOR = 3", "constants.py")
    code = write(
        "from constants import FACTOR\ndef add(f): return f.assign(z=FACTOR * f.x)", "p.py"
    )
    reading = read(path, target="y", features=["z"], prepare=f"{code}:add")
    code.write_text("def add(f): return f.assign(z=f.x)")

    np.testing.assert_allclose(reading.column("z"), 3 * frame.x, rtol=1e-6)
    assert read_for(reading.schema, path).column("z") == reading.column("z")
    changed = read(path, target="y", features=["z"], prepare=f"{code}:add")
    assert changed.source.fingerprint != reading.source.fingerprint


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("f[f.x > 0]", "rows that it gets"),
        ("f.z", "AttributeError in line 1 of p.py"),
        ("1", "DataFrame"),
    ],
)
def test_a_wrong_prepare_is_named(read, write, frame, body, message):
    code = write(f"def add(f): return {body}", "p.py")
    with pytest.raises(InputError, match=message):
        read(write(frame.to_csv(index=False)), target="y", prepare=f"{code}:add")


def test_rows_that_cannot_be_parsed_are_set_aside(read, read_for, write, frame):
    lines = frame[["day", "x", "y"]].to_csv(index=False).splitlines()
    schema = read(write("\n".join(lines)), "kmeans", features=["day", "x", "y"]).schema
    bad = {50: "2026-01-02,oops,1", 120: "soon,1,1", 200: "2026-01-02,1,1,1", 250: "2026-01-02,1,"}
    for row, line in bad.items():
        lines[row + 1] = line
    path = write("\n".join(lines), "new.csv")

    with pytest.raises(InputError, match=r"new\.csv, line \d+"):
        read_for(schema, path)
    training = read(path, "kmeans", features=["day", "x", "y"], bad_rows="set-aside")
    for batch in (training.batch, read_for(schema, path, bad_rows="set-aside").batch):
        assert np.flatnonzero(~batch.usable).tolist() == list(bad)
        assert batch.reasons.drop_null().to_pylist() == [
            "Column 'x' has 'oops', which is no number.",
            "Column 'day' has 'soon', which is no date.",
            "The line has 4 cells where the table has 3.",
            "Column 'y' is missing or infinite.",
        ]


def test_a_broken_json_line_and_a_short_list_are_set_aside(read, write):
    lines = [f'{{"v": [{n}, 1.5]}}' for n in range(60)]
    lines[7], lines[30] = '{"v": [1, ', '{"v": [1.5]}'
    batch = read(write("\n".join(lines), "data.jsonl"), "kmeans", bad_rows="set-aside").batch
    assert np.flatnonzero(~batch.usable).tolist() == [7, 30]
    assert "no JSON" in batch.reasons[7].as_py() and "no list of 2" in batch.reasons[30].as_py()
