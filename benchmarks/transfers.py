"""What a cluster's TLS costs: `python benchmarks/transfers.py [--device gpu]`.

One worker sends another 1 GiB, over TCP and then with the key that Relight gives a cluster.
"""

import argparse
import statistics
import tempfile
import time
from importlib import import_module
from pathlib import Path

import dask
from distributed import Client, LocalCluster, wait

from relight.cluster.credentials import tls_config, write_key

BYTES, REPEATS = 2**30, 5


def make(module: str):
    return import_module(module).random.random(BYTES // 8)


def seconds(protocol: str, module: str) -> float:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with (
        LocalCluster(n_workers=2, protocol=protocol, **options) as cluster,
        Client(cluster) as client,
    ):
        sender, receiver = client.nthreads()
        times = []
        for _ in range(REPEATS):
            wait(array := client.submit(make, module, workers=[sender], pure=False))
            began = time.perf_counter()
            assert client.submit(len, array, workers=[receiver]).result() == BYTES // 8
            times.append(time.perf_counter() - began)
        return statistics.median(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    module = "cupy" if parser.parse_args().device == "gpu" else "numpy"
    print(f"TCP {seconds('tcp', module):.2f} s")
    with (
        tempfile.TemporaryDirectory() as folder,
        dask.config.set(tls_config(write_key(Path(folder)))),
    ):
        print(f"TLS {seconds('tls', module):.2f} s")
