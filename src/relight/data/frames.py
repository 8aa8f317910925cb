"""Batches as cuDF frames, from which a dask-cudf collection can be assembled."""

from typing import Any

from relight.kernels.arrays import to_device


def cudf_frame(features: Any) -> Any:
    """A dense feature matrix with columns f0, f1 and so on, since XGBoost refuses some names.

    Category codes stay numbers and missing values stay NaN, exactly as on a CPU.
    """
    import cudf

    matrix = to_device(features, "gpu")
    names = [f"f{i}" for i in range(matrix.shape[1])]
    return cudf.DataFrame(matrix, columns=names, nan_as_null=False)
