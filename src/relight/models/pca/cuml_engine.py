"""PCA on `cuml.dask`."""

from functools import partial
from typing import Any

import numpy as np

from relight.compute.cuml_input import as_dask_array, centred, require_room
from relight.compute.rows import View
from relight.compute.scaling import Floats
from relight.core import arrays
from relight.core.arrays import Array
from relight.models.base import Fit, FitRequest, Step
from relight.models.blockwise import require_rows
from relight.models.pca.declaration import WIDEST_COVARIANCE, PCASpec
from relight.models.pca.engine import PCAEngine
from relight.models.pca.model import pca_state, scale_of


class CumlPCAEngine(PCAEngine):
    def decompose(self, request: FitRequest, spec: PCASpec, width: int) -> Fit:
        """cuML fits in one call, so it makes no checkpoints."""
        dataset, k = request.dataset, spec.fewest_components
        if spec.variance_share:
            why = "keep a share of the variance"
            return (yield from self._leave_to_blockwise(why, request, spec, width))
        if request.resume or not 1 < width <= WIDEST_COVARIANCE:
            why = "continue a checkpoint" if request.resume else f"fit {width:,} features"
            return (yield from self._leave_to_blockwise(why, request, spec, width))
        self.reserved = require_room(self.compute, dataset.schema, dataset.rows, 1)
        view, dtype = View.fitted(request.test_fraction), dataset.schema.dtype
        stats = self.stats(dataset, view)
        require_rows(stats.count, k, f"model.n_components = {k}")
        if not stats.squares.any():
            return (yield from self._leave_to_blockwise("fit constant data", request, spec, width))
        yield Step(0, 1)
        from cuml.dask.decomposition import PCA

        client, scale = self.compute.client, scale_of(stats, spec.standardize)
        convert = partial(_standardized, stats.mean, scale, dtype)
        x = as_dask_array(self.shards(dataset, view), convert, width, dtype)
        with client.as_current():
            fitted = PCA(client=client, n_components=k, svd_solver="full").fit(x)
        variance, components = client.submit(
            _results, fitted.internal_model, workers=self.compute.workers, pure=False
        ).result()
        yield Step(1, 1)
        return pca_state(stats, scale, variance * (stats.count - 1), components)

    def _leave_to_blockwise(self, why: str, request: FitRequest, spec: PCASpec, width: int) -> Fit:
        self.compute.notify(f"cuML's PCA cannot {why}, so the blockwise method does it.")
        return super().decompose(request, spec, width)


def _standardized(mean: Floats, scale: Floats, dtype: str, x: Array) -> Array:
    # In the column order that cuML wants, or it would make another copy.
    copy = centred(mean, dtype, "F", x)
    copy /= arrays.array_module(x).asarray(scale, dtype=dtype)
    return copy


def _results(model: Any) -> list[Floats]:
    found = model.explained_variance_, model.components_
    return [np.array(arrays.to_host(array), np.float64) for array in found]
