"""Build a worker's DMatrix objects from its parts, one at a time."""

import ctypes
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import xgboost
from xgboost import collective

from relight.core.arrays import array_module, is_sparse, to_host
from relight.models.xgboost.params import max_bin
from relight.models.xgboost.rows import (
    LabelledRows,
    Part,
    Role,
    feature_types,
    for_device,
    missing_value,
    rows_of,
)
from relight.models.xgboost.settings import Boosting

# The loss on every training row would add a fifth to each round.
LOSS_SAMPLE_ROWS = 10_000
LOSS_SAMPLE_VALUES = 2**22


def build_matrices(
    training: Boosting, parts: Sequence[Part], cache: Path, on_part: Callable[[], None]
) -> tuple[xgboost.DMatrix, xgboost.DMatrix]:
    """The training rows, and those whose loss is watched: validation rows, or a sample."""
    feed = _Feed(training, parts, "train", cache, on_part)
    rows = _quantised(training, feed, _sampled_bins(training, parts, on_part))
    if training.watched == "train":
        watched = _loss_sample(training, feed)
    else:
        validation = _Feed(training, parts, training.watched, cache, on_part)
        watched = _quantised(training, validation, rows)
    if training.cache or training.sketch_rows:
        return_freed_memory()  # Memory is short, and the gradients come next.
    return rows, watched


def any_worker(flag: bool) -> bool:
    return bool(collective.allreduce(np.array([flag], np.int32), collective.Op.MAX)[0])


def return_freed_memory() -> None:
    """glibc keeps what the sketch and the pages took, and it counts against the worker's limit."""
    with suppress(AttributeError):  # Other C libraries lack the call.
        ctypes.CDLL(None).malloc_trim(0)


class Matrices:
    """Keeps a worker's matrices from one trial to the next, for as long as the driver holds it."""

    def __init__(self) -> None:
        self.in_use = threading.Lock()
        """A trial that was ended early may still be in its last round."""
        self._built: dict[object, tuple[xgboost.DMatrix, xgboost.DMatrix]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Matrices, ()  # When Dask spills it, the memory is freed and nothing is written.

    def get(
        self, training: Boosting, parts: Sequence[Part], cache: Path, on_part: Callable[[], None]
    ) -> tuple[xgboost.DMatrix, xgboost.DMatrix]:
        params, unit = training.params, training.unit
        if training.cache or params.get("tree_method") == "approx":  # Their files are one fit's.
            return build_matrices(training, parts, cache, on_part)
        key = max_bin(params), training.watched, unit.offset, unit.scale, unit.log1p
        if any_worker(key not in self._built):  # Building is a collective, and one may have spilt.
            self._built.clear()
            self._built[key] = build_matrices(training, parts, cache, on_part)
        return self._built[key]


def _loss_sample(training: Boosting, feed: "_Feed") -> xgboost.DMatrix:
    features, targets, weights = zip(*feed.sample.values(), strict=True)
    return xgboost.DMatrix(
        _stack(features),
        training.unit.encode(np.concatenate(targets)),
        weight=None if weights[0] is None else np.concatenate(weights),
        feature_types=feature_types(training.schema),
        **_options(training),
    )


def _sampled_bins(
    training: Boosting, parts: Sequence[Part], on_part: Callable[[], None]
) -> xgboost.DMatrix | None:
    """A matrix that holds the bins' edges, where finding them from every row would not fit."""
    if training.sketch_rows is None:
        return None
    sample = []
    for part in parts:
        sample.append(_thinned(part.rows("train"), training.sketch_rows / len(parts)).features)
        on_part()
    if not training.schema.sparse:
        # Bins cover the codes up to the highest seen, and the sample may miss a rare one.
        counts = [len(feature.categories or ()) for feature in training.schema.features]
        sample.append(np.array([[count - 1 if count else np.nan for count in counts]], np.float32))
    return xgboost.QuantileDMatrix(
        _stack(sample),
        feature_types=feature_types(training.schema),
        max_bin=max_bin(training.params),
        **_options(training),
    )


def _thinned(rows: LabelledRows, most: float) -> LabelledRows:
    step = max(1, math.ceil(len(rows.target) / most))
    thinned: list[Any] = [each if each is None else to_host(each[::step].copy()) for each in rows]
    return LabelledRows(*thinned)


def _stack(blocks: Sequence[Any]) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    if is_sparse(blocks[0]):
        return scipy.sparse.vstack(blocks, "csr")
    return array_module(blocks[0]).concatenate(blocks)


def _options(training: Boosting) -> dict[str, Any]:
    missing = missing_value(training.schema)
    return {"missing": missing, "nthread": training.threads, "enable_categorical": True}


def _quantised(
    training: Boosting, feed: "_Feed", reference: xgboost.DMatrix | None
) -> xgboost.DMatrix:
    options = _options(training)
    if training.params.get("tree_method") == "approx":
        # It sketches afresh each round, so it cannot use a matrix that is quantised once.
        return xgboost.DMatrix(feed, **options)
    options |= {"max_bin": max_bin(training.params), "ref": reference}
    if training.cache is None:
        return xgboost.QuantileDMatrix(feed, **options)
    # Left to itself, XGBoost keeps part of a host cache on the GPU.
    host_ratio = 1.0 if feed.on_host else None
    return xgboost.ExtMemQuantileDMatrix(feed, cache_host_ratio=host_ratio, **options)


class _Feed(xgboost.DataIter):
    def __init__(
        self,
        training: Boosting,
        parts: Sequence[Part],
        role: Role,
        cache: Path,
        on_part: Callable[[], None],
    ) -> None:
        approx = training.params.get("tree_method") == "approx"
        on_host = training.cache == "host" and not approx
        super().__init__(
            cache_prefix=str(cache / role) if training.cache or approx else None,
            on_host=on_host,
            # Left to itself, XGBoost joins pages to a size that suits the whole card.
            min_cache_page_bytes=0 if on_host else None,
        )
        self._parts, self._role, self._on_part = parts, role, on_part
        self._device, self._unit = training.device, training.unit
        self._parts_a_page, self._ahead = training.parts_a_page, training.reads_ahead
        self._types = feature_types(training.schema)
        width = len(self._types) + training.params.get("num_class", 1)
        self._sampled_per_part = min(LOSS_SAMPLE_ROWS, LOSS_SAMPLE_VALUES / width) / len(parts)
        self.sample: dict[int, LabelledRows] = {}
        self.reset()

    def reset(self) -> None:
        self._remaining = enumerate(rows_of(self._parts, self._role, ahead=self._ahead))

    def next(self, input_data: Callable[..., None]) -> bool:
        if not (page := list(islice(self._filled_parts(), self._parts_a_page))):
            return False
        features, target, weight = (
            None if column[0] is None else _stack(column) for column in zip(*page, strict=True)
        )
        page.clear()  # XGBoost needs their room.
        # Features go unnamed: XGBoost refuses names that hold [, ] or <.
        input_data(data=features, label=target, weight=weight, feature_types=self._types)
        return True

    def _filled_parts(self) -> Iterator[LabelledRows]:
        """The next ones, as XGBoost takes them."""
        for index, rows in self._remaining:
            features, target, weight = rows
            self._on_part()
            if not len(target):
                continue
            if index not in self.sample:
                self.sample[index] = _thinned(rows, self._sampled_per_part)
            yield LabelledRows(
                for_device(features, self._device),
                for_device(self._unit.encode(target), self._device),
                None if weight is None else for_device(weight.astype(np.float32), self._device),
            )
