"""Races the 15-neighbour graph at a stated recall against other libraries.

    python benchmarks/recall.py cpu --peers PYTHON    # which has pynndescent and faiss-cpu
    python benchmarks/recall.py gpu --peers PYTHON    # which has cuVS

Relight is timed as a whole `relight run` from files, and on CPUs also from memory, as the peers
are. The GPU cases need scikit-image, and 50 GB under --out. The exit code is 1 if a recall is
missed.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import vectors
from graph import describe_stages, say, write_job
from recall_peers import report, timed

from relight.compute.in_process import in_this_process
from relight.core.arrays import module_for
from relight.core.plan import Plan
from relight.data.readers import scanning
from relight.job.as_work import open_source
from relight.job.spec import Job
from relight.models.base import CheckpointPace, FitRequest
from relight.models.knn.engine import KNNEngine
from relight.models.knn.graph import load_graph
from relight.models.stored import model_from
from relight.store.folder import Folder

CASES = {
    "cpu": {
        "topics": partial(vectors.topics, rows=200_000, columns=128),
        "patches": vectors.grey_patches,
    },
    "gpu": {
        "topics7m": partial(vectors.topics, rows=7_079_327, columns=768),
        "patches": vectors.patches,
    },
}
RECALL = {"cpu": 0.95, "gpu": 0.99}
PEERS = {"cpu": ["faiss_ivf", "pynndescent"], "gpu": ["cuvs"]}
PR_SET_CHILD_SUBREAPER = 36


def children_seconds():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return sum(os.times()[2:4])


def whole_job(job, rows, folder):
    """The checked rows' neighbours, and the wall and CPU seconds."""
    with tempfile.TemporaryDirectory(dir=folder) as name:
        path, out = Path(name, "graph.toml"), Path(name, "run")
        write_job(path, job)
        began, cpu = time.time(), children_seconds()
        command = [sys.executable, "-m", "relight", "run", path, "--out", out]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.time() - began, children_seconds() - cpu
        describe_stages(out, began, began + seconds[0])
        return load_graph(out).indices.reshape(-1, vectors.NEIGHBORS)[rows], seconds


def from_memory(job, folder):
    """The same engine in this process, with no cluster and no Prefect. It stores its model too."""
    job = Job(**job)
    dataset = open_source(job).scan(scanning.in_this_process)
    plan = Plan(engine="blockwise", device="cpu", protocol="tcp", n_workers=1)
    engine = KNNEngine(in_this_process(plan, 0))
    with tempfile.TemporaryDirectory(dir=folder) as name:
        pace = CheckpointPace(None, np.inf)
        steps = engine.fit(FitRequest(job.model, dataset, 0, None, pace, Folder(name)))
        try:
            while True:
                next(steps)
        except StopIteration as end:
            model = model_from(Folder(name), job.model, dataset.schema, end.value, {})
        index, probes = engine.cell_index(model.cell_files), model.state.meta["probes"]
        search = partial(index.from_driver.search, probes, k=vectors.NEIGHBORS + 1)
        blocks = dataset.blocks(index.chunk_rows(dataset.rows, dataset.row_bytes, probes))
        return np.concatenate([search(block.read().features)[0] for block in blocks])


def race(name, device, options, folder):
    path, reach, wanted = folder / f"{name}.npy", folder / "reach.npy", RECALL[device]
    CASES[device][name](path)
    x, xp = np.load(path, mmap_mode="r"), module_for(device)
    np.save(reach, limits := vectors.reach(x, xp))
    if device == "gpu":
        xp.get_default_memory_pool().free_all_blocks()
    say(f"{name}: {x.shape[0]:,} x {x.shape[1]} at recall {wanted}")
    job = {
        "data": {"kind": "files", "path": str(path)},
        "model": {"kind": "knn", "n_neighbors": vectors.NEIGHBORS, "recall": wanted},
        "cluster": {"device": device},
        "recovery": {"allow_cpu": device == "cpu"},
    }
    jobs, rows, shares = {"whole job": job}, vectors.checked_rows(x), []
    if name == "topics7m":
        limited = job["cluster"] | {"gpu_memory_limit": "20GiB"}
        jobs["whole job in 20 GiB"] = job | {"cluster": limited}
    for title, each in jobs.items():
        found, seconds = whole_job(each, rows, folder)
        shares.append(vectors.recall(x, limits, found))
        report(f"Relight, {title}", seconds, shares[-1])
    if device == "cpu":
        np.save(folder / "warm-up.npy", x[:5000])
        from_memory(job | {"data": {"kind": "files", "path": str(folder / "warm-up.npy")}}, folder)
        found, seconds = timed(from_memory, job, folder)
        report("Relight, in one process", seconds, vectors.recall(x, limits, found[rows]))
    for peer in PEERS[device] if options.peers else ():
        script = Path(__file__).with_name("recall_peers.py")
        subprocess.run([options.peers, script, peer, path, reach, str(wanted)], check=False)
    path.unlink()
    return min(shares) >= wanted


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("device", choices=CASES)
    parser.add_argument("cases", nargs="*", help="some of the device's cases")
    parser.add_argument("--peers", help="the Python of an environment that has the peers")
    parser.add_argument("--out", type=Path, help="the folder for the vectors and the runs")
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # So that orphans' CPU time counts too.
    with tempfile.TemporaryDirectory(dir=options.out) as folder:
        names = options.cases or CASES[options.device]
        held = [race(name, options.device, options, Path(folder)) for name in names]
    sys.exit(0 if all(held) else 1)


if __name__ == "__main__":
    main()
