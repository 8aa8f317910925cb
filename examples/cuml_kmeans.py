"""A plain cuML script, which knows nothing of Relight. It dies if NCCL cannot start.

    relight exec --set cluster.n_workers=2 examples/cuml_kmeans.py

On one card the two workers share it, NCCL refuses them, and you can watch the fallback.
"""

from cuml.dask.cluster import KMeans
from cuml.dask.datasets import make_blobs
from distributed import Client
from sklearn.metrics import adjusted_rand_score

if __name__ == "__main__":
    with Client():
        # A fixed number of parts gives the same rows on any number of workers.
        rows, truth = make_blobs(200_000, 16, centers=5, n_parts=4, random_state=0)
        labels = KMeans(n_clusters=5, random_state=0).fit(rows).predict(rows)
        agreement = adjusted_rand_score(truth.compute().get(), labels.compute().get())
        print(f"adjusted Rand index {agreement:.2f}")
