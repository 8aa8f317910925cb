"""What is timed: the data, Relight's way to the answer, and the float64 answer to check it by."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from relight.core.arrays import array_module, module_for, scratch_spans, spans, to_host
from relight.models.kmeans.kernels import plain
from relight.models.kmeans.kernels.rows import KMeansRows
from relight.models.knn.kernels.search import Reference, search
from relight.models.pca.kernels.moments import moments, top_eigenpairs


def blobs(n, d, clusters, device):
    """Float32 clusters of unit variance, with centres as in scikit-learn's `make_blobs`."""
    xp = module_for(device)
    if device == "gpu":
        xp.get_default_memory_pool().free_all_blocks()
    random = xp.random.default_rng(0)
    centers = 20 * random.random((clusters, d), dtype=np.float32) - 10
    x = xp.empty((n, d), np.float32)
    for rows in scratch_spans(n, 4 * d, device):
        noise = random.standard_normal(x[rows].shape, dtype=np.float32)
        x[rows] = noise + centers[random.integers(0, clusters, len(noise))]
    return x


@dataclass(frozen=True)
class Case:
    name: str
    n: int
    d: int
    k: int
    clustered: bool = field(default=True, kw_only=True)

    def rows(self, n, clusters, device):
        return blobs(n, self.d, clusters if self.clustered else 1, device)

    def time(self, runs, timer):
        return timer(runs)


def _iterate(lloyd, centers, iterations):
    for _ in range(iterations):
        sums, counts, _ = lloyd(centers)
        centers = np.divide(sums, counts[:, None], out=centers.copy(), where=counts[:, None] > 0)
    return centers, iterations


class KMeans(Case):
    """One iteration: what a fit of six takes beyond a fit of one, so that set-up is left out."""

    model, error_name = "kmeans", "inertia error"

    def inputs(self, device):
        x = self.rows(self.n, self.k, device)
        return x, to_host(x[: self.k]).astype(np.float64)

    def relight(self, device, x, start):
        return lambda iterations: _iterate(KMeansRows(x, device).lloyd, start, iterations)

    def time(self, runs, timer):
        fits = {(name, n): partial(run, n) for name, run in runs.items() for n in (1, 6)}
        seconds, answers = timer(fits)
        each = {n: (seconds[n, 6] - seconds[n, 1]) / (answers[n, 6][1] - 1) for n in runs}
        return each, {name: answers[name, 6][0] for name in runs}

    def errors(self, answers, x, start):
        lloyd = partial(plain.lloyd, x)
        truth = lloyd(_iterate(lloyd, start, 6)[0])[2]
        inertias = {name: lloyd(to_host(c).astype(np.float64))[2] for name, c in answers.items()}
        return {name: abs(inertia / truth - 1) for name, inertia in inertias.items()}

    def floor(self, ceilings):
        return ceilings.floor(4 * self.n * self.d, 2 * self.n * self.d * self.k)


@dataclass(frozen=True)
class Neighbors(Case):
    """A whole search, with the preparation of the reference rows."""

    queries: int
    model, error_name = "neighbors", "1 - recall"

    def inputs(self, device):
        x = self.rows(self.queries + self.n, 100, device)
        return x[: self.queries], x[self.queries :], self.k

    def relight(self, device, queries, x, k):
        def run():
            reference = Reference(x, array_module(x).arange(len(x)), "euclidean", device)
            return search(queries, [reference], k, "euclidean", device)[0]

        return run

    def errors(self, answers, queries, x, k):
        xp, x = array_module(x), x.astype(np.float64)
        norms = (x * x).sum(axis=1)
        checked = (queries[rows].astype(np.float64) for rows in spans(2000, 100))
        nearest = [xp.argpartition(norms - 2 * q @ x.T, k, axis=1)[:, :k].copy() for q in checked]
        truth = to_host(xp.concatenate(nearest))
        return {
            name: 1 - (truth[:, :, None] == to_host(found)[: len(truth), None]).any(axis=2).mean()
            for name, found in answers.items()
        }

    def floor(self, ceilings):
        return ceilings.floor(4 * self.n * self.d, 2 * self.queries * self.n * self.d)


class PCA(Case):
    """Twenty clusters, so that most of the components lie in the noise, where errors show."""

    model, error_name = "pca", "variance error"

    def inputs(self, device):
        x = self.rows(self.n, 20, device)
        x -= moments(x, device).mean.astype(np.float32)  # FlashLib needs centred data
        return x, self.k

    def relight(self, device, x, k):
        return lambda: top_eigenpairs(moments(x, device).scatter / (len(x) - 1), k)[0]

    def errors(self, answers, x, k):
        chunks = (x[rows].astype(np.float64) for rows in spans(len(x), 2**14))
        covariance = sum(chunk.T @ chunk for chunk in chunks) / (len(x) - 1)
        truth = to_host(array_module(x).linalg.eigvalsh(covariance))[-k:]
        return {name: abs(np.sort(to_host(v)) / truth - 1).max() for name, v in answers.items()}

    def floor(self, ceilings):
        """One triangle of the covariance; the eigenvectors are not counted."""
        return ceilings.floor(4 * self.n * self.d, self.n * self.d**2)


CASES = {
    "cpu": [
        KMeans("kmeans-2Mx64-k64", 2_000_000, 64, 64),
        Neighbors("knn-5k-in-200kx128", 200_000, 128, 15, 5000),
        PCA("pca-200kx1000", 200_000, 1000, 50),
    ],
    "gpu": [
        KMeans("kmeans-100Mx2-k5", 100_000_000, 2, 5),
        KMeans("kmeans-20Mx64-k64", 20_000_000, 64, 64),
        KMeans("kmeans-10Mx128-k1024", 10_000_000, 128, 1024),
        Neighbors("knn-50k-in-500kx768", 500_000, 768, 15, 50_000),
        PCA("pca-1Mx4000", 1_000_000, 4000, 50),
    ],
}
