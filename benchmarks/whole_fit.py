"""Times whole fits on a one-worker dask-cuda cluster: the blockwise engine beside `cuml.dask`.

    python benchmarks/whole_fit.py [--only NAME]... [--scratch DIR] [--seconds 100]

Each side runs once on a twentieth of the rows, to warm up, and then once on them all. Making the
data is in neither's time. The exit code is 1 if a case fails, or Relight's answer is not accurate.
"""

import argparse
import logging
import os
import sys
import tempfile
import threading
import traceback
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

from cases import CASES
from fits import FITS

from relight.cluster.provision import provision
from relight.cluster.spec import ClusterSpec
from relight.core.plan import Plan
from relight.models.matrix import CUML
from relight.store.folder import Folder

WARM_UP_SHARE = 1 / 20
CASE_SECONDS = 45


def say(text):
    print(text, flush=True)


def start_cluster(device, scratch, cleanup):
    """As a job starts it. Both sides get the memory pool that cuML is given in a job."""
    plan = Plan(engine="cuml", device=device, protocol="tcp", n_workers=1)
    cluster = provision(
        ClusterSpec(device=device),
        CUML,
        plan,
        after_fault=False,
        scratch=scratch,
        notify=say,
        cleanup=cleanup,
    )
    gpu = cluster.workers[0].gpu
    say(f"cluster: {gpu.name if device == 'gpu' else 'CPU'}, {cluster.compute.threads} cores")
    return with_plan(cluster.compute, engine="blockwise")


def with_plan(compute, **changes):
    return replace(compute, plan=compute.plan.model_copy(update=changes))


def scaled(case, share):
    case = replace(case, n=int(case.n * share))
    if case.model == "neighbors":
        case = replace(case, queries=max(2000, int(case.queries * share)))
    return case


def sides(fit):
    return ({"cuml.dask": fit.cuml} if find_spec("cuml") else {}) | {"Relight": fit.relight}


def measure(case, compute, folder):
    """Whether Relight's answer was good enough."""
    # With blocks as much smaller as the data, the warm-up takes the same paths.
    small = with_plan(compute, memory_scale=WARM_UP_SHARE)
    for run in sides(FITS[case.model](scaled(case, WARM_UP_SHARE), small, folder / "a")).values():
        run()
    del run  # It holds the warm-up's data.
    fit, seconds, answers = FITS[case.model](case, compute, folder / "b"), {}, {}
    for name, run in sides(fit).items():
        started = perf_counter()
        answers[name] = run()
        seconds[name] = perf_counter() - started
        say(f"{case.name:24}{name:10}{seconds[name]:8.3f} s")
    if "cuml.dask" in seconds:
        say(f"{case.name:24}Relight is {seconds['cuml.dask'] / seconds['Relight']:.2f} x as fast")
    text, good = fit.check(answers)
    say(f"{case.name:24}{text}{'' if good else '  NOT GOOD ENOUGH'}")
    return good


def within(seconds, function, *arguments):
    """A collective that hangs must not take the other cases with it."""
    outcome = Future()

    def run():
        try:
            outcome.set_result(function(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", action="append", metavar="NAME", help="cases that start so")
    parser.add_argument("--scratch", type=Path, help="where Relight stores its models")
    parser.add_argument("--seconds", type=float, default=100, help="give up after this long")
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--scale", type=float, default=1, help="a share of the rows, for a trial")
    options = parser.parse_args()
    cases = [case for case in CASES["gpu"] if case.name.startswith(tuple(options.only or [""]))]
    if not cases:
        parser.error(f"no such case; choose from {', '.join(c.name for c in CASES['gpu'])}")
    cases.sort(key=lambda case: case.k)  # The slowest comes last, where a deadline costs least.
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "warning")
    logging.getLogger("distributed").setLevel(logging.WARNING)
    started, failed, compute = perf_counter(), [], None
    with tempfile.TemporaryDirectory(dir=options.scratch) as name, ExitStack() as cleanup:
        for case in cases:
            try:
                if (left := options.seconds - (perf_counter() - started)) <= 0:
                    raise TimeoutError("no time is left for this case")
                compute = compute or start_cluster(options.device, Path(name), cleanup)
                arguments = scaled(case, options.scale), compute, Folder(name) / case.name
                if not within(min(left, CASE_SECONDS), measure, *arguments):
                    failed.append(case.name)
            except Exception:
                say(f"{case.name} failed: {traceback.format_exc(limit=-4)}")
                failed.append(case.name)
                compute = None  # A CUDA error can outlast its task.
                cleanup.close()
    say(f"{perf_counter() - started:.0f} s in all")
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
