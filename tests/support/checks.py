"""Running health checks in tests, and probes that misbehave."""

import ctypes
import os
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from relight.cluster.checks.context import CheckContext
from relight.cluster.checks.probes import xgboost_collective
from relight.cluster.checks.suite import run_checks
from relight.models.catalog import DECLARATIONS


def engine_of(name, kind=None):
    kind = kind or ("xgboost" if name == "xgboost" else "kmeans")
    return next(each for each in DECLARATIONS[kind].engines if each.name == name)


def checked(compute, *, kind=None, paths=(), output=None, everything=False, patience=1.0):
    """Results by name."""
    announced = []
    context = CheckContext(
        compute, engine_of(compute.plan.engine, kind), list(paths), output, patience
    )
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


def interrupt_the_first_handshake(seat):
    """XGBoost's probe. Signals reach rank 0 while it waits for rank 1, until it has failed once."""
    from support.boosting import hold_the_next_handshake

    def pester():
        while not broken.exists():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            time.sleep(0.5)

    broken = Path(os.environ["BROKEN_HANDSHAKE"])
    if not broken.exists():
        hold_the_next_handshake(broken, late=seat.rank == 1)
        signal.signal(signal.SIGUSR1, lambda *_: None)
        if seat.rank == 0:
            threading.Thread(target=pester, daemon=True).start()
    yield from xgboost_collective(seat)
