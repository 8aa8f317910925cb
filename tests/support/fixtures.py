"""Fixtures for the tests of engines and kernels."""

from functools import partial

import numpy as np
import pytest

from relight.job.spec import Job
from support.clusters import compute_on

MATRIX_ENGINES = [
    pytest.param(("blockwise", "cpu"), id="blockwise-cpu"),
    pytest.param(("blockwise", "gpu"), id="blockwise-gpu", marks=pytest.mark.gpu),
    pytest.param(("cuml", "gpu"), id="cuml", marks=pytest.mark.gpu),
]


def _compute_factory(request):
    engine, device = request.param
    return partial(compute_on, request.getfixturevalue(f"{device}_client"), engine, device)


@pytest.fixture(params=MATRIX_ENGINES)
def any_engine(request):
    """Makes a Compute for each engine of KMeans, PCA and neighbours."""
    return _compute_factory(request)


@pytest.fixture(params=MATRIX_ENGINES[:2])
def blockwise(request):
    return _compute_factory(request)


@pytest.fixture
def on_cpu(cpu_client):
    return partial(compute_on, cpu_client, "blockwise")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def _make_rows(kind, n, d, dtype=np.float32):
    rng = np.random.default_rng([n, d])
    noise = rng.standard_normal((n, d))
    centers = rng.uniform(-10, 10, (6, d))[np.sort(rng.integers(6, size=n))]
    blobs = centers + noise
    x = {
        "noise": lambda: noise,
        "blobs": lambda: blobs,
        "shifted": lambda: blobs + 1000,
        "tight": lambda: 100 * centers + noise / 20 + 5000,
        "scales": lambda: blobs * np.logspace(-3, 3, d),
        "duplicates": lambda: blobs[rng.integers(n // 40 + 1, size=n) * 40 % n],
        "lattice": lambda: rng.integers(3, size=(n, d)),
        "outlier": lambda: np.where(np.arange(n)[:, None] == n - 2, 1e10, blobs),
        "huge": lambda: blobs * 1e25,
        "tiny": lambda: blobs * 1e-25,
        "patchy": lambda: blobs * (rng.random((n, d)) < 0.2),
        "thin": lambda: blobs * (rng.random((n, d)) < 0.01),
    }[kind]()
    return x.astype(dtype)


@pytest.fixture
def make_rows():
    """Rows of a named kind, sorted by cluster."""
    return _make_rows


@pytest.fixture(
    params="noise blobs shifted tight scales duplicates lattice outlier huge tiny".split()  # noqa: SIM905
)
def kind(request):
    """Each way in which data can trouble short floats."""
    return request.param


@pytest.fixture
def without_hopper(monkeypatch):
    """Takes the paths of an Ampere card, whichever card this is."""
    from relight.compute import cuda

    capability = min(cuda.capability(), 80)
    monkeypatch.setattr(cuda, "capability", lambda: capability)


@pytest.fixture
def job():
    def job(path, model="xgboost", **data):
        model = {"kind": model} if isinstance(model, str) else model
        if model == {"kind": "kmeans"}:
            model["n_clusters"] = 1
        data.setdefault("test_fraction", 0)
        return Job(data={"kind": "files", "path": str(path), **data}, model=model)

    return job


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
