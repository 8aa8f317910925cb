"""Run every model through the CLI on data far larger than its workers' memory, and on a tenth.

    python benchmarks/streaming.py [MODEL ...] [--gib 4] [--gpu] [--scratch DIR] [--json]

It fails if a job needs a second attempt or loses rows, if peak memory grows by more than half, or
if KMeans or PCA takes more than 12 times as long.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from relight.cluster.gpus import visible_gpus

MODELS = {
    "kmeans": "n_clusters = 16\nmax_iter = 5\ntol = 0",
    "pca": "n_components = 10",
    "knn": "n_neighbors = 15",
    "xgboost": "rounds = 5",
}
COLUMNS, FILES, ROW_GROUP, QUERIES = 256, 10, 50_000, 1000
ON_A_GPU = ("cluster.device=gpu", "cluster.memory_limit=2GiB", "cluster.gpu_memory_limit=512MiB")
CLUSTER = ("cluster.device=cpu", "cluster.n_workers=2", "cluster.memory_limit=1GiB")
MOST_MEMORY_GROWTH, MOST_TIME_GROWTH = 1.5, 12


@dataclass
class Measure:
    seconds: float = 0
    worker_mib: float = 0
    driver_mib: float = 0
    gpu_mib: float = 0
    """Beyond what the card held when the cluster was up, which is the CUDA context."""


def write_rows(path: Path, rows: int, seed: int) -> None:
    centers = np.random.default_rng(0).normal(0, 3, (COLUMNS, 16)).astype(np.float32)
    rng, names = np.random.default_rng(seed), [*(f"x{i}" for i in range(COLUMNS)), "y"]
    schema = pa.schema([(name, pa.float32()) for name in names])
    path.parent.mkdir(exist_ok=True)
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


def gpu_mib() -> float:
    return sum(gpu.total - gpu.free for gpu in visible_gpus()[:1]) / 2**20


def relight(arguments: list[str | Path], out: Path, measure: Measure, cluster: tuple) -> None:
    program = Path(sys.executable).with_name("relight")
    settings = [f"--set={setting}" for setting in cluster]
    peaks: dict[int, float] = {}
    on_card: list[tuple[float, float]] = []
    drivers, started = set(), time.monotonic()
    with (
        tempfile.TemporaryFile("w+") as log,
        psutil.Popen(
            [program, *arguments, "--out", out, *settings], stdout=log, stderr=subprocess.STDOUT
        ) as process,
    ):
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                for child in process.children(recursive=True):
                    peaks[child.pid] = max(peaks.get(child.pid, 0), peak_mib(child.pid))
                    if "relight.supervisor.attempt.process" in child.cmdline():
                        drivers.add(child.pid)
            for _ in range(10):
                on_card.append((time.time(), gpu_mib()))
                time.sleep(0.02)
        measure.seconds += time.monotonic() - started
        if process.returncode or len(json.loads((out / "result.json").read_text())["attempts"]) > 1:
            log.seek(0)
            sys.exit(f"{log.read()}\n{out.name} did not finish in one attempt")
    events = list(map(json.loads, (out / "events.jsonl").read_text().splitlines()))
    loading = next(e["time"] for e in events if e.get("stage") == "data")
    idle = max(used for at, used in on_card if at <= loading)
    measure.gpu_mib = max(measure.gpu_mib, *(used - idle for _, used in on_card))
    workers = {w["pid"] for e in events if e["event"] == "cluster-up" for w in e["workers"]}
    measure.worker_mib = max(measure.worker_mib, *(peaks[pid] for pid in workers))
    measure.driver_mib = max(measure.driver_mib, *(peaks[pid] for pid in drivers - workers))


def run(model: str, data: Path, scratch: Path, cluster: tuple) -> Measure:
    measure, job, runs = Measure(), scratch / "job.toml", scratch / "runs"
    out = runs / f"{model}-{data.stem}"
    write_job(job, model, data)
    relight(["run", job], out, measure, cluster)
    if model == "knn":
        stored, data, out = out / "model", scratch / "queries.parquet", runs / "queries"
        relight(["predict", stored, data], out, measure, cluster)
    if ds.dataset(out / "predictions").count_rows() != ds.dataset(data).count_rows():
        sys.exit(f"{model} did not predict every row once")
    shutil.rmtree(runs)
    return measure


def within_bounds(model: str, tenth: Measure, whole: Measure) -> bool:
    growth = max(whole.worker_mib / tenth.worker_mib, whole.driver_mib / tenth.driver_mib)
    timely = model in ("knn", "xgboost") or whole.seconds <= MOST_TIME_GROWTH * tenth.seconds
    return growth <= MOST_MEMORY_GROWTH and timely


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--gib", type=float, default=4, help="size of the larger data set")
    parser.add_argument("--scratch", type=Path, help="a folder with three times that free")
    parser.add_argument("--gpu", action="store_true", help="one GPU worker, with 512 MiB there")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(unknown)}")
    results, cluster = [], ON_A_GPU if options.gpu else CLUSTER
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        scratch, rows = Path(name), -(-int(options.gib * 2**30) // (4 * COLUMNS * FILES))
        files = [scratch / f"whole/part-{number}.parquet" for number in range(FILES)]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            list(pool.map(write_rows, files, [rows] * FILES, range(1, 1 + FILES)))
        write_rows(scratch / "queries.parquet", QUERIES, seed=1 + FILES)
        size = sum(path.stat().st_size for path in files) / 2**30
        print(f"{rows * FILES:,} rows, {size:.2f} GiB on disk", file=sys.stderr)
        for model in options.models or MODELS:
            tenth, whole = (
                run(model, data, scratch, cluster) for data in (files[0], files[0].parent)
            )
            ok = within_bounds(model, tenth, whole)
            results.append(
                {"name": model, "tenth": asdict(tenth), "whole": asdict(whole), "ok": ok}
            )
            cells = [
                f"{key} {small:.0f} -> {large:.0f} ({large / small:.2f}x)"
                for (key, small), large in zip(
                    asdict(tenth).items(), asdict(whole).values(), strict=True
                )
                if small
            ]
            print(f"{model:8}", *cells, "ok" if ok else "OVER", sep="  ", file=sys.stderr)
    if options.json:
        print(json.dumps(results, indent=1))
    return 0 if all(result["ok"] for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
