"""Every kernel compiles for every card that would launch it, and fits that card."""

import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock, patch

import numpy as np
import pytest

import relight
from relight.data import blobs
from relight.data.readers.csv import on_gpu
from relight.data.schema import assembly
from support.machine import ROOT
from support.nvrtc import compile_kernels

pytestmark = pytest.mark.slow

KIB, REGISTERS = 2**10, 2**16
CARDS = {
    "V100": (70, 96 * KIB),
    "T4": (75, 64 * KIB),
    "A100": (80, 163 * KIB),
    "L4": (89, 99 * KIB),
    "H100": (90, 227 * KIB),
    "B200": (100, 227 * KIB),
    "RTX-5090": (120, 99 * KIB),
}
"""Compute capability, and the most shared memory that a block may have."""
DRIVERS = (
    "relight.compute.cuda",
    "relight.models.kmeans.kernels.gpu",
    "relight.models.knn.kernels.gpu",
    "relight.models.pca.kernels.moments_gpu",
)
# Centres and columns: the most shared memory that stays resident, and one that does not.
SHAPES = [(70, 128), (600, 24)]
MORE_SHAPES = [(8, 16), (40, 30), (64, 64), (128, 70), (1024, 128), (300, 768), (9, 1000)]
compiled = cache(compile_kernels)


@pytest.fixture(scope="module")
def drivers():
    """The modules that choose and launch kernels, with a stand-in for CuPy."""
    packages = [import_module(name.rpartition(".")[0]) for name in DRIVERS]
    names = ("cupy", "cupy_backends", "cupy_backends.cuda", "cupy_backends.cuda.libs")
    with pytest.MonkeyPatch.context() as undo:
        for name in names:
            undo.setitem(sys.modules, name, MagicMock())
        for name, package in zip(DRIVERS, packages, strict=True):
            for place, key in ((sys.modules, name), (vars(package), name.rpartition(".")[2])):
                undo.setitem(place, key, None)  # So that whatever is imported now is forgotten.
                del place[key]
        yield [import_module(name) for name in DRIVERS]


def launches(drivers, capability, shapes, types):
    """What such a card would be given: file, macros, name, threads and shared bytes."""
    cuda, kmeans, knn, pca = drivers
    found = []
    kmeans._plan.cache_clear()

    def kernel(file, name, **macros):
        return lambda _, threads, *arguments, shared=0: found.append(
            (file, macros, name, threads, shared)
        )

    def rows(columns, dtype=np.float32):
        return MagicMock(
            shape=(512, columns), dtype=dtype, size=512 * columns, __len__=lambda _: 512
        )

    with patch.multiple(
        cuda, kernel=kernel, capability=lambda: capability, multiprocessors=lambda: 4
    ):
        cuda.column_summary(rows(8))
        for k, d in [(5, 2), (2, 31), *shapes]:
            fused = object.__new__(kmeans.FusedRows)
            fused._x, fused._low, fused._high = rows(d), np.zeros(d), np.ones(d)
            if fused._extent(centers := np.zeros((k, d))) is None:
                continue
            for assign in (False, True):
                if kmeans._is_narrow(centers):
                    fused._narrow_scan(centers, None if assign else 1)
                    continue
                plan = kmeans._plan(k, d, assign, 0, capability)
                plan.prepare(1, 256), plan.finish(1, 256)
                plan.scan(1, plan.threads, shared=plan.shared_bytes)
        for query, row, cosine in types:
            for name, threads in (("weigh", 256), ("mark", 256), ("settle", 128)):
                knn._exact(name, rows(8, query), rows(8, row), cosine=cosine)(1, threads)
            with patch.multiple(knn, scattered_order=MagicMock(), Frame=MagicMock()):
                shard = knn.Shard(rows(8, row), None, "euclidean")
            if shard.packed:
                shard.packed = np.zeros((512, 64)), np.zeros(512), np.zeros(2)
                queries = knn.Queries(rows(8, query), None, None, None, None)
                knn._HalfFilter(queries, shard).mark(0, 256, None)
        for axes in (2, 100):
            for name in ("average", "descend"):
                kernel("models/umap/layout.cu", name, AXES=axes)(1, 128)
        if pca.suits(rows(512)):
            for name in ("split", "fold", "finish"):
                kernel("models/pca/kernels/moments_int8.cu", name)(1, 256)
    return found


SOME_TYPES = [(np.float32, np.float32, True)]
ALL_TYPES = [(q, r, c) for q in (np.float32, float) for r in (np.float32, float) for c in (0, 1)]


@pytest.mark.parametrize(
    ("card", "shapes", "types"),
    [
        pytest.param(card, SHAPES, SOME_TYPES, id=card)
        for card in ("V100", "T4", "A100", "L4", "B200")
    ]
    + [
        pytest.param(
            card, SHAPES + MORE_SHAPES, ALL_TYPES, id=f"{card}-all", marks=pytest.mark.exhaustive
        )
        for card in CARDS
    ],
)
def test_kernels_compile_and_fit(drivers, card, shapes, types):
    capability, room = CARDS[card]
    for file, macros, name, threads, shared in launches(drivers, capability, shapes, types):
        source = drivers[0].source_of(file, drivers[0].defined(macros))
        architecture = f"{capability}a" if macros.get("HOPPER") else capability
        registers, declared = compiled(source, architecture)[name]
        assert declared <= 48 * KIB and declared + shared <= room, (file, macros, name)
        assert registers * threads <= REGISTERS, (file, macros, name)


@pytest.mark.parametrize("card", CARDS)
def test_kernels_that_are_kept_as_text_compile(card):
    assert "blobs" in compiled(blobs.KERNEL, CARDS[card][0])
    assert "read_cells" in compiled(on_gpu.SOURCE.read_text(), CARDS[card][0])
    source = f"""{assembly.HASH}
    extern "C" __global__ void hash(float* x, double* y, unsigned long long* out) {{
      *out = scrambled(bits_of(*x)) + scrambled(bits_of(*y));
    }}"""
    assert "hash" in compiled(source, CARDS[card][0])


def test_no_kernel_file_is_left_out(drivers):
    package = Path(relight.__file__).parent
    found = launches(drivers, 90, SHAPES, SOME_TYPES)
    compiled_as_text = on_gpu.SOURCE
    assert {*(package / each[0] for each in found), compiled_as_text} == set(package.rglob("*.cu"))
    assert max(each[4] for each in found if "kmeans" in each[0]) > 90 * KIB


def test_the_compiler_sees_shared_memory_and_refuses_newer_instructions(drivers):
    source = drivers[0].source_of("models/pca/kernels/moments_int8.cu", "")
    assert compiled(source, 75)["split"][1] == 3 * 32 * 17 * 16 + 8 * 32 * 4
    with pytest.raises(RuntimeError, match=r"sm_90|sm_80"):
        compiled(drivers[0].source_of("models/knn/kernels/neighbors_hopper.cu", ""), 75)


@pytest.mark.gpu
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("card", ["V100", "T4", "A100"])
def test_an_older_cards_paths_pass_the_parity_suite(card):
    """An L4 and a Blackwell card take the A100's paths."""
    suite = sorted(ROOT.glob("tests/models/*/test_kernels.py"))
    command = [sys.executable, "-m", "pytest", "-n0", "-mgpu", f"--capability={CARDS[card][0]}"]
    ran = subprocess.run([*command, *suite], cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0 and " passed" in ran.stdout, ran.stdout[-8000:]
