"""Times Relight's kernels beside their peers, on the same data, and checks the answers.

    python benchmarks/run.py cpu|gpu [--json] [--only NAME]... [--one-core] [--unclustered]

Details go to stderr. The exit code is 1 if one of Relight's answers is not accurate enough.
"""

import argparse
import json
import os
import sys
import time
import warnings
from dataclasses import replace
from functools import partial
from importlib import import_module

from cases import CASES
from peers import PEERS
from threadpoolctl import threadpool_info, threadpool_limits
from timing import Ceilings, median_times


def log(text):
    print(text, file=sys.stderr, flush=True)


def importable_peers(device):
    # FAISS bundles an OpenBLAS too old to know recent CPUs: give it the kernels that NumPy's chose.
    for library in threadpool_info():
        if library.get("architecture") == "SkylakeX":
            os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX")
    warnings.filterwarnings("ignore", "Number of distinct clusters")
    found = []
    for peer in PEERS[device]:
        try:
            import_module(peer.module)
        except ImportError as error:
            log(f"skipping {peer.name}: {error}")
        else:
            found.append(peer)
    return found


def measure(case, device, peers, ceilings, timer):
    """The case's row of results, and whether Relight's answer was accurate."""
    inputs = case.inputs(device)
    runs = {"Relight": case.relight(device, *inputs)}
    runs |= {p.name: getattr(p, case.model)(*inputs) for p in peers if hasattr(p, case.model)}
    seconds, answers = case.time(runs, timer)
    errors = case.errors(answers, *inputs)
    floor = case.floor(ceilings)
    log(f"{case.name}: floor {1000 * floor:.2f} ms")
    for name, taken in seconds.items():
        log(
            f"  {name:13}{1000 * taken:10.2f} ms {taken / seconds['Relight']:7.2f} x Relight"
            f"{taken / floor:8.1f} x floor   {case.error_name} {errors[name]:.1e}"
        )
    relight = seconds.pop("Relight")
    peer = min(seconds, key=seconds.get, default=None)
    row = {"name": case.name, "relight_s": relight, "peer": peer, "peer_s": seconds.get(peer)}
    return row, errors["Relight"] <= 1e-4


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("device", choices=list(CASES))
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument(
        "--only", action="append", metavar="NAME", help="run the cases whose names start so"
    )
    parser.add_argument(
        "--one-core", action="store_true", help="use one thread and CPU time, for a busy machine"
    )
    parser.add_argument("--unclustered", action="store_true", help="draw rows from one Gaussian")
    options = parser.parse_args()
    cases = [replace(case, clustered=not options.unclustered) for case in CASES[options.device]]
    chosen = [case for case in cases if case.name.startswith(tuple(options.only or [""]))]
    if not chosen:
        parser.error(f"no such case; choose from {', '.join(case.name for case in cases)}")
    peers = importable_peers(options.device)
    if options.one_core:
        threadpool_limits(1)
    clock = time.process_time if options.one_core else time.perf_counter
    timer = partial(median_times, device=options.device, clock=clock)
    try:
        ceilings = Ceilings.measure(options.device, timer)
    except ImportError as error:
        parser.error(f"the GPU cases need CuPy: {error}")
    log(ceilings)
    results = [measure(case, options.device, peers, ceilings, timer) for case in chosen]

    if options.json:
        print(json.dumps([row for row, _ in results], indent=2))
    else:
        for row, _ in results:
            against = row["peer"] and f"{row['peer_s'] / row['relight_s']:.2f} x {row['peer']}"
            print(f"{row['name']:24}{1000 * row['relight_s']:10.2f} ms  {against or 'no peer'}")
    wrong = [row["name"] for row, accurate in results if not accurate]
    sys.exit(f"inaccurate answers: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
