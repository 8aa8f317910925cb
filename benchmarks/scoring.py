"""Times `relight predict` with models of the user's own.

    python benchmarks/scoring.py encoder   # beside a bare loop; needs PyTorch and transformers
    python benchmarks/scoring.py ray       # beside Ray Data, as whole processes; needs ray[data]
    python benchmarks/scoring.py memory    # at one and at ten times the rows

It fails if the answers differ.
"""

import argparse
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import scoring_models

from relight.supervisor.server.child import NO_TELEMETRY

WITH_RAY = """
import sys, ray, scoring_models
name, data, out = sys.argv[1:]
ray.init(include_dashboard=False, _node_ip_address="127.0.0.1")
model = getattr(scoring_models, name)
# Actors that reserved every core would leave none for reading and writing.
pool = {"compute": ray.data.ActorPoolStrategy(size=2), "num_cpus": 0.5}
call, how = (lambda frame: model()(frame), {}) if name == "Cheap" else (model, pool)
rows = ray.data.read_parquet(data)
rows.map_batches(call, batch_format="pandas", batch_size=65536, **how).write_parquet(out)
"""


def table(rows, seed):
    rng = np.random.default_rng(seed)
    columns = {f"x{n}": rng.standard_normal(rows, np.float32) for n in range(20)}
    return pd.DataFrame(columns | {"kind": rng.choice(list("abcdefgh"), rows)})


def write_files(folder, count):
    folder.mkdir()
    for number in range(count):
        table(500_000, number).to_parquet(folder / f"{number}.parquet")
    return folder


def predicting(name, data, out):
    model = f"python:{scoring_models.__file__}:{name}"
    return [sys.executable, "-m", "relight", "predict", model, data, "--out", out]


def timed(command, out):
    shutil.rmtree(out, ignore_errors=True)
    started = time.time()
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.time() - started


def encoder(scratch, options):
    rows, data, out = options.rows, scratch / "tokens.parquet", scratch / "out"
    tokens = np.random.default_rng(0).integers(30_000, size=128 * rows, dtype=np.int32)
    lists = pa.ListArray.from_arrays(np.arange(0, tokens.size + 1, 128), tokens)
    pq.write_table(pa.table({"tokens": lists}), data, row_group_size=50_000)
    timed(predicting("Encoder", data, out), out)
    events = map(json.loads, (out / "events.jsonl").read_text().splitlines())
    done = [each for each in events if each["event"] == "chunk-done"]
    first, *steady = [each for each in done if each["start"] >= rows / 8]
    ours = sum(e["stop"] - e["start"] for e in steady) / (steady[-1]["time"] - first["time"])

    model, frame = scoring_models.Encoder(), pd.read_parquet(data).head(rows // 4)
    model(frame.head(2048))
    started = time.time()
    found = [model(frame[at : at + 8192])["prediction"] for at in range(0, len(frame), 8192)]
    bare = len(frame) / (time.time() - started)
    written = pd.read_parquet(out / "predictions", filters=[("row", "<", 200)]).sort_values("row")
    np.testing.assert_allclose(np.stack(written.prediction), found[0][:200], atol=1e-4)
    print(f"rows a second: {ours:,.0f} against {bare:,.0f} in a bare loop, {ours / bare:.2f} x")


def ray(scratch, options):
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    pipeline, some = make_pipeline(encode, HistGradientBoostingClassifier()), table(20_000, 99)
    pipeline.fit(some, some.x0 * some.x1 + (some.kind == "a") > 0)
    (scratch / "pipeline").write_bytes(pickle.dumps(pipeline))
    os.environ.update(PIPELINE_FILE=str(scratch / "pipeline"), RAY_USAGE_STATS_ENABLED="0")
    ours, theirs = scratch / "ours", scratch / "theirs"
    for name, files in (("Pipeline", 8), ("Cheap", 80)):
        data = write_files(scratch / name, files)
        with_ray = [sys.executable, "-c", WITH_RAY, name, data, theirs]
        runs = [
            (timed(predicting(name, data, ours), ours), timed(with_ray, theirs))
            for _ in range(options.repeats)
        ]
        found, peers = (pd.read_parquet(each).prediction for each in (ours / "predictions", theirs))
        direct = getattr(scoring_models, name)()(table(500_000, 0))["prediction"]
        np.testing.assert_array_equal(found[:500_000], direct)
        # Ray keeps no order, and a few of its rows round to the other side of a tree's split.
        assert len(found) == len(peers) and abs(found.mean() - peers.mean()) < 1e-5
        mine, rays = map(median, zip(*runs, strict=True))
        print(f"{name}, {files / 2:g}M rows: {mine:.1f} s against Ray's {rays:.1f} s")
        print(f"  {rays / mine:.2f} x its rows a second", flush=True)


def memory(scratch, _):
    for files in (8, 80):
        data, peak = write_files(scratch / str(files), files), 0
        command = predicting("Cheap", data, scratch / f"out-{files}")
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(each.memory_info().rss for each in family))
                time.sleep(0.1)
        assert not process.returncode
        print(f"{files / 2:g}M rows: all processes together peak at {peak / 2**20:,.0f} MiB")


def main():
    cases = {case.__name__: case for case in (encoder, ray, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=cases)
    parser.add_argument("--rows", type=int, default=400_000, help="for the encoder")
    parser.add_argument("--repeats", type=int, default=3, help="of the race with Ray")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(NO_TELEMETRY | {"RELIGHT_HOME": f"{scratch}/home"})
        cases[options.case](Path(scratch), options)


if __name__ == "__main__":
    main()
