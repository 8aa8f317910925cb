"""Times the estimators on arrays in memory, beside their bare kernels and a peer's estimators.

    python benchmarks/estimators.py gpu|cpu

The peer is cuML on a GPU, where it is installed, and scikit-learn on CPUs.
The exit code is 1 if an answer differs.
"""

import importlib
import sys
import time
from importlib.util import find_spec

import numpy as np
from cases import blobs
from timing import median_times

import relight
from relight.core.arrays import array_module, to_host
from relight.models.kmeans.kernels.rows import KMeansRows
from relight.models.knn.kernels.search import Reference, search
from relight.models.pca.kernels.moments import moments, top_eigenpairs

ITERATIONS, NEIGHBORS, COMPONENTS = 50, 15, 50


def kmeans(device, peer):
    x = blobs(10_000_000 if device == "gpu" else 500_000, 128, 1, device)
    start = to_host(x[:256]).astype(np.float64)
    settings = {"init": start.astype(np.float32), "n_init": 1, "max_iter": ITERATIONS, "tol": 1e-20}

    def kernels():
        rows, centers = KMeansRows(x, device), start
        for _ in range(ITERATIONS):
            sums, counts, _ = rows.lloyd(centers)
            centers = sums / counts[:, None]
        return rows.assign(centers)[1].sum(dtype=np.float64)

    return x.shape, {
        "Relight": lambda: relight.KMeans(256, **settings, device=device).fit(x).inertia_,
        "kernels": kernels,
        "peer": lambda: peer("cluster").KMeans(n_clusters=256, **settings).fit(x).inertia_,
    }


def pca(device, peer):
    x = blobs(*((1_000_000, 4000) if device == "gpu" else (200_000, 1000)), 20, device)

    def variance(estimator):
        return estimator.fit(x).explained_variance_.sum()

    return x.shape, {
        "Relight": lambda: variance(relight.PCA(COMPONENTS, device=device)),
        "kernels": lambda: top_eigenpairs(moments(x, device).scatter / len(x), COMPONENTS)[0].sum(),
        "peer": lambda: variance(peer("decomposition").PCA(n_components=COMPONENTS)),
    }


def neighbours(device, peer):
    rows, width, asked = (500_000, 768, 50_000) if device == "gpu" else (200_000, 128, 5000)
    both = blobs(rows + asked, width, 100, device)
    x, queries = both[:rows], both[rows:]

    def kernels():
        reference = Reference(x, array_module(x).arange(rows), "euclidean", device)
        return search(queries, [reference], NEIGHBORS, "euclidean", device)[1].mean()

    def ask(estimator):
        return estimator.fit(x).kneighbors(queries, NEIGHBORS)[0].mean()

    return x.shape, {
        "Relight": lambda: ask(relight.NearestNeighbors(device=device)),
        "kernels": kernels,
        "peer": lambda: ask(peer("neighbors").NearestNeighbors()),
    }


def boosting(device, _):
    """XGBoost's own estimator is both the kernel and the peer."""
    import xgboost

    x = blobs(4_000_000 if device == "gpu" else 200_000, 64, 1, device)
    y = x[:, 0] * x[:, 1] + x[:, 2]

    def score(estimator):
        found = to_host(estimator.fit(x, y).predict(x[:10_000]))
        return np.corrcoef(found, to_host(y[:10_000]))[0, 1]

    settings = {"n_estimators": 100, "max_depth": 8}
    theirs = xgboost.XGBRegressor(**settings, device="cuda" if device == "gpu" else "cpu")
    return x.shape, {
        "Relight": lambda: score(relight.XGBRegressor(**settings, device=device)),
        "kernels": lambda: score(theirs),
    }


def main(device):
    def peer(module):
        return importlib.import_module(f"{'cuml' if device == 'gpu' else 'sklearn'}.{module}")

    agree = True
    for case in (kmeans, pca, neighbours, boosting):
        shape, calls = case(device, peer)
        if device == "gpu" and not find_spec("cuml"):
            calls.pop("peer", None)
        seconds, answers = median_times(calls, device, time.perf_counter)
        error = max(abs(float(each) / float(answers["Relight"]) - 1) for each in answers.values())
        times = ", ".join(f"{name} {each:.3f} s" for name, each in seconds.items())
        ratio = seconds["Relight"] / seconds["kernels"]
        print(f"{case.__name__} {shape}: {times}")
        print(f"  {ratio:.2f} x the kernels; the answers are {error:.0e} apart", flush=True)
        agree &= error < 2e-3
    return not agree


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
