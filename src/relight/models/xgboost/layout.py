"""Decide which worker gets which rows, and whether they stay in memory."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sized
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import numpy as np
from dask.utils import format_bytes

from relight.cluster.compute import Compute
from relight.compute import budget
from relight.core.errors import DiagnosedError
from relight.core.evidence import Diagnosis
from relight.core.parallel import MOST_AHEAD
from relight.data.base import Block, Dataset
from relight.models.base import FitRequest
from relight.models.declaration import Shape
from relight.models.xgboost.declaration import BOOSTING_BYTES_PER_OUTPUT, XGBoost
from relight.models.xgboost.objectives import number
from relight.models.xgboost.params import Params, max_bin
from relight.models.xgboost.spec import XGBoostSpec

# The rest is for the sketch, then for histograms and trees.
RESIDENT_SHARE = 0.7
# On CPUs, read buffers and what the allocator keeps of freed blocks count against the limit too.
HOST_SLACK = 256 * 2**20
# XGBoost's defaults for max_cached_hist_node.
CACHED_HISTOGRAMS = {"cpu": 2**16, "gpu": 2**12}
FEWEST_SKETCH_ROWS = 8192
# On a GPU, XGBoost pins two host buffers for each page, and CUDA rounds each up to 2 MiB.
PINNED_PER_PAGE = 4 * 2**20
# Joining a page and sketching it take several times its size.
PAGES_IN_DEVICE, PAGES_IN_HOST = 8, 4
# On CPUs, each page keeps a buffer for every node that is split at once: at most the ninth level.
BYTES_PER_PAGE_AND_NODE, MOST_LEVELS = 16 * 2**10, 9
PAGE_BUFFERS_SHARE = 1 / 16
# Walking a tree takes about as long as this many multiply-adds.
WORK_PER_TREE = 200
GLANCE_ROWS = 256
# Those on their way to XGBoost, each with a copy of its training rows.
PASSING_BLOCKS = 2 * (MOST_AHEAD + 1)


def class_count(dataset: Dataset) -> int:
    target = dataset.schema.target
    return len(target.classes or ()) if target else 0


def chunk_rows(compute: Compute, dataset: Dataset, *, outputs: int, rounds: int) -> int:
    """Rows to predict at once, when each gives `outputs` numbers."""
    row_bytes = dataset.row_bytes
    if compute.plan.device == "gpu":
        row_bytes = max(row_bytes, 4 * len(dataset.schema.features))  # Sparse rows go dense.
    row_bytes += outputs * BOOSTING_BYTES_PER_OUTPUT
    return budget.chunk_rows(compute, row_bytes, row_work=rounds * outputs * WORK_PER_TREE)


def block_rows(compute: Compute, dataset: Dataset) -> int:
    scored = chunk_rows(compute, dataset, outputs=class_count(dataset) or 1, rounds=1)
    return min(budget.block_rows(compute, dataset), scored)


def share_blocks(compute: Compute, dataset: Dataset) -> dict[str, list[Block]]:
    """A run of rows for each worker to match its speed, since every round waits for the slowest."""
    workers, max_rows = compute.workers, block_rows(compute, dataset)
    *before, whole = accumulate(map(Fraction, compute.weights()), initial=Fraction())
    starts = [dataset.rows * each // whole for each in before]
    cuts = {*starts, dataset.rows, *(block.start for block in dataset.blocks(max_rows))}
    shares: dict[str, list[Block]] = {}
    for start, stop in pairwise(sorted(cuts)):
        worker = workers[bisect_right(starts, start) - 1]
        shares.setdefault(worker, []).append(dataset.block(start, stop))
    return shares


def parts_a_page(
    compute: Compute, dataset: Dataset, shares: Iterable[Sized], params: Params
) -> int:
    """How many blocks to join in external memory, where each page costs host memory."""
    parts, cost = max(map(len, shares)), _page_cost(compute, params)
    if compute.plan.device == "gpu":
        assert compute.device_memory
        room = compute.host_memory * RESIDENT_SHARE
        row_bytes: float = 4 * len(dataset.schema.features)
        largest = compute.device_memory / PAGES_IN_DEVICE
    else:
        room = compute.host_memory * PAGE_BUFFERS_SHARE
        row_bytes, largest = dataset.row_bytes, compute.host_memory / PAGES_IN_HOST
    weights = compute.weights()
    part_bytes = dataset.rows * max(weights) / sum(weights) / parts * row_bytes
    return max(1, min(math.ceil(parts * cost / room), int(largest / max(1, part_bytes))))


def require_room_for_pages(
    compute: Compute, request: FitRequest, pages: int, params: Params
) -> None:
    """`pages` is the most that a worker has. They cost host memory for as long as the fit runs."""
    dataset, weights, on_gpu = request.dataset, compute.weights(), compute.plan.device == "gpu"
    need: float = (pages - 1) * _page_cost(compute, params)  # The libraries' room covers one.
    if not on_gpu:  # The gradients lie beside them, and the page that is being worked on.
        assert isinstance(request.spec, XGBoostSpec)
        rows = round(dataset.rows * (1 - request.test_fraction) * max(weights) / sum(weights))
        shape = Shape(rows, len(dataset.schema.features), dataset.row_bytes, class_count(dataset))
        need += XGBoost().state_bytes(request.spec, shape) + rows / pages * dataset.row_bytes
    if need > compute.host_memory:
        seen = (
            f"XGBoost needs at least {format_bytes(int(need))} of host memory on a worker to "
            f"stream {pages:,} pages, and a worker has {format_bytes(compute.host_memory)}"
        )
        advice = "Add workers or memory, or train on fewer rows"
        advice += "." if on_gpu else " or shallower trees: each level doubles a page's buffers."
        raise DiagnosedError(
            Diagnosis(cause="host-memory", evidence=[seen], advice=advice, lasting=True)
        )


def _page_cost(compute: Compute, params: Params) -> int:
    if compute.plan.device == "gpu":
        return PINNED_PER_PAGE
    depth = int(number(params.get("max_depth", 6))) or MOST_LEVELS
    return BYTES_PER_PAGE_AND_NODE << (min(depth, MOST_LEVELS) - 1)


def sketch_rows(compute: Compute, dataset: Dataset, params: Params) -> int | None:
    """Rows per worker to find the bins' edges from. None: all of them.

    On a CPU the sketch takes megabytes for each column, which can exceed the data itself.
    """
    if compute.plan.device == "gpu" or params.get("tree_method") == "approx":
        return None
    columns = len(dataset.schema.features)
    density = min(1.0, dataset.row_bytes / (8 * columns)) if dataset.schema.sparse else 1.0
    room = compute.host_memory * compute.plan.memory_scale * (1 - RESIDENT_SHARE)
    rows = share = math.ceil(dataset.rows / len(compute.workers))
    while rows > FEWEST_SKETCH_ROWS:
        if columns * _sketch_bytes(rows * density, max_bin(params)) <= room:
            break
        rows //= 2
    if rows == share:
        return None
    compute.notify(f"To save memory, XGBoost's bins come from about {rows:,} rows per worker.")
    return rows


def _sketch_bytes(values: float, bins: int) -> float:
    """XGBoost's sketch is a stack of summaries, each twice as coarse, with 16 bytes an entry."""
    levels = 1
    while 2**levels * levels * 8 * bins < values:
        levels += 1
    return 16 * (levels + 2) * min(values, levels * 8 * bins)


class Holding(NamedTuple):
    """The most that fits the memory that the workers compute in."""

    what: Literal["rows", "bins", "pages"]
    room_for_rows: float
    """In bytes, on each worker."""


def holding(compute: Compute, request: FitRequest, params: Params) -> Holding:
    """Raises DiagnosedError if even external memory's pages cannot fit."""
    dataset, n_classes = request.dataset, class_count(request.dataset)
    rows = round(dataset.rows * (1 - request.test_fraction))
    assert isinstance(request.spec, XGBoostSpec)
    shape = Shape(rows, len(dataset.schema.features), dataset.row_bytes, n_classes)
    need = XGBoost().memory(request.spec, shape)
    on_gpu = compute.plan.device == "gpu"
    memory = (compute.device_memory or compute.host_memory) * len(compute.workers)
    available = f"{format_bytes(memory)} of {'GPU' if on_gpu else 'host'} memory"
    if need.minimum > memory:
        classes = f" and {n_classes:,} classes" if n_classes > 2 else ""
        raise DiagnosedError(
            Diagnosis(
                cause="device-memory" if on_gpu else "host-memory",
                evidence=[
                    f"XGBoost needs at least {format_bytes(need.minimum)} for the gradients of "
                    f"{rows:,} rows{classes}, even with the data streamed, "
                    f"and the workers have {available}"
                ],
                advice="Add workers or memory, or train on fewer rows"
                + (" or classes: the need grows with rows times classes." if classes else "."),
                lasting=not on_gpu,
            )
        )
    resident = need.resident + (dataset.rows - rows) * dataset.row_bytes
    cached = CACHED_HISTOGRAMS[compute.plan.device]
    histograms = XGBoost().histogram_bytes(request.spec, shape, len(compute.workers), cached)
    room = memory * compute.plan.memory_scale * RESIDENT_SHARE
    if not on_gpu:
        room -= min(HOST_SLACK * len(compute.workers), room / 2)
    reason = "as planned"
    if not compute.plan.external_memory:
        if (kept := resident + histograms) <= room:
            return Holding("rows", math.inf)
        if on_gpu and params.get("tree_method") != "approx":
            kept = need.minimum + histograms + rows * _bin_bytes(compute, dataset, params)
            # The sketch is done before the bins are made, so only some blocks lie beside them.
            passing = PASSING_BLOCKS * budget.block_bytes(compute) * len(compute.workers)
            if kept <= max(room, memory * compute.plan.memory_scale - passing):
                spare = 0 if request.trial else max(0, room - kept)  # The next may need more.
                return Holding("bins", spare / len(compute.workers))
        reason = f"since keeping it would take {format_bytes(int(kept))} of {available}"
    compute.notify(f"XGBoost streams the data through its external memory, {reason}.")
    return Holding("pages", 0)


def _bin_bytes(compute: Compute, dataset: Dataset, params: Params) -> float:
    """A row's on a GPU. Each column numbers its own bins only if some row has no gap."""
    bins = [len(each.categories or ()) or max_bin(params) for each in dataset.schema.features]
    firsts = [run[0].start for run in share_blocks(compute, dataset).values()]
    heads = [dataset.block(at, min(at + GLANCE_ROWS, dataset.rows)) for at in firsts]
    own = not dataset.schema.sparse and all(compute.map(_has_a_full_row, heads))
    return len(bins) * (max(bins) if own else sum(bins)).bit_length() / 8


def _has_a_full_row(block: Block) -> bool:
    return bool(np.isfinite(block.read().features).all(axis=1).any())
