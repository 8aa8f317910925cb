"""A graph's map, by umap-learn or by cuML."""

import io
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from relight.core import arrays
from relight.core.arrays import Array
from relight.models.umap.declaration import UMAPSpec
from relight.models.whole.engine import use_every_core
from relight.models.whole.links import connectivities
from relight.models.whole.rows import WholeRows

Places = NDArray[np.float32]
MOST_FOR_ONE_CORE = 50_000
"""umap-learn's classic layout splits fewer small clusters. Its newer one uses every core."""
TURNS, AVERAGINGS, SIDE = 60, 5, 10.0


def on_cpus(tell: Callable[[int], None], spec: UMAPSpec, rows: WholeRows) -> Places:
    from umap.umap_ import find_ab_params, simplicial_set_embedding

    assert rows.neighbors is not None
    use_every_core()
    random = np.random.RandomState(spec.seed)
    a, b = find_ab_params(1.0, spec.min_dist)
    places, _ = simplicial_set_embedding(
        # The data would only turn the first, coarse layout, and may be too large for one worker.
        data=random.standard_normal((len(rows), spec.n_components)).astype(np.float32),
        graph=connectivities(rows.neighbors, rows.features),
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
        compatibility_layout=len(rows) <= MOST_FOR_ONE_CORE,
        tqdm_kwds={"disable": False, "file": _Epochs(tell), "bar_format": "{n}"},
    )
    return np.asarray(places, np.float32)


def on_a_gpu(tell: Callable[[int], None], spec: UMAPSpec, rows: WholeRows) -> Places:
    import cupy
    from cuml import UMAP

    assert rows.neighbors is not None
    start = first_places(arrays.to_device(rows.neighbors, "gpu"), spec.n_components, spec.seed)
    # cuML counts each row as its own first neighbour.
    neighbors = cupy.empty((len(rows), 1 + rows.neighbors.shape[1]), np.int64)
    distances = cupy.zeros(neighbors.shape, np.float32)
    neighbors[:, 0] = cupy.arange(len(rows))
    neighbors[:, 1:] = arrays.to_device(rows.neighbors, "gpu")
    distances[:, 1:] = arrays.to_device(rows.features, "gpu")
    mapper = UMAP(
        n_neighbors=neighbors.shape[1],
        n_components=spec.n_components,
        min_dist=spec.min_dist,
        n_epochs=spec.epochs_for(len(rows)),
        random_state=spec.seed,
        init=start,
        force_serial_epochs=True,  # As from its own start. The other way throws rows far out.
        precomputed_knn=(neighbors, distances),
        output_type="numpy",
    )
    # With a graph, it reads only the number of rows from the data.
    return np.asarray(mapper.fit_transform(cupy.zeros((len(rows), 2), np.float32)), np.float32)


def first_places(neighbors: Array, axes: int, seed: int) -> Array:
    """Random places, averaged among neighbours until near rows lie together.

    cuML's own spectral start is not the same from one run to the next, whatever its seed.
    """
    xp, (count, width) = arrays.array_module(neighbors), neighbors.shape
    places = xp.asarray(np.random.default_rng(seed).standard_normal((count, axes), np.float32))
    columns = xp.ascontiguousarray(neighbors.T)
    for _ in range(TURNS):
        for _ in range(AVERAGINGS):
            total = places * np.float32(1 + width / 4)
            for column in columns:
                total += places.take(column, axis=0)
            places = total / np.float32(2 ** width.bit_length())
        # The axes would change in size, and all turn the same way.
        places -= places.mean(axis=0)
        spread = arrays.to_host(places.T @ places).astype(np.float64) / count
        spread += np.eye(axes) * (1e-5 * spread.trace() + 1e-30)
        places = places @ xp.asarray(np.linalg.inv(np.linalg.cholesky(spread)).T, np.float32)
    # By rank, or a few rows that are cut off would press the others into a dot.
    ranks = xp.empty_like(places)
    for axis in range(axes):
        ranks[xp.argsort(places[:, axis]), axis] = xp.arange(count) * (SIDE / count)
    return ranks


class _Epochs(io.StringIO):
    """A progress bar is the only news that umap-learn gives."""

    def __init__(self, tell: Callable[[int], None]) -> None:
        super().__init__()
        self._tell = tell

    def write(self, text: str) -> int:
        if text.strip().isdigit():
            self._tell(int(text))
        return len(text)
