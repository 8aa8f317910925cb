"""A fitted booster, and the columns that it predicts."""

import json
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from relight.core.errors import DiagnosedError
from relight.core.evidence import Diagnosis
from relight.core.plan import Device
from relight.data.base import Batch
from relight.engines.base import Model
from relight.engines.xgboost_rows import as_float32, for_device, missing_value
from relight.kernels.arrays import dense, to_host

if TYPE_CHECKING:
    from xgboost import Booster

BOOSTER_FILE = "booster.ubj"


@dataclass
class XGBoostModel(Model):
    kind: ClassVar[str] = "xgboost"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_boosters"}

    @property
    def booster(self) -> "Booster":
        """It takes the schema's features by position, with categories as their codes."""
        return self.booster_on("cpu")

    @property
    def classes(self) -> list[Any] | None:
        """The labels, in the order of the probabilities; None for regression."""
        return self.schema.target.classes if self.schema.target else None

    def booster_on(self, device: Device) -> "Booster":
        boosters: dict[Device, Booster] = vars(self).setdefault("_boosters", {})
        if device not in boosters:
            import xgboost

            booster = xgboost.Booster(model_file=bytearray(self.state.files[BOOSTER_FILE]))
            if device == "gpu":
                move_to_gpu(booster)
            boosters[device] = booster
        return boosters[device]

    def scores(self, features: Any, device: Device) -> NDArray[np.float32]:
        """A value per row, or a row of probabilities with one for each class."""
        rows, classes = features.shape[0], self.classes
        if not rows:
            return np.empty((0, len(classes)) if classes else 0, np.float32)
        if classes and len(classes) == 1:
            return np.ones((rows, 1), np.float32)
        if not self.schema.sparse:
            features = dense(features)  # To this model a zero is a value, not a gap.
        output = self.booster_on(device).inplace_predict(
            for_device(as_float32(features), device),
            missing=missing_value(self.schema),
            validate_features=False,
        )
        scores: NDArray[np.float32] = to_host(output)
        if classes and scores.ndim == 1:
            return np.column_stack([1 - scores, scores])
        return scores

    def apply(self, batch: Batch, device: Device) -> pa.Table:
        scores = self.scores(batch.features, device)
        unusable = None if batch.usable is None else ~batch.usable
        if not self.classes:
            return pa.table({"prediction": pa.array(scores, mask=unusable)})
        codes = pa.array(scores.argmax(axis=1), mask=unusable)
        columns = {"prediction": pa.array(self.classes).take(codes)}
        for label, column in zip(self.classes, np.ascontiguousarray(scores.T), strict=True):
            columns[f"probability_{label}"] = pa.array(column, mask=unusable)
        return pa.table(columns)


def move_to_gpu(booster: "Booster") -> None:
    """Where XGBoost finds no GPU it only warns, and goes on with the CPU. Here that is an error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        booster.set_param("device", "cuda")
        device = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if not device.startswith("cuda"):
        raise DiagnosedError(
            Diagnosis(
                cause="environment",
                evidence=[
                    "XGBoost was asked for a GPU and would have run on the CPU",
                    *(str(warning.message).strip() for warning in caught),
                ],
                advice="Install the xgboost package rather than xgboost-cpu, in a build that "
                "suits the NVIDIA driver, and check CUDA_VISIBLE_DEVICES on the workers.",
            )
        )
