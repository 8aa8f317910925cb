"""The job that `relight demo` runs, which is also the flows' default."""

from relight.models.kmeans.declaration import KMeansSpec

DEMO_MODEL = KMeansSpec(n_clusters=5)
DEMO = {"name": "demo", "data": {"kind": "blobs"}, "model": DEMO_MODEL}
