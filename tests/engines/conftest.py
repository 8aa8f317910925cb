from functools import partial

import pytest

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
