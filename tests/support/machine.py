from pathlib import Path

import pytest

from relight.cluster.gpus import visible_gpus

ROOT = Path(__file__).parents[2]


def has_gpu():
    return bool(visible_gpus())


def real_data(name):
    """A public data set kept beside the checkout; the test skips without it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not beside the checkout")
    return path
