"""A GPU gets exactly the rows and types that a CPU does."""

import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from relight.core.parallel import threads
from relight.data.columns.values import Notation
from relight.data.readers.csv import on_gpu
from relight.data.readers.csv.dialect import sniff
from relight.data.readers.csv.rows import CsvTable
from relight.data.readers.listing import list_files
from relight.data.readers.text_file import open_text
from relight.data.spec import FilesData
from relight.job.as_work import open_source
from relight.job.spec import Job

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("width", "start"), [(1, 0), (2, 5), (7, 123), (768, 7_000_000)])
def test_blobs_agree_to_the_bit(width, start):
    data = {"kind": "blobs", "n_samples": 8_000_000, "n_features": width, "seed": 3}
    block = open_source(Job(data=data, model={"kind": "kmeans"})).block(start, start + 30_001)
    host, device = block.read("cpu"), block.read("gpu")
    assert device.features.get().tobytes() == host.features.tobytes()
    assert device.target.tolist() == host.target.tolist()


@pytest.fixture
def parse_both(tmp_path, monkeypatch):
    """Rows of a number, a word and a number: Arrow's columns, and the GPU's. None is a refusal."""
    (path := tmp_path / "a.csv").write_text("x,word,y\n1,a,2\n3,b,4\n")
    text = open_text(list_files(str(path), {})[0], None)
    table = CsvTable(text, sniff(text, FilesData(path=str(path))), pad_short_rows=False)
    monkeypatch.setattr(threads, "has_a_gpu", False)
    wanted, numbers = [2, 1, 0], frozenset({0, 2})

    def exactly(columns):
        return columns and [list(map(repr, each.to_pylist())) for each in columns]

    def parse(rows):
        data, missing = rows.encode(), Notation().missing_numbers()
        try:
            by_arrow = table.parse_regular(data, 0, wanted, numbers, Notation())
        except pa.ArrowInvalid:
            by_arrow = None
        return exactly(by_arrow), exactly(
            on_gpu.parse_plain(data, ",", 3, wanted, numbers, missing)
        )

    return parse


@pytest.mark.parametrize(("ending", "last"), [("\n", "\n"), ("\r\n", "\r\n"), ("\n", "")])
def test_numbers_are_parsed_to_the_bit(parse_both, ending, last):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=20_000) * 10.0 ** rng.integers(-7, 20, 20_000)).tolist()
    cells = [format(v, form) for v in values for form in ("", ".7g", ".18e", ".3f", ".15E")]
    # Those that lie all but half-way between two doubles are the hardest to round.
    cells += [f"{(Decimal(v) + Decimal(np.nextafter(v, 0))) / 2:.18e}" for v in values]
    cells += [str(2**53 + at) for at in range(8)] + ["1e400", "4.9e-324", "-0", "-0.0", "5.", ".5"]
    cells += ["", "NA", "-", "inf", '"1.5"', '""', "007", "9" * 19, "1" + "0" * 70, "1e+05"]
    words = ["a", "", '"quoted"', "NA", " spaced ", "\u00e9t\u00e9", "12"]
    rows = (
        f"{a},{words[at % 7]},{b}" for at, (a, b) in enumerate(zip(cells, cells[::-1], strict=True))
    )
    by_arrow, by_gpu = parse_both(ending.join(rows) + last)
    assert by_gpu is not None
    assert by_gpu == by_arrow


def test_odd_text_is_parsed_as_on_a_cpu_or_left_to_one(parse_both):
    choose, taken = random.Random(0), 0
    bits = [*'01..-+eE"" ,\n\r\t', "", "NA", "nan", "naN", "inf", "x", "\ufeff", "\0", "0x1p3"]
    for _ in range(3000):
        cells = ["1.5", "a", "-2"] * 3
        cells[choose.randrange(9)] = "".join(choose.choices(bits, k=choose.randint(1, 3)))
        rows = "".join(",".join(cells[at : at + 3]) + "\n" for at in (0, 3, 6))
        by_arrow, by_gpu = parse_both(rows)
        assert by_gpu in (None, by_arrow), rows
        taken += by_gpu is not None
    assert taken > 500
