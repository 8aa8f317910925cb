"""What a flow knows about an engine, whatever the model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from relight.cluster.compute import Compute
from relight.compute.derived import Transformer
from relight.compute.resident import ResidentRows
from relight.core import preemption
from relight.core.errors import InputError
from relight.core.plan import Device
from relight.core.result import Metrics
from relight.data.base import Batch, Dataset, Schema
from relight.models.declaration import Spec
from relight.store.bundle import Bundle
from relight.store.folder import Folder

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Step:
    """Progress in a fit: a Lloyd iteration, a boosting round, a pass over some blocks."""

    number: int
    """Steps finished, those before a resume included. Work before the first step reports 0."""
    total: int
    loss: float | None = None
    checkpoint: Bundle | None = None
    """State that any engine, device and worker count can resume from."""
    cost: float | None = None
    """In a trial: how badly the model does so far on rows that it does not learn from."""
    longest: float | None = None
    """Seconds for which the fit may now compute without a step, if that could be many minutes."""


@dataclass(frozen=True)
class CheckpointPace:
    """When a step should carry a checkpoint: by count if the job says so, else by time."""

    every_steps: int | None
    every_seconds: float

    def due(self, step: int, seconds_since_last: float) -> bool:
        if preemption.notice.is_set():
            return True
        if self.every_steps:
            return step % self.every_steps == 0
        return seconds_since_last >= self.every_seconds


@dataclass(frozen=True)
class FitRequest:
    spec: Spec
    dataset: Dataset
    test_fraction: float
    resume: Bundle | None
    pace: CheckpointPace
    folder: Folder
    """Where the model will be stored. Workers may write large parts of it there."""
    trial: bool = False
    """More fits of the same rows follow, and the caller may end this one early."""


@dataclass
class Model(ABC):
    """A fitted model. It holds no GPU or cluster state, so it pickles and runs anywhere."""

    spec: Spec
    schema: Schema
    state: Bundle
    """What the fit returned. `state.meta["history"]` is its loss by step, where it has one."""
    folder: Folder
    extra: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """What the caller of `save_model` stored beside it."""
    trusted: bool = field(default=False, kw_only=True)
    """Whether its `data.prepare` may run."""

    @property
    def kind(self) -> str:
        return self.spec.kind

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.schema.features]

    @property
    def last(self) -> "Model":
        """The step that the gate judges. A model of one step is its own."""
        return self

    @property
    def leading_steps(self) -> list["Model"]:
        """Those through which the data passes on its way to the last."""
        return []

    def transformer(self) -> Transformer:
        """If it declares that it `transforms`: its output as a later step's input."""
        raise NotImplementedError

    def predict(self, table: Any) -> "pd.DataFrame":
        """Apply the model, on the CPU, to a DataFrame, an array or a sparse matrix."""
        frame = self.apply(self._batch(table), "cpu").to_pandas()
        if hasattr(table, "iloc"):
            frame.index = table.index
        return frame

    def encode(self, table: Any) -> Any:
        """The matrix that the model makes of a table, with a column for each of `feature_names`."""
        return self._batch(table).features

    def require_trust(self) -> None:
        if self.schema.prepare and not self.trusted:
            raise InputError(
                f"The model in {self.folder} carries Python code, {self.schema.prepare}, which "
                "runs on every row. Its text is in its manifest.json. If you trust it, add "
                "--trust-code, or trust_code=True in Python."
            )

    def _batch(self, table: Any) -> Batch:
        from relight.data.in_memory import as_frame, batch_from
        from relight.data.preparing.call import prepared

        self.require_trust()
        if self.schema.prepare:
            table = prepared(self.schema.prepare, as_frame(table))
        return batch_from(table, self.schema)

    def in_terms_of(self, rival: "Model") -> "Model":
        """This model, to be scored in the units and by the loss of another of its kind."""
        return self

    def scores_against(self, rival: "Model", score: Callable[["Model"], Metrics]) -> Metrics:
        """What to hold against the rival's scores. `score` measures a model on the common rows."""
        return score(self.in_terms_of(rival))

    def obstacle_to(self, rival: "Model") -> str | None:
        """Why scores cannot tell this model from another of its kind."""
        return None

    @property
    def own_loss(self) -> str | None:
        """The metric that its fit minimised, if the job can choose that."""
        return None

    @property
    def settled_spec(self) -> Spec:
        """Its settings, with whatever its fit chose by rows that it set aside."""
        return self.spec

    def pass_on(self, state: Bundle, schema: Schema) -> Bundle:
        """A successor's state, arranged so that its predictions mean what this model's did."""
        return state

    def columns_in(self, rival: "Model") -> list[int] | None:
        """Where the rival has each of this model's features. None if their features differ."""
        position = {name: index for index, name in enumerate(rival.feature_names)}
        same = position.keys() == set(self.feature_names)
        return [position[name] for name in self.feature_names] if same else None

    @abstractmethod
    def apply(self, batch: Batch, device: Device) -> pa.Table:
        """The model's output columns, a row for each of the batch's; null where not usable."""


@dataclass(frozen=True)
class Predictor:
    """Computes one chunk of predictions."""

    apply: Callable[[Batch], pa.Table]
    on_worker: bool
    """True: `apply` pickles small, and each chunk runs on one worker with a batch read for the
    plan's device. False: it runs on the driver with a host batch, and uses the whole cluster."""
    chunk_rows: int
    """A chunk size that fits in memory and takes seconds, not hours."""
    looks_up: bool = False
    """It goes by each row's position, so the features need not be read."""
    reads_ahead: bool = True
    """False if its chunks are so large that only one fits."""


Fit = Generator[Step, None, Bundle]
"""Yields often enough to show progress, and returns the model's state."""


class Engine(ABC):
    """One kind of model on one engine. It lives for one attempt at most."""

    def __init__(self, compute: Compute, resident: ResidentRows | None = None) -> None:
        """It borrows the attempt's `resident` rows. Outside an attempt it has its own."""
        self.compute, self.resident = compute, resident or ResidentRows(compute)
        self.curves: dict[str, Any] = {}
        """What the last `evaluate` found for the report, as JSON."""

    @abstractmethod
    def fit(self, request: FitRequest) -> Fit: ...

    @abstractmethod
    def evaluate(self, model: Model, dataset: Dataset, test_fraction: float) -> Metrics:
        """Score any model of this kind on the held-out rows, or on all if the fraction is 0."""

    def trial_score(self, model: Model, dataset: Dataset, test_fraction: float, metric: str) -> Any:
        """One metric of the model that it has just fitted as a trial."""
        return self.evaluate(model, dataset, test_fraction).get(metric)

    @abstractmethod
    def predictor(self, model: Model, dataset: Dataset, *, own_rows: bool) -> Predictor:
        """`own_rows` says that the data set is the one that the model was fitted on."""

    def explainer(self, model: Model, dataset: Dataset) -> Predictor:
        """A predictor that adds each column's contribution."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release what it has built on the workers. The resident rows stay."""
