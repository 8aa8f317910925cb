"""The environment that an attempt's process, and so a local cluster, starts in."""

import os
from pathlib import Path

from prefect.settings import get_current_settings

from relight.cluster.evidence import NCCL_LOGS
from relight.cluster.machine import local_threads
from relight.supervisor.attempt.order import Order
from relight.supervisor.server.process import NO_TELEMETRY

LONGEST_SOCKET_FOLDER = 64
"""Python makes Unix sockets below TMPDIR, and their paths are limited to 107 bytes."""
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def helper_environment() -> dict[str, str]:
    """For a process that talks to this one's Prefect server."""
    # PREFECT__ variables tie a process to the runner that started it. A helper is not that one.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT__")}
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    return NO_TELEMETRY | inherited | settings


def attempt_environment(order: Order, scratch: Path) -> dict[str, str]:
    defaults = {"DASK_LOGGING__DISTRIBUTED": "warning", "PYTHONFAULTHANDLER": "1"}
    own = {
        # Its flow's log goes to the server. The console is for Dask and the native libraries.
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
        "PYTHONUNBUFFERED": "1",
        "RAPIDS_NO_INITIALIZE": "1",
    }
    if order.work.cluster.local:
        defaults |= {"NCCL_DEBUG": "WARN", "NCCL_SOCKET_IFNAME": "lo"}
        own |= dict.fromkeys(THREAD_VARIABLES, str(local_threads(order.plan)))
        own |= {"NCCL_DEBUG_FILE": str(scratch / NCCL_LOGS)}
        if len(os.fsencode(scratch)) <= LONGEST_SOCKET_FOLDER:
            own["TMPDIR"] = str(scratch)  # Then what a killed process leaves there is removed.
        else:
            own["TMPDIR"] = "/tmp"
    return defaults | helper_environment() | own | order.plan.env


def worker_preload(order: Order) -> list[str]:
    """What to import once, before CPU workers are forked. GPU workers must start afresh."""
    if not order.work.cluster.local or order.plan.device == "gpu":
        return []
    modules = ["distributed", "pandas", "relight.supervisor.attempt.subflow"]
    home = getattr(order.steps, "func", order.steps).__module__
    return [*modules, home, *order.work.engine(order.plan.engine).modules]
