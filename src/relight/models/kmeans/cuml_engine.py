"""KMeans whose Lloyd iterations run on `cuml.dask`, in segments that a checkpoint can follow."""

import time
from functools import partial

import numpy as np

from relight.compute.cuml_input import as_dask_array, centred, require_room
from relight.compute.rows import Rows
from relight.compute.scaling import ColumnStats, Floats
from relight.compute.shards import Shards
from relight.core import arrays
from relight.models.base import Fit, FitRequest
from relight.models.kmeans.engine import Advance, KMeansEngine
from relight.models.kmeans.lloyd import Segment
from relight.models.kmeans.passes import Points

# Each segment starts NCCL anew, so it should be long beside that.
_FIRST_ITERATIONS = 10
_SEGMENT_SECONDS = 10.0
# cuML also stops on a small gain in inertia, unlike scikit-learn, and it refuses 0.
_NO_TOLERANCE = 1e-30


class CumlKMeansEngine(KMeansEngine):
    def fit(self, request: FitRequest) -> Fit:
        self.reserved = require_room(self.compute, request.dataset.schema, request.dataset.rows, 1)
        return super().fit(request)

    def iterations(
        self, request: FitRequest, shards: Shards[Points], variance: float, tolerance: float
    ) -> Advance:
        if request.dataset.schema.weight:
            self.compute.notify("Relight's own kernels do the iterations, since rows have weights.")
            return super().iterations(request, shards, variance, tolerance)
        from cuml.dask.cluster import KMeans

        client, dtype = self.compute.client, request.dataset.schema.dtype
        origin = shards.fold(Rows.stats, ColumnStats.merge).mean
        x = as_dask_array(shards, partial(centred, origin, dtype, "C"), len(origin), dtype)
        length = _FIRST_ITERATIONS

        def advance(centers: Floats, limit: int) -> Segment:
            nonlocal length
            count, started = min(length, limit), time.monotonic()
            start = (centers - origin).astype(dtype)
            with client.as_current():
                fitted = KMeans(
                    client=client,
                    n_clusters=len(centers),
                    init=start,
                    n_init=1,
                    max_iter=count,
                    tol=_NO_TOLERANCE,
                    random_state=0,
                ).fit(x)
                moved = arrays.to_host(fitted.cluster_centers_).astype(np.float64)
            if count == length and time.monotonic() - started < _SEGMENT_SECONDS / 2:
                length *= 2
            # cuML tells only where a segment ended, so its whole move is held against `tol`.
            shift = float(((moved - start) ** 2).sum())
            done = count if tolerance < 0 else min(count, max(1, int(fitted.n_iter_)))
            losses = [float(fitted.inertia_)] * done
            return Segment(moved + origin, losses, shift, np.empty(0, np.intp))

        return advance
