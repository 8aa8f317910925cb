"""Times Relight's scan and read of clean files against plain dask.dataframe.

    python benchmarks/reading.py [--rows N] [--repeats N] [--json] [--small-files]

Both sides run as Dask tasks in one thread of this process, so the times compare work and leave
out scheduling. Relight opens, scans and builds its feature matrix; Dask only builds its frames.
"""

import argparse
import json
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from relight.core.parallel import threads
from relight.job.as_work import open_source
from relight.job.spec import Job

FILES = 4
BLOCK_BYTES = 64 * 2**20


def make_table(rows, seed, mixed):
    random = np.random.default_rng(seed)
    columns = {f"x{i}": random.normal(size=rows).round(6) for i in range(16)}
    if mixed:
        cities = np.array([f"city {i}" for i in range(200)])
        columns |= {f"text{i}": cities[random.integers(200, size=rows)] for i in range(2)}
        columns |= {"count": random.integers(1000, size=rows), "y": random.normal(size=rows)}
    return pa.table(columns)


def write_files(folder, kind, rows, mixed, files):
    folder.mkdir()
    for i in range(files):
        table, path = make_table(rows // files, i, mixed), folder / f"part-{i}.{kind}"
        if kind == "csv":
            pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
        else:
            pyarrow.parquet.write_table(table, path)


def on_dask(function, items, tell=None):
    task = dask.delayed(lambda i: function(items[i]))
    return list(dask.compute(*map(task, range(len(items)))))


def read_with_relight(folder, mixed):
    data = {"kind": "files", "path": str(folder), "target": "y" if mixed else None}
    job = Job(data=data, model={"kind": "xgboost" if mixed else "kmeans"})
    dataset = open_source(job).scan(on_dask)
    blocks = dataset.blocks(int(BLOCK_BYTES / dataset.row_bytes))
    return sum(on_dask(lambda block: len(block.read().features), blocks))


def read_with_dask(folder, kind):
    frame = dd.read_csv(f"{folder}/*.csv") if kind == "csv" else dd.read_parquet(folder)
    return int(frame.map_partitions(len).compute().sum())


def read_with_pandas(folder):
    return len(pd.concat([pd.read_csv(path) for path in folder.iterdir()]))


def timed(read, rows):
    wall, cpu = time.perf_counter(), time.process_time()
    if read() != rows:
        raise SystemExit("A reader gave the wrong number of rows.")
    return time.perf_counter() - wall, time.process_time() - cpu


def compare(kind, mixed, rows, repeats, files=FILES):
    peer = "dask.dataframe" if files == FILES else "a pandas loop"
    with tempfile.TemporaryDirectory() as scratch:
        write_files(folder := Path(scratch, "data"), kind, rows, mixed, files)
        theirs = partial(read_with_dask, kind=kind) if files == FILES else read_with_pandas
        readers = partial(read_with_relight, folder, mixed), partial(theirs, folder)
        _, *runs = [[timed(read, rows) for read in readers] for _ in range(repeats + 1)]
    result = {"name": f"{kind}, {'mixed' if mixed else 'numbers'}", "peer": peer}
    for side, name in enumerate(("relight", "peer")):
        result[f"{name}_s"] = statistics.median(run[side][0] for run in runs)
        result[f"{name}_cpu_s"] = statistics.median(run[side][1] for run in runs)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    parser.add_argument(
        "--small-files", action="store_true", help="3,000 of 50 rows, against pandas"
    )
    options = parser.parse_args()
    dask.config.set(scheduler="synchronous")
    rows = options.rows // FILES * FILES
    cases = [(kind, mixed) for kind in ("parquet", "csv") for mixed in (False, True)]
    files = FILES
    if options.small_files:
        threads.allow(1, 2**32)  # As a worker does, which then keeps what its scan has parsed.
        cases, rows, files = cases[2:], 150_000, 3000
    results = [compare(kind, mixed, rows, options.repeats, files) for kind, mixed in cases]
    if options.json:
        print(json.dumps(results, indent=2))
        return
    for r in results:
        print(
            f"{r['name']:17} {r['relight_s']:.2f} s against {r['peer_s']:.2f} s "
            f"({r['relight_s'] / r['peer_s']:.2f}x); CPU time {r['relight_cpu_s']:.2f} s against "
            f"{r['peer_cpu_s']:.2f} s ({r['relight_cpu_s'] / r['peer_cpu_s']:.2f}x)"
        )


if __name__ == "__main__":
    main()
