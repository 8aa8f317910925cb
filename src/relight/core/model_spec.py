"""The `[model]` table of a job."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from relight.core.objectives import OBJECTIVES
from relight.core.table import Table, choice

Seed = Annotated[int, Field(ge=0, lt=2**31, description="Seed for every random choice.")]


class MatrixSpec(Table):
    """A model of a numeric matrix, which both cuML and the blockwise engine can fit."""

    engine: Annotated[Literal["auto", "cuml", "blockwise"], choice] = Field(
        "auto", description="The engine to start on."
    )
    standardize: bool = Field(False, description="Scale each feature to mean 0 and variance 1.")


class KMeansSpec(MatrixSpec):
    """KMeans clustering."""

    kind: Literal["kmeans"] = "kmeans"
    n_clusters: int = Field(8, ge=1, description="Number of clusters.")
    max_iter: int = Field(300, ge=1, description="Most Lloyd iterations.")
    tol: float = Field(
        1e-4, ge=0, description="Stop when centres move less than this; 0 runs all of max_iter."
    )
    n_init: int = Field(1, ge=1, description="Starts to try; the lowest inertia wins.")
    seed: Seed = 0


class PCASpec(MatrixSpec):
    """Principal component analysis."""

    kind: Literal["pca"] = "pca"
    n_components: int | float = Field(
        2, description="Components to keep, or the share of the variance to keep, such as 0.95."
    )
    seed: Seed = 0

    @property
    def variance_share(self) -> float | None:
        return self.n_components if self.n_components < 1 else None

    @property
    def fewest_components(self) -> int:
        return max(1, int(self.n_components))

    @field_validator("n_components", mode="before")
    @classmethod
    def _count_or_share(cls, given: Any) -> float:
        with suppress(TypeError, ValueError, OverflowError):
            if 0 < (number := float(given)) < 1:
                return number
            if number >= 1 and number.is_integer():
                return int(number)
        raise ValueError(
            f"give a whole number of 1 or more, or a share between 0 and 1, not {given!r:.80}"
        )


class KNNSpec(MatrixSpec):
    """Exact nearest neighbours."""

    kind: Literal["knn"] = "knn"
    n_neighbors: int = Field(15, ge=1, description="Neighbours per row.")
    metric: Annotated[Literal["euclidean", "cosine"], choice] = Field(
        "euclidean", description="The distance."
    )
    include_self: bool = Field(False, description="Count each row as its own first neighbour.")


class XGBoostSpec(Table):
    """Gradient-boosted trees."""

    kind: Literal["xgboost"] = "xgboost"
    engine: Annotated[Literal["auto", "xgboost"], choice] = Field(
        "auto", description="XGBoost has one engine."
    )
    task: Annotated[Literal["classification", "regression"] | None, choice] = Field(
        None, description="Default: inferred from the target."
    )
    rounds: int = Field(100, ge=1, description="Boosting rounds.")
    params: dict[str, Any] = Field({}, description="XGBoost's own parameters, such as max_depth.")
    early_stopping_rounds: int | None = Field(
        None, ge=1, description="Stop after this many rounds with no gain on validation rows."
    )
    seed: Seed = 0

    @property
    def stated_task(self) -> Literal["classification", "regression"] | None:
        """`task`, or else the only task that the objective suits."""
        objective = OBJECTIVES.get(str(self.params.get("objective")))
        if self.task or objective is None or objective.link == "logit":
            return self.task
        return "classification" if objective.link == "softmax" else "regression"


ModelSpec = KMeansSpec | PCASpec | KNNSpec | XGBoostSpec
