import pytest

from support.clusters import cpu_cluster, gpu_cluster
from support.machine import has_gpu


def pytest_collection_modifyitems(items):
    if not has_gpu():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(scope="session")
def cpu_client():
    """Two worker processes, shared by every test that does not harm them."""
    with cpu_cluster(n_workers=2) as client:
        yield client


@pytest.fixture(scope="session")
def gpu_client():
    with gpu_cluster() as client:
        yield client
