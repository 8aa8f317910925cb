"""Whether there is enough data for the model that a job asks for."""

import numpy as np

from relight.core.errors import InputError
from relight.core.job import Job
from relight.core.model_spec import KMeansSpec, KNNSpec, ModelSpec, PCASpec, XGBoostSpec
from relight.data.base import Dataset

STEP_BYTES = 8 * 2**20


def rows_needed(model: ModelSpec) -> tuple[int, str]:
    """How many, and for what."""
    if isinstance(model, KMeansSpec):
        return model.n_clusters, f"model.n_clusters = {model.n_clusters:,}"
    if isinstance(model, PCASpec):
        return model.fewest_components, f"model.n_components = {model.n_components:,}"
    if isinstance(model, KNNSpec):
        needed = model.n_neighbors + (not model.include_self)
        return needed, f"model.n_neighbors = {model.n_neighbors:,}"
    return 1, "Training"


def check_rows(model: ModelSpec, rows: int, which: str = "") -> None:
    needed, reason = rows_needed(model)
    if rows < needed:
        raise InputError(
            f"{reason} needs {needed:,} or more rows, but the data has {rows:,}{which}."
        )


def check_features(model: ModelSpec, features: int) -> None:
    if isinstance(model, PCASpec) and model.n_components > features:
        raise InputError(
            f"model.n_components = {model.n_components:,} is more than the data's "
            f"{features:,} features."
        )


def check_dataset(job: Job, dataset: Dataset) -> None:
    """Counts the rows that the fit may use, reading no further than it must."""
    check_features(job.model, len(dataset.schema.features))
    check_rows(job.model, dataset.rows)
    if not job.test_fraction and dataset.schema.missing != "drop":
        return
    needed, _ = rows_needed(job.model)
    count = start = 0
    while count < needed and start < dataset.rows:
        step = min(max(2 * needed, 100, start), int(STEP_BYTES / dataset.row_bytes) + 1)
        batch = dataset.block(start, min(start + step, dataset.rows)).read(split=True)
        kept = np.asarray(batch.split) >= job.test_fraction
        if batch.usable is not None:
            kept &= batch.usable
        if isinstance(job.model, XGBoostSpec) and batch.target is not None:
            kept &= ~np.isnan(batch.target)
        count, start = count + int(kept.sum()), start + step
    check_rows(job.model, count, " that are complete and not held out by data.test_fraction")
