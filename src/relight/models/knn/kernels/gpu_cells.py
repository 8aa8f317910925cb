"""The exact search on a GPU, with each cell as a shard for the queries that want it.

Dense rows share a frame, and no scan is watched, so launches are queued without waiting for any.
"""

from collections.abc import Sequence
from functools import partial

import cupy
import numpy as np

from relight.core import arrays
from relight.core.arrays import Array
from relight.models.knn.kernels import gpu
from relight.models.knn.kernels.points import Frame, Metric, scattered_order
from relight.models.knn.kernels.visits import visitors

scan = partial(gpu.scan, watched=False)


class GpuCells:
    def __init__(
        self, x: Array, tags: Array, members: dict[int, Array], metric: Metric, center: Array | None
    ) -> None:
        """`members` has each cell's rows. Like `tags`, they are on the host."""
        self._cells, self._center = list(members), center
        self._metric: Metric = metric
        tags, order = cupy.asarray(tags), cupy.asarray(np.concatenate(list(members.values())))
        stops = np.cumsum([len(rows) for rows in members.values()]).tolist()
        chosen = (order[start:stop] for start, stop in zip([0, *stops], stops, strict=False))
        self._rows = [(x[rows], tags[rows]) for rows in chosen]
        self.nbytes = sum(arrays.nbytes(rows) + own.nbytes for rows, own in self._rows)
        self._shards: list[gpu.Shard] = []
        if center is None and not arrays.is_sparse(x):
            frame = Frame(x[scattered_order(len(x), cupy)[:256]], metric)
            self._shards = [gpu.Shard(rows, own, metric, frame) for rows, own in self._rows]
            self.nbytes += sum(shard.extra_bytes for shard in self._shards)

    def improve(self, queries: Array, wanted: Array, indices: Array, distances: Array) -> None:
        worst = distances[:, -1]
        radii = (cupy.sqrt(2 * worst) if self._metric == "cosine" else worst) * (1 + 1e-10)
        lists, most = (distances, indices, radii), gpu.most_queries(queries.shape[1])
        in_place = self._shards and not arrays.is_sparse(queries)
        every = gpu.Queries.of(queries, self._metric, *lists) if in_place else None
        for at, members in enumerate(visitors(wanted, self._cells)):
            for span in arrays.spans(len(members), most):
                if every:
                    scan(every._replace(chosen=members[span]), self._shards[at])
                else:
                    self._scan_copies(queries, lists, members[span], at)

    def _scan_copies(self, queries: Array, lists: Sequence[Array], who: Array, at: int) -> None:
        """Sparse rows are made dense for the one visit."""
        metric, center, own = self._metric, self._center, [each[who] for each in lists]
        some = gpu.Queries.of(gpu.dense_rows(queries[who], center), metric, *own)
        for shard in self._shards[at : at + 1] or gpu.dense_shards(*self._rows[at], metric, center):
            scan(some, shard)
        for whole, improved in zip(lists, own, strict=True):
            whole[who] = improved
