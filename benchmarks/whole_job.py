"""Times whole commands on CPUs, against a Prefect server that is already running.

    python benchmarks/whole_job.py xgboost|tiny [--repeats N] [--rows N] [--rounds N]

`xgboost` takes turns between `relight run` and plain_flow.py. `tiny` is KMeans on 1,000 rows.
"""

import argparse
import ctypes
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from graph import describe_stages, say, write_job
from plain_flow import PARAMS, WORKERS

from relight.supervisor.server.process import NO_TELEMETRY, start_server

COLUMNS, ROW_GROUP, TINY_ROWS = 50, 100_000, 1000
PR_SET_CHILD_SUBREAPER = 36


def write_data(folder, rows):
    """A file for each worker, so that the plain flow's workers have equal shares too."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(WORKERS):
        x = rng.standard_normal((COLUMNS, rows // WORKERS), dtype=np.float32)
        signal = (x[:10] * x[10:20]).sum(axis=0) + np.sin(2 * x[:20]).sum(axis=0)
        y = (signal + rng.standard_normal(len(signal)) > 0).astype(np.int32)
        table = pa.table([*x, y], [*(f"x{i}" for i in range(COLUMNS)), "y"])
        pq.write_table(table, folder / f"{number}.parquet", ROW_GROUP, use_dictionary=False)


def relight_run(scratch, job):
    write_job(scratch / "job.toml", job | {"cluster": {"device": "cpu", "n_workers": WORKERS}})
    return lambda out: ["-m", "relight", "run", scratch / "job.toml", "--out", out]


def xgboost_commands(scratch, rows, rounds):
    data, plain = scratch / "data", Path(__file__).with_name("plain_flow.py")
    write_data(data, rows)
    job = {
        "data": {"kind": "files", "path": str(data), "target": "y"},
        "model": {"kind": "xgboost", "rounds": rounds},
        "model.params": PARAMS,
    }
    return {
        "Relight": relight_run(scratch, job),
        "plain": lambda out: [plain, data, out, str(rounds)],
    }


def tiny_commands(scratch):
    job = {"data": {"kind": "blobs", "n_samples": TINY_ROWS}, "model": {"kind": "kmeans"}}
    return {"Relight": relight_run(scratch, job)}


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(name, arguments, out, rows):
    """Wall seconds, and the CPU seconds of every process that the command started."""
    server = psutil.Process().children()
    before, started = children_seconds(), time.time()
    with tempfile.TemporaryFile("w+") as log:
        code = subprocess.call([sys.executable, *arguments], stdout=log, stderr=log)
        ended = time.time()
        if code:
            log.seek(0)
            sys.exit(f"{log.read()}\n{name} failed")
    psutil.wait_procs(set(psutil.Process().children()) - set(server), timeout=10)
    wall, cpu = ended - started, children_seconds() - before
    result = json.loads((out / "result.json").read_text())
    if ds.dataset(out / "predictions").count_rows() != rows or len(result.get("attempts", ())) > 1:
        sys.exit(f"{name} did not predict every row in one attempt")
    metrics = ", ".join(f"{key} {value:.4f}" for key, value in result["metrics"].items())
    say(f"{name:8} wall {wall:6.1f} s  CPU {cpu:6.1f} s  load {os.getloadavg()[0]:.1f}  {metrics}")
    if name == "Relight":
        describe_stages(out, started, ended)
    return wall, cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["xgboost", "tiny"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rows", type=int, default=1_000_000, help="for xgboost")
    parser.add_argument("--rounds", type=int, default=600, help="for xgboost")
    options = parser.parse_args()
    # Processes that outlive their parents become this one's, so that their CPU time is counted.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        homes = {"RELIGHT_HOME": str(scratch / "home"), "PREFECT_HOME": str(scratch / "prefect")}
        os.environ.update(NO_TELEMETRY | homes)
        if options.job == "tiny":
            rows, commands = TINY_ROWS, tiny_commands(scratch)
        else:
            rows = options.rows // WORKERS * WORKERS
            commands = xgboost_commands(scratch, rows, options.rounds)
        times = {name: [] for name in commands}
        with start_server(full=True) as url:
            os.environ["PREFECT_API_URL"] = url
            for turn in range(options.repeats):
                for name, command in commands.items():
                    out = scratch / f"{name}-{turn}"
                    times[name].append(measure(name, command(out), out, rows))
    medians = {name: list(map(median, zip(*pairs, strict=True))) for name, pairs in times.items()}
    for name, (wall, cpu) in medians.items():
        say(f"median of {name}: wall {wall:.1f} s, CPU {cpu:.1f} s")
    if "plain" in medians:
        wall, cpu = np.divide(medians["Relight"], medians["plain"])
        say(f"Relight against plain: wall {wall:.2f} x, CPU {cpu:.2f} x")


if __name__ == "__main__":
    main()
