"""The libraries that Relight is timed against, each with its default precision.

A method takes a case's inputs and returns the call to time.
"""

from importlib import import_module

import numpy as np

from relight.core.arrays import array_module


class Estimators:
    """scikit-learn, and cuML, which follows its interface."""

    def __init__(self, name, module):
        self.name, self.module = name, module

    def _estimator(self, submodule, name):
        return getattr(import_module(f"{self.module}.{submodule}"), name)

    def kmeans(self, x, start):
        kmeans = self._estimator("cluster", "KMeans")
        start = array_module(x).asarray(start, np.float32)
        options = {"tol": 1e-20}  # cuML wants a positive one.
        if self.module == "sklearn":
            # Its copies of the data take seconds or none, which would swamp the iterations.
            x, options = x.copy(), {"tol": 0, "copy_x": False}

        def run(iterations):
            fit = kmeans(
                n_clusters=len(start), init=start, n_init=1, max_iter=iterations, **options
            )
            fit.fit(x)
            return fit.cluster_centers_, min(int(fit.n_iter_), iterations)

        return run

    def neighbors(self, queries, x, k):
        index = self._estimator("neighbors", "NearestNeighbors")
        return lambda: index(n_neighbors=k, algorithm="brute").fit(x).kneighbors(queries)[1]

    def pca(self, x, k):
        pca = self._estimator("decomposition", "PCA")
        return lambda: pca(n_components=k).fit(x).explained_variance_


class Faiss:
    name, module = "FAISS", "faiss"

    def kmeans(self, x, start):
        import faiss

        def run(iterations):
            fit = faiss.Kmeans(
                x.shape[1], len(start), niter=iterations, max_points_per_centroid=len(x)
            )
            fit.train(x, init_centroids=start.astype(np.float32))
            return fit.centroids, len(fit.obj)

        return run

    def neighbors(self, queries, x, k):
        import faiss

        return lambda: faiss.knn(queries, x, k)[1]

    def pca(self, x, k):
        import faiss

        def run():
            fit = faiss.PCAMatrix(x.shape[1], k)
            fit.max_points_per_d = len(x)  # it would otherwise take a sample
            fit.train(x)
            return faiss.vector_to_array(fit.eigenvalues)[:k] / (len(x) - 1)

        return run


class FlashLib:
    name, module = "FlashLib", "flashlib.primitives.kmeans"

    def kmeans(self, x, start):
        from flashlib import flash_kmeans

        x, start = _tensor(x), _tensor(array_module(x).asarray(start, np.float32))

        def run(iterations):
            fit = flash_kmeans(x, len(start), max_iters=iterations, init_centroids=start.clone())
            return _array(fit[1]), fit[2]

        return run

    def neighbors(self, queries, x, k):
        from flashlib import flash_knn

        return lambda: _array(flash_knn(_tensor(queries), _tensor(x), k)[1])

    def pca(self, x, k):
        from flashlib import flash_pca

        return lambda: _array(flash_pca(_tensor(x), k)[0])


def _tensor(array):
    return import_module("torch").from_dlpack(array)


def _array(tensor):
    return import_module("cupy").from_dlpack(tensor)


PEERS = {
    "cpu": [Estimators("scikit-learn", "sklearn"), Faiss()],
    "gpu": [FlashLib(), Estimators("cuML", "cuml")],
}
