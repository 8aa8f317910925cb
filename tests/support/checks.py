"""Running health checks in tests, and probes that misbehave."""

import ctypes
import os
import signal
from contextlib import contextmanager

from relight.cluster.checks.suite import CheckContext, run_checks
from relight.core.job import Job

BLOBS = {"kind": "blobs", "n_samples": 100}


def job_of(kind):
    return Job.model_validate({"data": BLOBS, "model": {"kind": kind}})


def checked(compute, *, job=None, paths=(), output=None, everything=False, patience=1.0):
    """Results by name."""
    announced = []
    context = CheckContext(compute, job, list(paths), output, patience)
    results = run_checks(context, everything=everything, on_result=announced.append)
    assert sorted(announced, key=results.index) == results
    return {result.name: result for result in results}


def with_status(results, status):
    return {name: result.evidence for name, result in results.items() if result.status == status}


@contextmanager
def worker_variables(client, variables, workers=None):
    """For variables that the workers do not have yet."""
    client.run(lambda: os.environ.update(variables), workers=workers)
    try:
        yield
    finally:
        client.run(lambda: [os.environ.pop(name) for name in variables], workers=workers)


def hang_holding_the_gil(seat):
    yield os.getpid()
    if seat.rank == 1:
        ctypes.PyDLL(None).pause()
    yield os.getpid()


def crash_while_the_others_wait(seat):
    yield None
    if seat.rank == 1:
        print("last words", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    signal.pause()
