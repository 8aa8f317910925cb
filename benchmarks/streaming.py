"""Run every model through the CLI on data far larger than its workers' memory, and on a tenth.

    python benchmarks/streaming.py [MODEL ...] [--gpu] [--gib N] [--at-once] [--scratch DIR]

It fails if a job meets a fault or loses rows, or if a worker passes one of its limits.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pynvml
from dask.utils import parse_bytes
from graph import say

from relight.report.run_files import read_run
from relight.store.folder import Folder

MODELS = {
    "kmeans": "n_clusters = 16\nmax_iter = 1\ntol = 0",
    "pca": "n_components = 10",
    "knn": "n_neighbors = 15",
    "xgboost": "rounds = 5",
}
COLUMNS, FILES, ROW_GROUP, QUERIES = 256, 10, 50_000, 1000
ON_A_GPU = {"device": "gpu", "n_workers": 1, "memory_limit": "2GiB", "gpu_memory_limit": "2GiB"}
ON_CPUS = {"device": "cpu", "n_workers": 2, "memory_limit": "1GiB"}


@dataclass
class Peaks:
    """In MiB, of the largest process of each kind."""

    worker: float = 0
    driver: float = 0
    gpu: float = 0
    """With the CUDA context."""
    context: float = 0
    """What the worker held on the GPU before it read any data."""


def write_rows(path: Path, rows: int, seed: int) -> None:
    centers = np.random.default_rng(0).normal(0, 3, (COLUMNS, 16)).astype(np.float32)
    rng, names = np.random.default_rng(seed), [*(f"x{i}" for i in range(COLUMNS)), "y"]
    schema = pa.schema([(name, pa.float32()) for name in names])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for start in range(0, rows, ROW_GROUP):
            count = min(ROW_GROUP, rows - start)
            x = rng.standard_normal((COLUMNS, count), dtype=np.float32)
            x += centers[:, rng.integers(16, size=count)]
            writer.write_table(pa.table([*x, x[0] + np.abs(x[1])], schema=schema))


def write_job(path: Path, model: str, data: Path) -> None:
    role = 'target = "y"' if model == "xgboost" else ""
    # The graph of millions of rows takes CPUs days, so neighbours answer a few queries instead.
    output = "predictions = false" if model == "knn" else ""
    path.write_text(
        f'[data]\nkind = "files"\npath = {json.dumps(str(data))}\n{role}\n'
        f'[model]\nkind = "{model}"\n{MODELS[model]}\n[output]\n{output}\n'
    )


def peak_mib(pid: int) -> float:
    """The kernel's high-water mark, which misses no peak between two looks."""
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith("VmHWM"):
            return int(line.split()[1]) / 1024
    return 0


def on_the_gpu() -> dict[int, float]:
    """MiB by process."""
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    users = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
    return {each.pid: (each.usedGpuMemory or 0) / 2**20 for each in users}


def memory_over_time(out: Path) -> str:
    """The run's own samples, which show whether a worker grew steadily or all at once."""
    if not (out / "result.json").exists():
        return ""
    run = read_run(Folder(str(out)))
    return ", ".join(
        f"{sample.time - run.result.attempts[0].started:.0f} s: {sample.host_used / 2**20:.0f} MiB"
        for sample in run.memory
    )


def relight(arguments: list[str | Path], out: Path, found: Peaks, cluster: dict) -> None:
    command = [sys.executable, "-m", "relight", *arguments, "--out", out]
    command += ["--set=recovery.max_attempts=1"]
    command += [f"--set=cluster.{key}={value}" for key, value in cluster.items()]
    # Runs that share a home take turns on the hardware.
    env = os.environ | {"RELIGHT_HOME": str(out.parent / "home")}
    peaks: dict[int, float] = {}
    on_card: list[tuple[float, dict[int, float]]] = []
    drivers = set()
    with (
        tempfile.TemporaryFile("w+") as log,
        psutil.Popen(command, env=env, stdout=log, stderr=subprocess.STDOUT) as process,
    ):
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                for child in process.children(recursive=True):
                    peaks[child.pid] = max(peaks.get(child.pid, 0), peak_mib(child.pid))
                    if "relight.supervisor.attempt.process" in child.cmdline():
                        drivers.add(child.pid)
            for _ in range(5):
                on_card.append((time.time(), on_the_gpu() if cluster is ON_A_GPU else {}))
                time.sleep(0.05)
        result = {} if process.returncode else json.loads((out / "result.json").read_text())
        if not result or result["attempts"][0]["lost_workers"]:
            log.seek(0)
            say(log.read())
            raise RuntimeError(f"the job met a fault. Host memory: {memory_over_time(out)}")
    events = list(map(json.loads, (out / "events.jsonl").read_text().splitlines()))
    loading = next(e["time"] for e in events if e.get("stage") == "data")
    workers = {w["pid"] for e in events if e["event"] == "cluster-up" for w in e["workers"]}
    held = [(at, used[pid]) for at, used in on_card for pid in workers & used.keys()]
    found.context = max([found.context, *(used for at, used in held if at <= loading)])
    found.gpu = max([found.gpu, *(used for _, used in held)])
    found.worker = max(found.worker, *(peaks[pid] for pid in workers))
    found.driver = max(found.driver, *(peaks[pid] for pid in drivers - workers))


def run(model: str, data: Path, scratch: Path, cluster: dict) -> Peaks:
    (runs := scratch / f"{model}-{data.stem}").mkdir()
    found, out = Peaks(), runs / "fit"
    write_job(job := runs / "job.toml", model, data)
    relight(["run", job], out, found, cluster)
    if model == "knn":
        stored, data, out = out / "model", scratch / "queries.parquet", runs / "queries"
        relight(["predict", stored, data], out, found, cluster)
    if ds.dataset(out / "predictions").count_rows() != ds.dataset(data).count_rows():
        raise RuntimeError("not every row was predicted once")
    shutil.rmtree(runs)
    return found


def stays_within_limits(model: str, data: Path, scratch: Path, cluster: dict) -> bool:
    started = time.monotonic()
    try:
        found = run(model, data, scratch, cluster)
    except RuntimeError as error:  # The other measurements are still wanted.
        say(f"{model} on {data.stem}: FAILED: {error}")
        return False
    said = f"worker {found.worker:.0f} MiB, driver {found.driver:.0f} MiB"
    within = found.worker * 2**20 <= parse_bytes(cluster["memory_limit"])
    if cluster is ON_A_GPU:
        said += f", GPU {found.gpu:.0f} MiB of which {found.context:.0f} before any data"
        # Nothing at all means that NVML does not name this machine's processes.
        within &= 0 < found.gpu * 2**20 <= parse_bytes(cluster["gpu_memory_limit"])
    seconds = time.monotonic() - started
    say(f"{model} on {data.stem}: {seconds:.0f} s, {said}: {'within' if within else 'OVER'}")
    return within


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--gib", type=float, default=20, help="size of the larger data set")
    parser.add_argument("--scratch", type=Path, help="a folder with three times that free")
    parser.add_argument("--gpu", action="store_true", help="one GPU worker, not two on CPUs")
    parser.add_argument("--at-once", action="store_true", help="run the models side by side")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(unknown)}")
    models, cluster = options.models or list(MODELS), ON_A_GPU if options.gpu else ON_CPUS
    if options.gpu:
        pynvml.nvmlInit()
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        scratch, rows = Path(name), -(-int(options.gib * 2**30) // (4 * COLUMNS * FILES))
        (whole := scratch / "whole").mkdir()
        write_rows(tenth := scratch / "tenth.parquet", rows, seed=1)
        for number in range(FILES):
            os.link(tenth, whole / f"part-{number}.parquet")
        write_rows(scratch / "queries.parquet", QUERIES, seed=2)
        say(f"{rows * FILES:,} rows, {tenth.stat().st_size * FILES / 2**30:.2f} GiB in files")

        def measure(model: str) -> bool:
            within = [stays_within_limits(model, each, scratch, cluster) for each in (tenth, whole)]
            return all(within)

        with ThreadPoolExecutor(len(models) if options.at_once else 1) as pool:
            return 0 if all(list(pool.map(measure, models))) else 1


if __name__ == "__main__":
    sys.exit(main())
