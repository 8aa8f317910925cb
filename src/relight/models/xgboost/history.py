"""The loss by round. It is all the state that early stopping needs."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from relight.store.bundle import Bundle

_HIGHER_IS_BETTER = ("auc", "aucpr", "ams")


@dataclass
class History:
    losses: list[float | None] = field(default_factory=list)
    """None where the metric was not finite."""
    metric: str = ""
    """The rows and the measure, such as validation-logloss."""
    best_round: int = 0
    """Counted from 1; the earliest, where rounds tie. 0 until a round has a finite metric."""

    @classmethod
    def resumed(cls, checkpoint: Bundle | None) -> Self:
        history = cls()
        if checkpoint:
            for loss in checkpoint.meta["history"]:
                history.record(checkpoint.meta["metric"], loss)
        return history

    @property
    def rounds(self) -> int:
        return len(self.losses)

    @property
    def latest(self) -> float | None:
        return self.losses[-1] if self.losses else None

    @property
    def sign(self) -> int:
        """Times this, lower is better."""
        return -1 if self.metric.split("-")[1].split("@")[0] in _HIGHER_IS_BETTER else 1

    def record(self, metric: str, loss: float | None) -> None:
        self.metric = metric
        if loss is None or not math.isfinite(loss):
            self.losses.append(None)
            return
        best = self.losses[self.best_round - 1] if self.best_round else None
        self.losses.append(loss)
        if best is None or self.sign * loss < self.sign * best:
            self.best_round = self.rounds

    def stalled(self, patience: int | None) -> bool:
        return bool(patience and self.best_round and self.rounds - self.best_round >= patience)

    def as_meta(self) -> dict[str, Any]:
        return {"history": list(self.losses), "metric": self.metric, "best_round": self.best_round}
