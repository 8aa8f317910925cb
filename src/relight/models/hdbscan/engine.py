"""An exact HDBSCAN, on the CPUs of one worker."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from relight.cluster.machine import usable_cores
from relight.core import arrays
from relight.models.base import Fit, FitRequest, Step
from relight.models.hdbscan.declaration import HDBSCAN, HDBSCANSpec
from relight.models.whole.clusters import NOISE, by_size, clustering
from relight.models.whole.engine import WholeEngine, use_every_core
from relight.models.whole.rows import WholeRows
from relight.store.bundle import Bundle

STEPS = 2
"""The spanning tree, and then its clusters."""


class HDBSCANEngine(WholeEngine):
    declared = HDBSCAN()

    def fit(self, request: FitRequest) -> Fit:
        spec, dataset = request.spec, request.dataset
        assert isinstance(spec, HDBSCANSpec)
        self.declared.needs(spec).check_features(len(dataset.schema.features))
        yield (start := Step(0, STEPS))
        found = yield from self.long_call(dataset, start, _cluster, spec, self.gather(request))
        state: Bundle = found.result()
        if not state.meta["metrics"]["clusters"]:
            self.compute.notify(
                "HDBSCAN found no two clusters, so every row is noise. A smaller min_cluster_size "
                "or min_samples may find some."
            )
        yield Step(STEPS, STEPS)
        return state


def _cluster(tell: Callable[[int], None], spec: HDBSCANSpec, rows: WholeRows) -> Bundle:
    from fast_hdbscan.hdbscan import clusters_from_spanning_tree

    from relight.models.hdbscan.spanning import spanning_tree

    use_every_core()
    # It works in float32, which must hold the differences and their squares.
    points = rows.features - arrays.central_point(rows.features)
    scale = float(arrays.power_of_two_below(abs(points).max() or 1))
    with ThreadPoolExecutor(usable_cores()) as pool:
        tree, reach = spanning_tree((points / scale).astype(np.float32), spec.neighbors, pool)
    tell(1)
    found, certainty, *_ = clusters_from_spanning_tree(tree, min_cluster_size=spec.min_cluster_size)
    labels = by_size(found)
    noise = float(np.mean(labels == NOISE))
    state = clustering(rows, labels, -reach, {"clustered_share": 1 - noise, "noise_share": noise})
    # The longest link that holds each cluster together. Noise takes the last place.
    limits, ends = np.zeros(labels.max() + 2), labels[tree[:, :2].astype(np.intp)]
    inner = ends[:, 0] == ends[:, 1]
    np.maximum.at(limits, ends[inner, 0], scale * tree[inner, 2])
    state.arrays |= {
        "points": rows.features,
        "probabilities": rows.spread(certainty.astype(np.float32), 0),
        "limits": limits,
    }
    return state
