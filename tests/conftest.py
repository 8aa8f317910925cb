import pytest

from support.machine import has_gpu


def pytest_collection_modifyitems(items):
    if not has_gpu():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
