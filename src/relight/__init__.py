"""KMeans, PCA, neighbour and XGBoost jobs on Dask that survive their cluster.

The names below, the flows and the command line are public. Every module is internal.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from relight.api import load_model, predict, run
    from relight.core.errors import InputError, RelightError, RunFailedError
    from relight.core.result import Result
    from relight.estimators.boosting import XGBClassifier, XGBRegressor
    from relight.estimators.kmeans import KMeans
    from relight.estimators.neighbors import NearestNeighbors
    from relight.estimators.pca import PCA
    from relight.job.file import load_job
    from relight.job.spec import Job
    from relight.models.knn.graph import load_graph
    from relight.supervisor.own_code.calls import (
        checkpoint,
        current_plan,
        preempted,
        progress,
        restore,
    )
    from relight.supervisor.own_code.function import supervised

__all__ = [
    "PCA",
    "InputError",
    "Job",
    "KMeans",
    "NearestNeighbors",
    "RelightError",
    "Result",
    "RunFailedError",
    "XGBClassifier",
    "XGBRegressor",
    "checkpoint",
    "current_plan",
    "load_graph",
    "load_job",
    "load_model",
    "predict",
    "preempted",
    "progress",
    "restore",
    "run",
    "supervised",
]

# Imported on first use, so that `relight --help` and every worker start quickly.
_MODULES = {
    "InputError": "core.errors",
    "Job": "job.spec",
    "KMeans": "estimators.kmeans",
    "NearestNeighbors": "estimators.neighbors",
    "PCA": "estimators.pca",
    "RelightError": "core.errors",
    "Result": "core.result",
    "RunFailedError": "core.errors",
    "XGBClassifier": "estimators.boosting",
    "XGBRegressor": "estimators.boosting",
    "load_graph": "models.knn.graph",
    "load_job": "job.file",
    "load_model": "api",
    "predict": "api",
    "run": "api",
    "supervised": "supervisor.own_code.function",
    **dict.fromkeys(
        ("checkpoint", "restore", "progress", "current_plan", "preempted"),
        "supervisor.own_code.calls",
    ),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'relight' has no attribute {name!r}")
    return resolve_name(f"relight.{_MODULES[name]}:{name}")
