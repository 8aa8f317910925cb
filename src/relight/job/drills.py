"""The small jobs of `relight doctor --drills`, and the judging of their answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from relight.core.result import Result
from relight.data.readers.scanning import in_this_process
from relight.job.as_work import open_source
from relight.job.file import parse_job
from relight.job.spec import Job
from relight.models.stored import load_model
from relight.store.folder import Folder
from relight.store.own_files import MODEL
from relight.store.predictions import PREDICTIONS
from relight.supervisor.drill import FAULTS

ROWS = 60_000
LEAST_AGREEMENT = 0.999
"""A row that lies between two centres may go to either, on another kind of processor."""
SMALL_LIMITS = {
    "exhaust-memory": ("memory_limit", {"cpu": "1GiB", "gpu": "4GiB"}),
    "exhaust-gpu-memory": ("gpu_memory_limit", {"gpu": "2GiB"}),
}
"""A worker fills these, and not its machine."""


@dataclass(frozen=True)
class Exercise:
    model: dict[str, Any]
    faults: tuple[str, ...]
    metric: str
    tolerance: float
    """By how much that may differ on another plan."""

    @property
    def kind(self) -> str:
        return str(self.model["kind"])

    def job(self, given: Job, folder: Folder, fault: str | None = None, device: str = "") -> Job:
        """On the given job's cluster. The blobs overlap, so that each step changes the model."""
        cluster = given.cluster
        if fault in SMALL_LIMITS:
            key, sizes = SMALL_LIMITS[fault]
            cluster = cluster.model_copy(update={key: sizes[device]})
        name = f"{self.kind}-{(fault or 'clean').replace('@', '-in-')}"
        return parse_job(
            {
                "name": f"drill-{name}",
                "data": {"kind": "blobs", "n_samples": ROWS, "n_features": 8, "cluster_std": 6.0},
                "model": self.model,
                "cluster": cluster,
                "recovery": {"checkpoint_every": 5, "allow_cpu": given.recovery.allow_cpu},
                "output": {"path": (folder / name).url, "chunk_rows": ROWS // 60},
            }
        )


EXERCISES = (
    # Each worker sums by itself, and so the others can go on without one.
    Exercise(
        {"kind": "kmeans", "n_clusters": 24, "max_iter": 100, "tol": 0},
        (*FAULTS, "kill-worker@predict"),
        metric="inertia",
        tolerance=1e-3,
    ),
    # The workers form a collective, which is NCCL's on GPUs.
    Exercise(
        {"kind": "xgboost", "task": "regression", "rounds": 200},
        ("kill-worker", "preempt-worker", "freeze-worker"),
        metric="rmse",
        tolerance=0.02,
    ),
)


def reason_to_spare(job: Job, fault: str, device: str) -> str | None:
    if job.cluster.attached:
        return "Relight harms no cluster that it did not start"
    if fault in SMALL_LIMITS and not job.cluster.local:
        return "only a local worker's limit is sure to hold"
    if fault in SMALL_LIMITS and device not in SMALL_LIMITS[fault][1]:
        return "the job runs on CPUs"
    return None


def doubt_about_clean_run(job: Job, result: Result) -> str | None:
    """The workers' predictions must be those that this machine's CPU gets from their model."""
    dataset = open_source(job).scan(in_this_process)
    model = load_model(Folder(result.path) / MODEL)
    expected = model.apply(dataset.block(0, ROWS).read(), "cpu")["prediction"].to_numpy()
    wrong = _rows_that_differ(_predictions(result), expected)
    if wrong > ROWS * (1 - LEAST_AGREEMENT):
        return f"{wrong:,} of {ROWS:,} predictions differ from those of this machine's CPU"
    return None


def difference(exercise: Exercise, clean: Result, drilled: Result) -> str | None:
    """The same plan must give the same rows. Another takes its sums in another order."""
    found, expected = _predictions(drilled), _predictions(clean)
    if len(found) != len(expected):
        return f"it has {len(found):,} predictions, not {len(expected):,}"
    if drilled.attempts[-1].plan == clean.attempts[-1].plan:
        wrong = _rows_that_differ(found, expected)
        return f"{wrong:,} of {len(found):,} predictions differ" if wrong else None
    ours, theirs = (each.metrics[exercise.metric] for each in (drilled, clean))
    if np.allclose(ours, theirs, rtol=exercise.tolerance, atol=0):
        return None
    return f"its {exercise.metric} is {ours:g}, not {theirs:g}"


def _rows_that_differ(found: Any, expected: Any) -> int:
    if len(found) != len(expected):
        return len(expected)
    return int((~np.isclose(found, expected, rtol=1e-4, atol=1e-4)).sum())


def _predictions(result: Result) -> Any:
    folder = Folder(result.path) / PREDICTIONS
    table = pq.read_table(folder.path(""), columns=["row", "prediction"], filesystem=folder.fs)
    return table.sort_by("row")["prediction"].to_numpy()
