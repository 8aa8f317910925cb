"""A fitted KMeans model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from relight.compute.rows import View, rows_of
from relight.compute.scaling import Floats, Scaling, read_only
from relight.core import arrays
from relight.core.plan import Device
from relight.core.result import Metrics
from relight.data.base import Batch, Schema
from relight.models.base import Model
from relight.models.kmeans.kernels.rows import KMeansRows
from relight.store.bundle import Bundle


class KMeansModel(Model):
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

    def scores_against(self, rival: Model, score: Callable[[Model], Metrics]) -> Metrics:
        """Its distances are in the rival's units, but its clusters are its own."""
        scores = score(converted := self.in_terms_of(rival))
        if converted is not self and "adjusted_rand" in scores:
            scores["adjusted_rand"] = score(self)["adjusted_rand"]
        return scores

    def pass_on(self, state: Bundle, schema: Schema) -> Bundle:
        """Each cluster takes the number of the nearest of these, on the features that both have.

        Clusters with no partner, or whose partner's number is too high, take the numbers left over.
        """
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial.distance import cdist

        column = {name: index for index, name in enumerate(self.feature_names)}
        shared = [i for i, feature in enumerate(schema.features) if feature.name in column]
        if not shared:
            return state
        centers = state.arrays["centers"]
        scale = state.arrays.get("scale", np.ones(centers.shape[1]))[shared]
        own = self.centers[:, [column[schema.features[i].name] for i in shared]]
        clusters, numbers = linear_sum_assignment(
            cdist(centers[:, shared] / scale, own / scale, "sqeuclidean")
        )
        order = np.full(len(centers), -1)
        order[numbers[numbers < len(order)]] = clusters[numbers < len(order)]
        order[order < 0] = np.setdiff1d(np.arange(len(order)), order)
        return replace(state, arrays={**state.arrays, "centers": centers[order]})

    def apply(self, batch: Batch, device: Device) -> pa.Table:
        rows = rows_of(batch, View(scaling=self.scaling), device)
        centers = self.scaling.apply(self.state.arrays["centers"])
        labels, _ = KMeansRows(rows.features, device).assign(centers)
        return rows.table({"prediction": arrays.to_host(labels)})
