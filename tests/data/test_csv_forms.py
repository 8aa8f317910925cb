"""Each way of saving a table gives the same result as the clean file."""

import bz2
import csv
import gzip
import io
import lzma
import re
import unicodedata
import zipfile

import pyarrow as pa
import pytest

from relight.core.errors import InputError
from relight.job.as_work import open_source
from support.samples import animals, trips

HEADER = ["city", "price", "when", "count", "kind"]
CITIES = ["Zürich", "Paris, Texas", 'The "Hub"', "Two\nlines", "a;b|c", ""]
ROWS = [
    [
        CITIES[i % 6],
        "" if i % 7 == 3 else f"{i * 137.25 - 900:.2f}",
        f"2024-{i % 12 + 1:02}-{i % 28 + 1:02} {i % 24:02}:30:00",
        str(i * 411),
        "ab"[i % 2],
    ]
    for i in range(40)
]


def saved(rows=ROWS, header=HEADER, delimiter=",", **options):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, **{"lineterminator": "\r\n"} | options)
    writer.writerows([header, *rows] if header else rows)
    return out.getvalue()


def changed(column, change, rows=ROWS):
    return [[change(cell) if i == column else cell for i, cell in enumerate(row)] for row in rows]


def numbers(change, **options):
    rows = changed(3, change, changed(1, lambda cell: cell and change(cell)))
    return saved(rows, **options)


def grouped(cell):
    return f"{float(cell):,.2f}" if "." in cell else f"{int(cell):,}"


def dates(pattern):
    from datetime import datetime

    return saved(changed(2, lambda cell: datetime.fromisoformat(cell).strftime(pattern)))


def zipped(text):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", text)
    return out.getvalue()


CLEAN = saved()
SWAP = str.maketrans(".,", ",.")
FORMS = {
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "sep line": "sep=;\r\n" + saved(delimiter=";"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "spaces after commas": saved(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "decimal commas": numbers(lambda cell: cell.translate(SWAP), delimiter=";"),
    "quoted decimal commas": numbers(lambda cell: cell.translate(SWAP)),
    "thousands commas": numbers(grouped),
    "thousands points": numbers(lambda cell: grouped(cell).translate(SWAP), delimiter=";"),
    "thousands spaces": numbers(lambda cell: grouped(cell).replace(",", "\u202f")),
    "accounting": numbers(
        lambda cell: re.sub("^-?(.*)", r"($\1)" if "-" in cell else r"$\1", cell)
    ),
    "exponents": numbers(lambda cell: f"{float(cell):+.9E}"),
    "utf-8 bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "lf": CLEAN.replace("\r\n", "\n"),
    "cr": CLEAN.replace("\r\n", "\r"),
    "mixed line ends": CLEAN.replace("a\r\n", "a\n"),
    "no last line end": CLEAN.rstrip(),
    "titles": "Sales, by city\r\n\r\nExported 2024\r\n" + CLEAN,
    "padded titles": "Sales,,,,\r\nExported:,2024-01-01,by me,,\r\n,,,,\r\n" + CLEAN,
    "comments": "# Source: a, b\r\n# more\r\n" + CLEAN,
    "units": saved([["", "EUR", "", "pieces", ""], *ROWS]),
    "empty rows": CLEAN.replace("a\r\n", "a\r\n\r\n,,,,\r\n   \r\n"),
    "header again": saved(ROWS[:20]) + saved(ROWS[20:]),
    "trailing separators": CLEAN.replace("\r\n", ",\r\n"),
    "trailing separators but in the header": saved([[*row, ""] for row in ROWS]),
    "names in other case": saved(header=[f" {name.upper()} " for name in HEADER]),
    "pandas index": saved([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADER]),
    "r row names": saved([[i + 1, *row] for i, row in enumerate(ROWS)]),
    "day first": dates("%d/%m/%Y %H:%M"),
    "month first": dates("%m/%d/%y %I:%M:%S %p"),
    "month names": dates("%b %d, %Y %H:%M"),
    "time zones": dates("%Y-%m-%dT%H:%M:%S.000+00:00"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
}
for spelling in ("NA", "N/A", "NaN", "null", "NULL", "None", "#N/A", "\\N", "?", "-"):
    FORMS[f"missing as {spelling}"] = saved([[cell or spelling for cell in row] for row in ROWS])


def test_the_clean_file(read, write):
    reading = read(write(CLEAN), target="kind")
    assert reading.column("city") == [row[0] or None for row in ROWS]
    assert reading.column("price") == [float(row[1]) if row[1] else None for row in ROWS]
    assert reading.features[13, 2:6] == pytest.approx([19_767 + 13.5 / 24, 2, 2, 13.5])
    assert reading.target == [row[4] for row in ROWS]


@pytest.mark.parametrize("form", FORMS)
def test_form(form, read, write, any_size):
    clean, other = (
        read(write(text, name), target="kind")
        for name, text in [("a.csv", CLEAN), ("b.csv", FORMS[form])]
    )
    assert other.result == clean.result
    assert other.batch.split.tolist() == clean.batch.split.tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_no_header(encoding, read, write, any_size):
    reading = read(write(saved(header=None).encode(encoding)), target="column_4")
    assert reading.result == read(write(CLEAN, "clean.csv"), target="kind").result
    assert "data.header" in reading.notices


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x\n1,5\n2,25\n", {}, [[1.5], [2.25]]),
        ("1.5\n2\n", {}, [[1.5], [2]]),
        ("# x y\n1.5 2\n3   4\n", {}, [[1.5, 2], [3, 4]]),
        ("5,6\n", {}, [[5, 6]]),
        ("2024-01-01,,\nx,y,z\n1,2,3\n4,5,6\n", {}, [[1, 2, 3], [4, 5, 6]]),
        ("Report,Q1\n\nx,y\n1,2\n", {}, [[1, 2]]),
        ("Report,Q1\nx,y\n1,2\n", {"features": ["y"]}, [[2]]),
        ("0,1,2\n5,6,7\n", {}, [[5, 6, 7]]),
        ("0,1,2\n5,6,7\n", {"header": False}, [[0, 1, 2], [5, 6, 7]]),
        ("7,8\n1,2\n", {"header": True}, [[1, 2]]),
        ("x;y\n1.234;2\n", {"decimal": ","}, [[1234, 2]]),
        ("x;y\n1.234;2\n", {"decimal": "."}, [[1.234, 2]]),
        ("x:y\n1:2\n", {"delimiter": ":"}, [[1, 2]]),
        ("x,y\n1,2\nx,z\n3,4\n", {"skip_rows": 2}, [[3, 4]]),
        ("x,y\n1,2\nTotal,2\nThe end\n\n", {"skip_footer": 2}, [[1, 2]]),
        ("x,y\n1,2\n3\n5,6\n", {"short_rows": "pad", "missing": "fill"}, [[1, 2], [3, 4], [5, 6]]),
        ("x,y\n1,-99\n3,4\n", {"missing_values": ["-99"], "missing": "fill"}, [[1, 4], [3, 4]]),
        ("x,y\n50%,TRUE\n5%,false\n", {}, [[0.5, 1], [0.05, 0]]),
    ],
)
def test_guesses_and_their_overrides(text, options, expected, read, write, any_size):
    assert read(write(text), "kmeans", **options).features.tolist() == expected


def test_a_named_encoding(read, write):
    path = write("ポート|y\nポ|a\n表|b\n".encode("shift_jis"))
    assert read(path, target="y", encoding="Shift-JIS").column("ポート") == ["ポ", "表"]


@pytest.mark.parametrize(("sample", "target"), [(animals, "species"), (trips, "total")])
def test_a_table_saved_by_a_european_spreadsheet(sample, target, read, write, tmp_path):
    header, *rows = csv.reader(sample(tmp_path).read_text().splitlines())
    local = [
        [grouped(cell).translate(SWAP) if re.fullmatch(r"[\d.]+", cell) else cell for cell in row]
        for row in rows
    ]
    text = "Export;;\r\n\r\n" + saved(local, [cell.title() for cell in header], ";")
    path = write(gzip.compress(text.encode("utf-16"), 1), "export.csv.gz")
    assert read(path, target=target).result == read(sample(tmp_path), target=target).result


@pytest.mark.parametrize("piece", [300, 900, 1700, 50_000])
@pytest.mark.parametrize(
    "cell", ["x" * 1100, '"oops\n' + "2,a\n" * 300 + '3,12"'], ids=["long", "quote"]
)
def test_a_long_line_is_refused_wherever_it_lies_in_a_piece(job, write, monkeypatch, piece, cell):
    monkeypatch.setattr("relight.data.readers.csv.rows.MAX_LINE_BYTES", 1000)
    monkeypatch.setattr("relight.data.readers.csv.parts.SAMPLE_BYTES", 100)
    monkeypatch.setattr("relight.data.readers.csv.parts.CsvPart._piece_bytes", lambda _: piece)
    rows = "".join(f'{at},"a\n""b"",c"\n' for at in range(200))
    assert open_source(job(write(f"y,note\n{rows}1,{'x' * 990}\n{rows}"), target="y")).rows == 401
    with pytest.raises(InputError, match="line 402 is over the limit"):
        open_source(job(write(f"y,note\n{rows}1,{cell}\n{rows}", "long.csv"), target="y"))
