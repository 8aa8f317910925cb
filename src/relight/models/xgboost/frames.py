"""Load blocks onto GPUs as the partitions of a dask-cudf collection."""

from importlib.util import find_spec
from typing import Any

import numpy as np
from distributed import Client, Future
from distributed.comm.addressing import get_address_host

from relight.cluster.compute import Compute
from relight.core.arrays import to_device
from relight.data.base import Batch, Schema
from relight.models.xgboost.rows import ResidentPart, Split, StreamedPart, as_float32, labels
from relight.models.xgboost.training import pinned


def suits_dask_cudf(compute: Compute, schema: Schema) -> bool:
    """A collection needs a GPU on the driver and scheduler too: sure only on a local cluster."""
    local = all(get_address_host(worker) == "127.0.0.1" for worker in compute.workers)
    on_gpu = compute.plan.device == "gpu"
    return on_gpu and local and not schema.sparse and find_spec("dask_cudf") is not None


def load_frames(
    client: Client, worker: str, parts: list[StreamedPart], schema: Schema
) -> list[Future[Any]]:
    """A future ResidentPart for each part, on that worker."""
    import dask.dataframe
    import dask_cudf  # noqa: F401  Makes a collection of cuDF frames a dask-cudf one.

    meta = _as_frame(Batch(0, np.zeros((1, len(schema.features)), np.float32))).iloc[:0]
    collection = dask.dataframe.from_map(_read_frame, parts, meta=meta, enforce_metadata=False)
    partitions = client.futures_of(client.persist(collection, workers=[worker]))
    partitions.sort(key=lambda future: future.key[1])
    return [pinned(client, worker, _sort_frame, frame, parts[0].split) for frame in partitions]


def _read_frame(part: StreamedPart) -> Any:
    return _as_frame(part.read())


def _as_frame(batch: Batch) -> Any:
    import cudf

    frame = cudf_frame(as_float32(batch.features))
    hashes = np.zeros(len(frame)) if batch.split is None else batch.split
    frame["split"] = cudf.Series(hashes)
    frame["target"] = cudf.Series(labels(batch), nan_as_null=False)
    return frame


def _sort_frame(frame: Any, split: Split) -> ResidentPart:
    features = to_device(frame.drop(columns=["split", "target"]).to_cupy(), "gpu")
    target, hashes = frame["target"].to_numpy(), frame["split"].to_numpy()
    return split.sort(Batch(0, features, target, split=hashes))


def cudf_frame(features: Any) -> Any:
    """A dense feature matrix with columns f0, f1 and so on, since XGBoost refuses some names.

    Category codes stay numbers and missing values stay NaN, exactly as on a CPU.
    """
    import cudf

    matrix = to_device(features, "gpu")
    names = [f"f{i}" for i in range(matrix.shape[1])]
    return cudf.DataFrame(matrix, columns=names, nan_as_null=False)
