"""A fitted KMeans model."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from relight.core.plan import Device
from relight.data.base import Batch, Schema
from relight.engines.base import Model
from relight.engines.rows import View, rows_of
from relight.engines.scaling import Floats, Scaling, read_only
from relight.kernels import arrays
from relight.kernels.kmeans import KMeansRows
from relight.store.bundle import Bundle


class KMeansModel(Model):
    kind = "kmeans"

    @property
    def centers(self) -> Floats:
        """One row per cluster, in the data's own units."""
        return read_only(self.state.arrays["centers"])

    @property
    def n_iter(self) -> int:
        return len(self.state.meta["history"])

    @property
    def scaling(self) -> Scaling:
        return Scaling.stored_in(self.state)

    def in_terms_of(self, rival: Model) -> Model:
        """Each standardises by its own night's data, which alone would move its inertia."""
        assert isinstance(rival, KMeansModel)
        order = self.columns_in(rival)
        if order is None or not (self.scaling.arrays or rival.scaling.arrays):
            return self
        scale = np.ones(len(order)) if rival.scaling.scale is None else rival.scaling.scale[order]
        # An offset moves no distance, and its own suits the way that it reads the columns.
        units = {"offset": np.zeros(len(order)), **self.state.arrays, "scale": scale}
        return replace(self, state=replace(self.state, arrays=units))

    def apply(self, batch: Batch, device: Device) -> pa.Table:
        rows = rows_of(batch, View(scaling=self.scaling), device)
        centers = self.scaling.apply(self.state.arrays["centers"])
        labels, _ = KMeansRows(rows.features, device).assign(centers)
        return rows.table({"prediction": arrays.to_host(labels)})


def renumber(state: Bundle, champion: Model, schema: Schema | None = None) -> Bundle:
    """A KMeans state whose clusters take the numbers of the champion's nearest ones.

    Clusters with no partner, or whose partner's number is too high, take the numbers left over.
    Given the state's `schema`, centres are compared on the features that both models have.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    if not isinstance(champion, KMeansModel):
        return state
    centers = ours = state.arrays["centers"]
    theirs, scale = champion.centers, state.arrays.get("scale", np.ones(ours.shape[1]))
    if schema is not None:
        column = {name: index for index, name in enumerate(champion.feature_names)}
        shared = [i for i, feature in enumerate(schema.features) if feature.name in column]
        ours, theirs = ours[:, shared], theirs[:, [column[schema.features[i].name] for i in shared]]
        scale = scale[shared]
    if ours.shape[1] != theirs.shape[1] or not ours.size:
        return state
    clusters, numbers = linear_sum_assignment(cdist(ours / scale, theirs / scale, "sqeuclidean"))
    order = np.full(len(centers), -1)
    order[numbers[numbers < len(order)]] = clusters[numbers < len(order)]
    order[order < 0] = np.setdiff1d(np.arange(len(order)), order)
    return replace(state, arrays={**state.arrays, "centers": centers[order]})
