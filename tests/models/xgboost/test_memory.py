"""A worker that is short of memory starts boosting with none held back by the allocator."""

import os
import platform
import subprocess
import sys

import pytest

from relight.supervisor.attempt.environment import KEEP_BUFFERS

HELD_BACK = """
import ctypes, sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil

from relight.models.xgboost.matrix import build_matrices
from relight.models.xgboost.rows import LabelledRows, ResidentPart
from relight.models.xgboost.target_unit import Unit

x = np.random.default_rng(0).standard_normal((20_000, 64), np.float32)
parts = [ResidentPart(x, {"train": LabelledRows(None, x[:, 0].astype(float))})] * 2
schema = SimpleNamespace(features=[SimpleNamespace(categories=None)] * 64, sparse=False)
training = SimpleNamespace(
    params={}, unit=Unit(), schema=schema, device="cpu", threads=1, watched="train",
    cache=sys.argv[2] or None, reads_ahead=False, parts_a_page=1, sketch_rows=40_000,
)
built = build_matrices(training, parts, Path(sys.argv[1]), lambda: None)
before = psutil.Process().memory_info().rss
ctypes.CDLL(None).malloc_trim(0)
print(before - psutil.Process().memory_info().rss)
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's malloc_trim")
@pytest.mark.parametrize("cache", ["disk", ""])
def test_what_the_sketch_took_is_given_back_before_boosting(cache, tmp_path):
    command = [sys.executable, "-c", HELD_BACK, tmp_path, cache]
    assert int(subprocess.check_output(command, env=os.environ | KEEP_BUFFERS)) < 8 * 2**20
