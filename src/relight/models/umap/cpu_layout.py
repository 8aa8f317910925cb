"""A graph's map, by umap-learn."""

import io
from collections.abc import Callable

import numpy as np

from relight.core.arrays import Array
from relight.models.umap.declaration import UMAPSpec
from relight.models.whole.engine import use_every_core
from relight.models.whole.links import connectivities
from relight.models.whole.rows import WholeRows

MOST_FOR_ONE_CORE = 50_000
"""umap-learn's classic layout splits fewer small clusters. Its newer one uses every core."""
AVERAGINGS = 400


def lay_out(tell: Callable[[int], None], spec: UMAPSpec, rows: WholeRows) -> Array:
    from umap.umap_ import find_ab_params, simplicial_set_embedding

    assert rows.neighbors is not None
    use_every_core()
    random = np.random.RandomState(spec.seed)
    a, b = find_ab_params(1.0, spec.min_dist)
    graph, small = connectivities(rows.neighbors, rows.features), len(rows) <= MOST_FOR_ONE_CORE
    # The data may be too large for one worker. It would only turn a large graph's coarse layout.
    start = random.standard_normal((len(rows), spec.n_components))
    places, _ = simplicial_set_embedding(
        data=(_averaged(graph, start) if small else start).astype(np.float32),
        graph=graph,
        n_components=spec.n_components,
        initial_alpha=1.0,
        a=a,
        b=b,
        gamma=1.0,
        negative_sample_rate=5,
        n_epochs=spec.epochs_for(len(rows)),
        init="recursive",
        random_state=random,
        metric="euclidean",
        metric_kwds={},
        densmap=False,
        densmap_kwds={},
        output_dens=False,
        compatibility_layout=small,
        tqdm_kwds={"disable": False, "file": _Epochs(tell), "bar_format": "{n}"},
    )
    return np.asarray(places, np.float32)


def _averaged(graph: Array, start: Array) -> Array:
    """A small graph starts right at these places, and tears if neighbours lie far apart."""
    places, weights = start, np.asarray(graph.sum(axis=1)).reshape(-1, 1).clip(1e-9)
    for _ in range(AVERAGINGS):
        places = (places + graph @ places / weights) / 2
    return places - places.mean(axis=0) + 1e-6 * start  # Rows must not all meet in one point.


class _Epochs(io.StringIO):
    """A progress bar is the only news that umap-learn gives."""

    def __init__(self, tell: Callable[[int], None]) -> None:
        super().__init__()
        self._tell = tell

    def write(self, text: str) -> int:
        if text.strip().isdigit():
            self._tell(int(text))
        return len(text)
