"""Random tables, written in random dialects, read back value for value."""

import csv
import gzip
import io
import random

import numpy as np
import pytest

WORDS = ["red", "x, y", "a;b", "p|q", "tab\there", 'say "hi"', "two\nlines", "café", '5" nail', '"']


def random_column(pick, rows):
    kind = pick.choice(["whole", "fraction", "text"])
    make = {
        "whole": lambda: pick.randrange(-(10**6), 10**6),
        "fraction": lambda: pick.randrange(-(10**6), 10**6) + pick.choice([0.5, 0.25]),
        "text": lambda: pick.choice(WORDS),
    }[kind]
    gaps = pick.choice([0, 0, 0.2])
    return [None if row > 2 and pick.random() < gaps else make() for row in range(rows)]


def in_random_dialect(pick, names, columns):
    marks = str.maketrans(".,", pick.choice([".,", ",."]))
    number = pick.choice(["{}", "{:,}"]).format
    missing = pick.choice(["", "NA", "null", "N/A"])
    trailing, blanks = [""] * pick.choice([0, 0, 1]), pick.choice([0, 0.1])
    out = io.StringIO()
    quoting = pick.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(out, delimiter=pick.choice(",;\t|"), quoting=quoting)
    writer.writerows([["A title"], []] * pick.choice([0, 0, 1]))
    writer.writerow(names + trailing)
    for row in zip(*columns, strict=True):
        cells = [
            missing if v is None else v if isinstance(v, str) else number(v).translate(marks)
            for v in row
        ]
        writer.writerow(cells + trailing)
        if pick.random() < blanks:
            writer.writerow([""] * pick.choice([0, len(names)]))
    text = out.getvalue().replace("\r\n", pick.choice(["\n", "\r\n", "\r"]))
    data = text.encode(pick.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return gzip.compress(data) if pick.random() < 0.2 else data


@pytest.mark.parametrize("seed", range(30))
def test_round_trip(seed, read, write, any_size):
    pick = random.Random(seed)
    rows = pick.randrange(4, 60)
    columns = [random_column(pick, rows) for _ in range(pick.randrange(1, 5))]
    columns += [[row + 0.5 for row in range(rows)], [f"{row:04}" for row in range(rows)]]
    columns.append([["yes", "no"][row % 2] for row in range(rows)])
    names = [f"name {i}" for i in range(len(columns) - 2)] + ["id", "y"]
    reading = read(write(in_random_dialect(pick, names, columns)), target="y", id="id")
    assert reading.result == (columns[:-2], columns[-1], columns[-2])
    blocks = reading.dataset.blocks(pick.randrange(1, 30))
    pick.shuffle(blocks)
    for block in blocks:
        np.testing.assert_array_equal(
            block.read().features, reading.features[block.start : block.stop]
        )
    assert sum(block.stop - block.start for block in blocks) == rows
