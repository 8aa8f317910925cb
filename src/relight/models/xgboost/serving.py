"""Keep a model on each worker, so that a task need only name it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

import pyarrow as pa

from relight.core.parallel import overlapped, threads
from relight.core.plan import Device
from relight.data.base import Batch
from relight.models.manifest import read_model
from relight.models.xgboost.model import XGBoostModel
from relight.models.xgboost.rows import Part, Role, rows_of
from relight.models.xgboost.scores import Scoring, Sums, block_sums
from relight.models.xgboost.spec import XGBoostSpec
from relight.store.folder import Folder

# Bounded, since the workers of an attached cluster outlive many runs.
_MOST_MODELS = 2
_models: dict[str, XGBoostModel] = {}


@dataclass(frozen=True)
class ServedModel:
    key: str
    folder: Folder
    device: Device
    threads: int

    def install(self, model: XGBoostModel) -> None:
        model.booster_on(self.device).set_param({"nthread": self.threads})
        _models[self.key] = model
        for key in list(_models)[:-_MOST_MODELS]:
            del _models[key]

    def apply(self, batch: Batch) -> pa.Table:
        return self._model().apply(batch, self.device)

    def explain(self, batch: Batch) -> pa.Table:
        return self._model().apply(batch, self.device, explain=True)

    def score(
        self, total: Sums | None, parts: list[Part], role: Role, scoring: Scoring, ahead: bool
    ) -> Sums:
        def summing() -> Iterator[Callable[[], Sums]]:
            for features, target, weight in rows_of(parts, role, ahead=ahead):
                scores = self._model().scores(features, self.device)
                yield partial(block_sums, scores, target, weight, scoring)

        return reduce(Sums.merge, overlapped(summing(), threads.ahead), total or Sums())

    def _model(self) -> XGBoostModel:
        if self.key not in _models:  # A worker that has restarted, or served other models since.
            spec, schema, state, extra = read_model(self.folder, XGBoostSpec)
            self.install(XGBoostModel(spec, schema, state, self.folder, extra=extra))
        return _models[self.key]
