"""Build a worker's DMatrix from its parts, one at a time."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import xgboost

from relight.engines.xgboost_rows import Part, Role, for_device, missing_value
from relight.engines.xgboost_training import Training


def build_matrix(
    training: Training,
    parts: Sequence[Part],
    role: Role,
    *,
    cache: Path,
    on_part: Callable[[], None],
    reference: xgboost.DMatrix | None = None,
) -> xgboost.DMatrix:
    options: dict[str, Any] = {
        "missing": missing_value(training.schema),
        "nthread": training.threads,
        "enable_categorical": True,
    }
    prefix = str(cache / role)
    if training.params.get("tree_method") == "approx":
        # It sketches afresh each round, so it cannot use a matrix that is quantised once.
        on_disk = _Feed(training, parts, role, on_part, cache_prefix=prefix, on_host=False)
        return xgboost.DMatrix(on_disk, **options)
    options |= {"max_bin": int(training.params.get("max_bin", 256)), "ref": reference}
    if training.cache is None:
        return xgboost.QuantileDMatrix(_Feed(training, parts, role, on_part), **options)
    paging: dict[str, Any] = {"cache_prefix": prefix, "on_host": training.cache == "host"}
    if training.cache == "host":
        # By default XGBoost sizes pages by the whole card, and keeps some of them on it.
        paging["min_cache_page_bytes"] = 0
        options["cache_host_ratio"] = 1.0
    return xgboost.ExtMemQuantileDMatrix(_Feed(training, parts, role, on_part, **paging), **options)


class _Feed(xgboost.DataIter):
    def __init__(
        self,
        training: Training,
        parts: Sequence[Part],
        role: Role,
        on_part: Callable[[], None],
        **paging: Any,
    ) -> None:
        super().__init__(**paging)
        self._parts, self._role, self._on_part = parts, role, on_part
        self._device = training.device
        self._types = [
            "q" if feature.categories is None else "c" for feature in training.schema.features
        ]
        self.reset()

    def reset(self) -> None:
        self._remaining = iter(self._parts)

    def next(self, input_data: Callable[..., None]) -> bool:
        for part in self._remaining:
            features, target = part.rows(self._role)
            self._on_part()
            if len(target):
                # Features go unnamed: XGBoost refuses names that hold [, ] or <.
                input_data(
                    data=for_device(features, self._device),
                    label=for_device(target.astype("float32"), self._device),
                    feature_types=self._types,
                )
                return True
        return False
