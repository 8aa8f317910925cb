"""The `[data]` table of a job."""

from typing import Annotated, Literal

from pydantic import Field

from relight.core.table import Table, choice

TestFraction = Annotated[
    float | None,
    Field(
        ge=0,
        lt=1,
        description="Share of rows held out from fitting. Default: 0.2 for XGBoost, else 0.",
    ),
]


class BlobsData(Table):
    """Gaussian blobs with true labels, generated on the workers."""

    kind: Literal["blobs"] = "blobs"
    n_samples: int = Field(1_000_000, ge=1, description="Rows to generate.")
    n_features: int = Field(2, ge=1, description="Columns to generate.")
    centers: int = Field(5, ge=1, description="Number of blobs.")
    cluster_std: float = Field(0.1, ge=0, description="Standard deviation of each blob.")
    seed: int = Field(0, ge=0, description="The same seed gives the same rows anywhere.")
    test_fraction: TestFraction = None


class FilesData(Table):
    """Files that the workers read."""

    kind: Literal["files"] = "files"
    path: str = Field(min_length=1, description="A file, folder, glob or fsspec URL.")
    target: str | None = Field(
        None, description="The column to predict; for KMeans, the true labels to score against."
    )
    features: list[str] | None = Field(
        None, min_length=1, description="Columns to learn from. Default: every usable one."
    )
    id: str | None = Field(None, description="A column to copy into the predictions.")
    test_fraction: TestFraction = None
    missing: Annotated[Literal["error", "drop", "fill"], choice] = Field(
        "error",
        description="What KMeans, PCA and neighbours do with missing and infinite values.",
    )


DataSpec = BlobsData | FilesData
