import numpy as np
import pytest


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
    from relight.kernels import cuda

    capability = min(cuda.capability(), 80)
    monkeypatch.setattr(cuda, "capability", lambda: capability)
