"""The loss by round. It is all the state that early stopping needs."""

from dataclasses import dataclass, field
from typing import Any, Self

from relight.store.bundle import Bundle

_HIGHER_IS_BETTER = ("auc", "aucpr", "pre", "map", "ndcg")


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    metric: str = ""
    """The rows and the measure, such as validation-logloss."""
    best_round: int = 0
    """Counted from 1; the earliest, where rounds tie."""

    @classmethod
    def resumed(cls, checkpoint: Bundle | None) -> Self:
        if checkpoint is None:
            return cls()
        meta = checkpoint.meta
        return cls(list(meta["history"]), meta["metric"], meta["best_round"])

    @property
    def rounds(self) -> int:
        return len(self.losses)

    @property
    def latest(self) -> float | None:
        return self.losses[-1] if self.losses else None

    def record(self, evaluation: str) -> None:
        """Take a line of `Booster.eval_set`. As in XGBoost, the last metric is the one watched."""
        self.metric, value = evaluation.split()[-1].rsplit(":", 1)
        self.losses.append(float(value))
        measure = self.metric.split("-")[1].split("@")[0]
        sign = -1 if measure in _HIGHER_IS_BETTER else 1
        if not self.best_round or sign * self.losses[-1] < sign * self.losses[self.best_round - 1]:
            self.best_round = self.rounds

    def stalled(self, patience: int | None) -> bool:
        return patience is not None and self.rounds - self.best_round >= patience

    def as_meta(self) -> dict[str, Any]:
        return {"history": list(self.losses), "metric": self.metric, "best_round": self.best_round}
