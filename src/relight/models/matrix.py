"""What the declarations of models of a numeric matrix share."""

from typing import Annotated, Literal

from pydantic import Field

from relight.core.plan import EngineTraits
from relight.core.table import choice
from relight.models.declaration import Spec

BLOCKWISE = EngineTraits("blockwise")
CUML = EngineTraits(
    "cuml",
    devices=("gpu",),
    collective="always",
    fallback=BLOCKWISE.name,
    modules=("cuml", "raft_dask"),
    takes_sparse=False,
)


class MatrixSpec(Spec):
    engine: Annotated[Literal["auto", "cuml", "blockwise"], choice] = Field(
        "auto", description="The engine to start on."
    )
    standardize: bool = Field(False, description="Scale each feature to mean 0 and variance 1.")
