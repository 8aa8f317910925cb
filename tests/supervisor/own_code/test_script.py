"""`relight exec` protects a script that knows nothing of it."""

import gzip
import json

import pytest

from support.runs import Command

pytestmark = pytest.mark.usefixtures("prefect_url")

ON_A_BARE_CLIENT = """
import atexit, gzip, os, pathlib, signal, sys, threading
from distributed import Client
import beside

with Client() as client:
    if not (struck := pathlib.Path("struck")).exists():
        struck.touch()
        client.submit(lambda: os.kill(os.getpid(), signal.SIGKILL)).result()
    print(len(client.nthreads()), client.submit(beside.double, 21).result(), sys.argv[1:])
print("to stderr", file=sys.stderr)
left_open = gzip.open("left-open.gz", "wt")
def write(word):
    left_open.write(word)
threading.Timer(0.5, write, ["late, "]).start()
atexit.register(write, "and last")
sys.exit(7)
"""
ON_ITS_OWN_CLUSTER = """
import os
from distributed import Client, LocalCluster

def reduce():
    if "NCCL_P2P_DISABLE" not in os.environ:
        raise RuntimeError("NCCL error encountered: unhandled system error")
    return 42

if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        print(client.submit(reduce).result())
"""


def executed(folder, source, *arguments, code=0, device="cpu"):
    (folder / "script.py").write_text(source)
    flags = [
        "--out",
        folder / "run",
        "--set",
        "cluster.n_workers=1",
        "--set",
        f"cluster.device={device}",
    ]
    done = Command("exec", *flags, "script.py", *arguments, cwd=folder).finish(code)
    assert not done.processes()
    result = json.loads((folder / "run/result.json").read_text())
    return done, [each["cause"] for each in result["attempts"]]


def test_a_bare_client_is_on_our_cluster_and_the_scripts_ending_passes_through(tmp_path):
    (tmp_path / "beside.py").write_text("def double(x):\n    return 2 * x\n")
    done, causes = executed(tmp_path, ON_A_BARE_CLIENT, "--out", "a b", code=7)
    assert (done.stdout, causes) == ("1 42 ['--out', 'a b']\n", ["worker-lost", "user-code"])
    assert gzip.decompress((tmp_path / "left-open.gz").read_bytes()) == b"late, and last"
    assert "to stderr\n" in done.stderr and "Traceback" not in done.stderr.split("Restarting")[1]


def test_a_scripts_own_cluster_gets_the_plans_settings(tmp_path):
    done, causes = executed(tmp_path, ON_ITS_OWN_CLUSTER, device="gpu")
    assert (done.stdout, causes) == ("42\n", ["nccl", None])
    assert "starts its own cluster" in done.stderr and "Finished on a fallback" in done.stderr
