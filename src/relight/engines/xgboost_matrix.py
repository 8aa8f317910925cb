"""Build a worker's DMatrix objects from its parts, one at a time."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import xgboost

from relight.engines.xgboost_rows import Part, Role, Rows, for_device, missing_value
from relight.engines.xgboost_training import Training
from relight.kernels.arrays import to_host

# The loss on every training row would add a fifth to each round.
LOSS_SAMPLE_ROWS = 10_000
LOSS_SAMPLE_VALUES = 2**22


def build_matrices(
    training: Training, parts: Sequence[Part], cache: Path, on_part: Callable[[], None]
) -> tuple[xgboost.DMatrix, xgboost.DMatrix]:
    """The training rows, and those whose loss is watched: validation rows, or a sample."""
    feed = _Feed(training, parts, "train", cache, on_part)
    rows = _quantised(training, feed)
    if training.patience:
        return rows, _quantised(
            training, _Feed(training, parts, "validation", cache, on_part), rows
        )
    features, targets = zip(*feed.sample.values(), strict=True)
    stack = scipy.sparse.vstack if scipy.sparse.issparse(features[0]) else np.concatenate
    return rows, xgboost.DMatrix(
        stack(features), np.concatenate(targets), feature_types=feed.types, **_options(training)
    )


def _options(training: Training) -> dict[str, Any]:
    missing = missing_value(training.schema)
    return {"missing": missing, "nthread": training.threads, "enable_categorical": True}


def _quantised(
    training: Training, feed: "_Feed", reference: xgboost.DMatrix | None = None
) -> xgboost.DMatrix:
    options = _options(training)
    if training.params.get("tree_method") == "approx":
        # It sketches afresh each round, so it cannot use a matrix that is quantised once.
        return xgboost.DMatrix(feed, **options)
    options |= {"max_bin": int(training.params.get("max_bin", 256)), "ref": reference}
    if training.cache is None:
        return xgboost.QuantileDMatrix(feed, **options)
    # Left to itself, XGBoost keeps part of a host cache on the GPU.
    host_ratio = 1.0 if feed.on_host else None
    return xgboost.ExtMemQuantileDMatrix(feed, cache_host_ratio=host_ratio, **options)


class _Feed(xgboost.DataIter):
    def __init__(
        self,
        training: Training,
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
        self._device = training.device
        self.types = [
            "q" if feature.categories is None else "c" for feature in training.schema.features
        ]
        width = len(self.types) + training.params.get("num_class", 1)
        self._sampled_per_part = min(LOSS_SAMPLE_ROWS, LOSS_SAMPLE_VALUES / width) / len(parts)
        self.sample: dict[int, Rows] = {}
        self.reset()

    def reset(self) -> None:
        self._remaining = enumerate(self._parts)

    def next(self, input_data: Callable[..., None]) -> bool:
        for index, part in self._remaining:
            features, target = part.rows(self._role)
            self._on_part()
            if not len(target):
                continue
            if index not in self.sample:
                step = math.ceil(len(target) / self._sampled_per_part)
                self.sample[index] = Rows(to_host(features[::step].copy()), target[::step].copy())
            # Features go unnamed: XGBoost refuses names that hold [, ] or <.
            input_data(
                data=for_device(features, self._device),
                label=for_device(target.astype(np.float32), self._device),
                feature_types=self.types,
            )
            return True
        return False
