"""Files as spreadsheets, pandas, R, Spark and ledgers write them, and clean ones that look odd."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from relight.core.errors import InputError


def lines(head, row, count=12):
    return head + "".join(row(i) + "\n" for i in range(count))


def with_column(name, cells, separator=","):
    cells = cells * (24 // len(cells))
    return lines(f"{name}{separator}y\n", lambda i: cells[i] + separator + "ab"[i % 2], len(cells))


@pytest.mark.parametrize(
    ("head", "row", "names"),
    [
        ("2019,2020\n", lambda i: f"{i},{i * i}", ["2019", "2020"]),
        ("land,2019,2020\n", lambda i: f"c{i},{i},{i * i}", ["2019", "2020"]),
        ("2024-01-01,2024-01-02\n", lambda i: f"{i},7", ["2024-01-01", "2024-01-02"]),
        ("400.5,401,401.5\n", lambda i: f"0.{i},0.7,0.{i * i}", ["400.5", "401", "401.5"]),
        (",0,1\n", lambda i: f"{i},{i},7", ["0", "1"]),
        ("0,1\n", lambda i: f"{i + 5},7", ["0", "1"]),
        ("0\n", lambda i: f"{i}.5", ["0"]),
        ("", lambda i: f"{2 * i},{2 * i + 1}", ["column_0", "column_1"]),
        ("", lambda i: f"{2000 + i},{2020 - i}", ["column_0", "column_1"]),
    ],
)
def test_numbers_as_names(head, row, names, read, write):
    reading = read(write(lines(head, row)), "kmeans")
    assert (reading.names, reading.dataset.rows) == (names, 12)
    assert "data.header" in reading.notices


def test_new_data_may_have_the_models_numbers_as_names(read, read_for, write):
    schema = read(write(lines("10,25,y\n", lambda i: f"{i},7,{i % 2}")), target="y").schema
    assert read_for(schema, write("25,10\n1,2\n", "new.csv")).features.tolist() == [[2, 1]]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (lines('"x" "z"\n', lambda i: f'"{i + 1}" {i} 7'), ["x", "z"]),
        (lines("x\tz\n", lambda i: f"gene{i}\t{i}\t7"), ["x", "z"]),
        (lines("index,x,z\n", lambda i: f"{i},{i},7"), ["x", "z"]),
        (lines("x,index\n", lambda i: f"{i},7"), ["x", "index"]),
        (lines("# of rooms,z\n", lambda i: f"{i},7"), ["# of rooms", "z"]),
    ],
)
def test_row_names_are_told_from_columns(text, names, read, write):
    reading = read(write(text), "kmeans")
    assert (reading.names, reading.features.tolist()) == (names, [[i, 7] for i in range(12)])


def test_a_first_row_of_dashes_is_not_units(read, write):
    path = write(lines("x,z\n-,-\n", lambda i: f"{i},7"))
    assert read(path, "kmeans", missing="drop").batch.usable.tolist() == [False] + [True] * 12


def test_quotes_after_backslashes(read, write, any_size):
    path = write(with_column("v", [r'"5\" nail"', r'"a \"b\", c"', '"d,\ne"']))
    assert read(path, target="y").column("v") == ['5" nail', 'a "b", c', "d,\ne"] * 8
    path = write(with_column("v", [r'"C:\"', r'"say \""hi"']), "doubled.csv")
    assert read(path, target="y").column("v") == ["C:\\", r"say \"hi"] * 12
    path = write(with_column("v", [r'"5\""']), "told.csv")
    assert read(path, target="y", backslash_quotes=True).column("v") == ['5"'] * 24


@pytest.mark.parametrize(
    "cells",
    [
        ["1.234,50", "12,00-", "0,00"],
        ["1.234,50 EUR", "-12,00 EUR", "0,00 EUR"],
        ["CHF 1'234.50", "CHF -12.00", "CHF 0.00"],
        ["1 234,50 kr", "\u221212 kr", "0 kr"],
        [" $1,234.50 ", " $(12.00)", " $-   "],
        ["1.234,50 €", "- 12,00 €", " -   € "],
        ["1234,50", "-12,-", "0,--"],
    ],
)
def test_amounts(cells, read, write):
    path = write(with_column("v", cells, ";"))
    assert read(path, target="y").column("v") == [1234.5, -12, 0] * 8


def test_the_first_file_settles_an_open_decimal_mark(read, write, tmp_path):
    write('x,z\n"1,5",2\n', "a.csv")
    write('x,z\n"1,234",2\n', "b.csv")
    assert read(tmp_path, "kmeans").column("x") == [1.5, 1.234]


def test_files_with_dates_in_different_orders_are_refused(read, write, tmp_path):
    write(with_column("v", ["13/01/2024", "01/02/2024"]), "a.csv")
    write(with_column("v", ["01/13/2024", "01/02/2024"]), "b.csv")
    with pytest.raises(InputError, match="day first in some dates and the month first in others"):
        read(tmp_path, target="y")


LEDGER = lines("k;a;b\n", lambda i: f"K{i};{i},5;2", 10)


@pytest.mark.parametrize("last", ["Summe;50,0;20", "All;50,0;20", ";50,0;", "Source: a bank;;"])
def test_totals_and_notes_are_refused(last, read, write):
    path = write(LEDGER + last)
    with pytest.raises(InputError, match=r"line 12 looks like .*data\.skip_footer"):
        read(path, "kmeans")
    assert read(path, "kmeans", skip_footer=1).dataset.rows == 10


@pytest.mark.parametrize("last", ["Total;3,5;2", "K;50,0;2", ";900,0;1", "K;;"])
def test_an_ordinary_last_row_is_kept(last, read, write):
    reading = read(write(LEDGER + last), "kmeans", missing="fill")
    assert reading.dataset.rows == 11
    assert ("data.skip_footer" in reading.notices) == last.startswith("Total")


def test_rounded_ids_are_refused(read, write):
    path = write(lines("key,x\n", lambda i: f"1.23457E+17,{i}"))
    with pytest.raises(InputError, match="spreadsheet has rounded them"):
        read(path, "kmeans", id="key")


@pytest.mark.parametrize("cells", [["1", "2", "3", "4+"], ["False", "True", "maybe"]])
def test_scales_are_categories(cells, read, write, any_size):
    assert read(write(with_column("v", cells)), target="y").schema.features[0].categories == cells


def test_unique_text_in_a_small_file_is_left_out(read, write):
    path = write(lines("key,x,y\n", lambda i: f"u{i},{i},{i % 2}"))
    assert read(path, target="y").names == ["x"]


@pytest.mark.parametrize(
    ("name", "cells", "classes"),
    [
        ("price", ["100", "250", "499"], None),
        ("price_band", ["0.0", "1.0"], [0, 1]),
        ("status", ["200", "404"], [200, 404]),
    ],
)
def test_few_prices_are_not_classes(name, cells, classes, read, write):
    assert read(write(with_column(name, cells)), target=name).schema.target.classes == classes


def test_sparks_time_stamps_and_serial_dates_in_parquet(read, tmp_path, any_size):
    path, end = tmp_path / "x.parquet", datetime.datetime(9999, 12, 31)
    table = pa.table({"until": [end, end], "date": [45000, 45001], "y": [0, 1]})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    reading = read(path, target="y")
    assert reading.column("until_days") == [(end - datetime.datetime(1970, 1, 1)).days] * 2
    assert reading.column("date_days") == [19431, 19432]
