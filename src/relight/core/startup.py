"""Start processes sooner. Python's collector takes 40% of the time to import Prefect and Dask.

`python -m relight.core.startup MODULE ARGUMENTS...` runs a module with the collector relaxed.
"""

import atexit
import gc
import importlib
import runpy
import sys
from collections.abc import Iterable

WORKER_MODULES = "RELIGHT_WORKER_MODULES"
"""The variable that names what to import before workers are forked."""


def import_quickly(modules: Iterable[str]) -> None:
    """For a process that will hold data: afterwards it collects garbage as usual."""
    gc.disable()
    try:
        for module in modules:
            importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def relax_collector() -> None:
    """For a process that holds no data, and imports as it goes."""
    gc.set_threshold(200_000, 10, 10)
    atexit.register(gc.freeze)


if __name__ == "__main__":
    relax_collector()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
