"""The files that whole_job.py races on. Each maker takes a folder and a share of the full size."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

CATEGORIES = {"region": 12, "product": 200, "channel": 4}
DATES = ("joined", "last_seen")


def _write(folder, files, make):
    def write(number):
        table = make(np.random.default_rng(number), number)
        if folder.name.endswith("csv"):
            pyarrow.csv.write_csv(table, folder / f"{number:02}.csv")
        else:
            text = [field.name for field in table.schema if field.name in CATEGORIES]
            pq.write_table(table, folder / f"{number:02}.parquet", use_dictionary=text)

    folder.mkdir(parents=True)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(write, range(files)))


def _ids(start, rows):
    digits = pc.utf8_lpad(pa.array(np.arange(start, start + rows)).cast(pa.string()), 10, "0")
    return pc.binary_join_element_wise("C", digits, "")


def _labels(name, codes):
    return pa.array([f"{name} {code}" for code in range(CATEGORIES[name])]).take(codes)


def numbers(folder, share, files=40):
    """A million rows a file, of 64 numbers around 64 centres, and a class."""
    fixed, rows = np.random.default_rng(999), int(1e6 * share)
    centers = 2 * fixed.standard_normal((64, 64), np.float32)
    weights = fixed.standard_normal(64, np.float32)

    def make(random, _):
        x = random.standard_normal((64, rows), np.float32)
        member = random.integers(64, size=rows)
        for column, values in zip(x, centers, strict=True):
            column += values[member]
        signal = np.einsum("j,ji->i", weights, x) + x[0] * x[1] + 3 * random.normal(size=rows)
        return pa.table([*x, (signal > 0).astype(np.int32)], [*(f"x{j}" for j in range(64)), "y"])

    _write(folder, files, make)


def vectors(folder, share):
    """A million vectors of 768 numbers in a list column, around 1,000 centres."""
    centers = np.random.default_rng(999).standard_normal((1000, 768), np.float32)
    rows = int(1e5 * share)

    def make(random, _):
        x = random.standard_normal((rows, 768), np.float32)
        x += centers[random.integers(1000, size=rows)]
        offsets = np.arange(0, x.size + 1, 768, dtype=np.int32)
        return pa.table({"vector": pa.ListArray.from_arrays(offsets, x.ravel())})

    _write(folder, 10, make)


def customers(folder, share):
    """20 million rows: a text id, three categories, two dates, and 16 numbers with gaps."""
    rows = int(1e6 * share)
    day = "M8[D]" if folder.name.endswith("csv") else "M8[s]"  # dask-cudf reads no Parquet dates.

    def make(random, number):
        codes = {name: random.integers(count, size=rows) for name, count in CATEGORIES.items()}
        days, x = random.integers(16_000, 20_000, rows), random.normal(size=(16, rows)).round(4)
        signal = x[0] * x[1] + x[2] + codes["product"] % 3 - 1 + (days - 18_000) / 1000
        columns = {
            "id": _ids(number * rows, rows),
            **{name: _labels(name, each) for name, each in codes.items()},
            "joined": days.astype("M8[D]").astype(day),
            "last_seen": random.integers(17 * 10**8, 18 * 10**8, rows).astype("M8[s]"),
            **{
                f"x{j}": pa.array(each, mask=random.random(rows) < 0.05) for j, each in enumerate(x)
            },
            "y": (signal + random.normal(size=rows) > 0).astype(np.int32),
        }
        return pa.table(columns)

    _write(folder, 20, make)


def accounts(folder, share):
    """Four million rows: a text id, a category and 40 numbers."""
    rows = int(5e5 * share)

    def make(random, number):
        x, region = random.standard_normal((40, rows), np.float32), random.integers(12, size=rows)
        signal = x[0] * x[1] + np.sin(2 * x[:10]).sum(axis=0) + region % 3 - 1
        columns = {"id": _ids(number * rows, rows), "region": _labels("region", region)}
        columns |= {f"x{j}": each for j, each in enumerate(x)}
        return pa.table(columns | {"y": (signal + random.normal(size=rows) > 0).astype(np.int32)})

    _write(folder, 8, make)
