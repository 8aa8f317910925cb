"""Times `relight run` and a hand-written script as whole processes, from files to predictions.

    python benchmarks/whole_job.py CASE ... [--repeats N] [--scratch DIR] [--share 0.1] [--alone]
                                            [--new-home] [--gpu-memory-limit 16GiB]

It fails if a run loses rows or needs a second attempt, or if Relight's answer is the worse one.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import by_hand
import job_files
import numpy as np
import pyarrow.dataset as ds
from graph import describe_stages, say, write_job

from relight.supervisor.server.child import NO_TELEMETRY

FOLDERS = {
    "numbers": job_files.numbers,
    "numbers-csv": partial(job_files.numbers, files=8),
    "vectors": job_files.vectors,
    "customers": job_files.customers,
    "customers-csv": job_files.customers,
    "accounts": job_files.accounts,
    "few": lambda folder, _: job_files.numbers(folder, 0.001, files=1),
}
WORSE_BY = {"accuracy": -0.005, "inertia": 0.1, "explained_variance_ratio": -0.01}
"""By what share of the script's figure Relight's may be higher, or lower."""


@dataclass
class Case:
    folder: str
    script: Callable | None
    model: dict
    data: dict = field(default_factory=dict)
    cluster: dict = field(default_factory=lambda: {"device": "gpu"})


TREES = {"kind": "xgboost", **by_hand.GPU_TREES}
LABELLED, KEYED = {"target": "y"}, {"target": "y", "id": "id"}
TWO_CPUS = {"device": "cpu", "n_workers": 2}
KMEANS = {"kind": "kmeans", "n_clusters": 64, "max_iter": 20}
CASES = {
    "kmeans": Case("numbers", by_hand.kmeans, KMEANS, {"exclude": ["y"]}),
    "xgboost": Case("numbers", by_hand.gpu_trees, TREES, LABELLED),
    "xgboost-csv": Case("numbers-csv", by_hand.gpu_trees, TREES, LABELLED),
    "customers": Case("customers", by_hand.gpu_trees, TREES, KEYED),
    "customers-csv": Case("customers-csv", by_hand.gpu_trees, TREES, KEYED),
    "pca": Case("vectors", by_hand.pca, {"kind": "pca", "n_components": 50}),
    "knn": Case("vectors", by_hand.knn, {"kind": "knn", "n_neighbors": 15}),
    "cpu": Case("accounts", by_hand.cpu_trees, TREES | by_hand.CPU_TREES, KEYED, TWO_CPUS),
    "tiny": Case("few", None, {"kind": "kmeans"}, {}, {}),
}


def measure(name, arguments, out):
    """Its seconds, the rows that it predicted, and its metrics."""
    shutil.rmtree(out, ignore_errors=True)
    started = time.time()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    ended = time.time()
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\n{name} failed")
    result = json.loads((out / "result.json").read_text())
    if len(result.get("attempts", ())) > 1:
        sys.exit(f"{done.stdout}{done.stderr}\n{name} needed a second attempt")
    metrics = {key: float(np.sum(value)) for key, value in result["metrics"].items()}
    say(f"  {name} {ended - started:.1f} s", *(f"{key} {x:.5g}" for key, x in metrics.items()))
    if "attempts" in result:
        describe_stages(out, started, ended)
    rows = ds.dataset(out / "predictions").count_rows()
    if rows != result.get("rows", rows):
        sys.exit(f"{name} did not predict every row once")
    return ended - started, rows, metrics


def check_answers(ours, theirs):
    if ours[1] != theirs[1]:
        sys.exit(f"Relight predicted {ours[1]} rows, and the script {theirs[1]}")
    for key in WORSE_BY.keys() & ours[2].keys() & theirs[2].keys():
        if (ours[2][key] / theirs[2][key] - 1) / WORSE_BY[key] > 1:
            sys.exit(f"Relight's {key} is worse than the script's")


def race(name, scratch, options):
    case, job, out = CASES[name], scratch / "job.toml", scratch / "out"
    if not (data := scratch / f"{options.share:g}" / case.folder).exists():
        FOLDERS[case.folder](data, options.share)
    model = dict(case.model)
    tables = {"model.params": model.pop("params")} if "params" in model else {}
    tables = {"data": {"path": str(data), **case.data}, "model": model, **tables}
    limit = {"gpu_memory_limit": options.gpu_memory_limit} if options.gpu_memory_limit else {}
    write_job(job, tables | {"cluster": case.cluster | limit})
    say(name)
    ours, theirs = [], []
    for _ in range(options.repeats):
        if options.new_home:
            shutil.rmtree(scratch / "home", ignore_errors=True)
        ours.append(measure("Relight", ["-m", "relight", "run", job, "--out", out], out))
        if case.script and not options.alone:
            command = [by_hand.__file__, case.script.__name__, data, out]
            theirs.append(measure("script", command, out))
            check_answers(ours[-1], theirs[-1])
    medians = [median(run[0] for run in runs) for runs in (ours, theirs) if runs]
    against = f" against {medians[1]:.1f} s: {medians[0] / medians[1]:.2f} x" if theirs else ""
    say(f"{name}: {medians[0]:.1f} s{against}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--share", type=float, default=1, help="of each case's rows")
    parser.add_argument("--scratch", type=Path, help="keep the data and Relight's home here")
    parser.add_argument("--alone", action="store_true", help="time Relight only")
    parser.add_argument("--new-home", action="store_true", help="as on a machine's first run")
    parser.add_argument("--gpu-memory-limit", help="for Relight alone")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = options.scratch or Path(temporary)
        os.environ.update(NO_TELEMETRY | {"RELIGHT_HOME": str(scratch / "home")})
        # Or a checkout, unlike an installed package, would be compiled by every process.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        for name in options.cases:
            race(name, scratch, options)


if __name__ == "__main__":
    main()
