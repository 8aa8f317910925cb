"""KMeans, PCA, neighbour and XGBoost jobs on Dask that survive their cluster.

The names below, the flows and the command line are public. Every module is internal.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from relight.api import load_model, predict, run
    from relight.core.errors import InputError, RelightError, RunFailedError
    from relight.core.job import Job
    from relight.core.job_file import load_job
    from relight.core.result import Result
    from relight.engines.graph import load_graph

__all__ = [
    "InputError",
    "Job",
    "RelightError",
    "Result",
    "RunFailedError",
    "load_graph",
    "load_job",
    "load_model",
    "predict",
    "run",
]

# Imported on first use, so that `relight --help` and every worker start quickly.
_MODULES = {
    "InputError": "core.errors",
    "Job": "core.job",
    "RelightError": "core.errors",
    "Result": "core.result",
    "RunFailedError": "core.errors",
    "load_graph": "engines.graph",
    "load_job": "core.job_file",
    "load_model": "api",
    "predict": "api",
    "run": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'relight' has no attribute {name!r}")
    return resolve_name(f"relight.{_MODULES[name]}:{name}")
