"""Normalise cells, then add their PCA, neighbour graph and clusters where scanpy looks for them.

    python examples/single_cell.py pbmc.h5ad clustered.h5ad

It needs scanpy. After a fault the function starts again, and each finished fit is read back.
"""

import sys

import pandas as pd
import scanpy

import relight

NEIGHBORS = 15


@relight.supervised
def cluster_cells(source: str, result: str, clusters: int = 8) -> int:
    cells = scanpy.read_h5ad(source)
    scanpy.pp.normalize_total(cells, target_sum=1e4)
    scanpy.pp.log1p(cells)

    pca = relight.PCA(n_components=30)
    scores = cells.obsm["X_pca"] = pca.fit_transform(cells.X)
    cells.varm["PCs"] = pca.components_.T
    cells.uns["pca"] = {
        "variance": pca.explained_variance_,
        "variance_ratio": pca.explained_variance_ratio_,
    }

    index = relight.NearestNeighbors(n_neighbors=NEIGHBORS).fit(scores)
    links = index.kneighbors_graph()
    cells.obsp["distances"] = index.kneighbors_graph(mode="distance")
    cells.obsp["connectivities"] = (links + links.T) / 2
    cells.uns["neighbors"] = {
        "connectivities_key": "connectivities",
        "distances_key": "distances",
        "params": {"n_neighbors": NEIGHBORS, "method": "umap", "metric": "euclidean"},
    }

    labels = relight.KMeans(clusters, random_state=0).fit_predict(scores)
    cells.obs["kmeans"] = pd.Categorical(labels.astype(str))
    cells.write_h5ad(result)
    return cells.n_obs


if __name__ == "__main__":
    print(f"Clustered {cluster_cells(*sys.argv[1:3])} cells.")
