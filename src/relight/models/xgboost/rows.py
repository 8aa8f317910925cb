"""Sort a block's labelled rows into those to train on, to stop early by, and to score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relight.core.arrays import array_module, dense, is_sparse, to_device
from relight.core.parallel import overlapped, threads
from relight.core.plan import Device
from relight.data.base import Batch, Block, Schema

Role = Literal["train", "validation", "test"]


class LabelledRows(NamedTuple):
    features: Any
    target: NDArray[np.float64]
    weight: NDArray[np.float64] | None = None


@dataclass(frozen=True)
class Split:
    test_fraction: float
    validation_fraction: float = 0.0
    """A share of the rows that are not held out."""

    @property
    def needs_hash(self) -> bool:
        return bool(self.test_fraction or self.validation_fraction)

    def members(self, batch: Batch, role: Role) -> LabelledRows:
        """In place of their features, their positions; None if they are all the batch's rows."""
        target = labels(batch)
        wanted, weight = np.isfinite(target), batch.weight
        if weight is not None:
            wanted &= weight > 0
        train_from = self.test_fraction + self.validation_fraction * (1 - self.test_fraction)
        low, high = {
            "test": (0.0, self.test_fraction),
            "validation": (self.test_fraction, train_from),
            "train": (train_from, 1.0),
        }[role]
        hashes = 0.0 if batch.split is None else batch.split
        wanted &= (low <= hashes) & (hashes < high)
        if wanted.all():
            return LabelledRows(None, target, weight)
        positions = np.flatnonzero(wanted)
        return LabelledRows(
            array_module(batch.features).asarray(positions.astype(np.int32)),
            target[positions],
            None if weight is None else weight[positions],
        )


@dataclass(frozen=True)
class ResidentPart:
    """A block that stays in a worker's memory."""

    features: Any
    members: dict[Role, LabelledRows]

    def rows(self, role: Role) -> LabelledRows:
        positions, target, weight = self.members[role]
        x = self.features
        if positions is not None:
            x = x[positions] if is_sparse(x) else x.take(positions, axis=0)
        return LabelledRows(as_float32(x), target, weight)

    def target(self, role: Role) -> NDArray[np.float64]:
        return self.members[role].target


@dataclass(frozen=True)
class StreamedPart:
    """A block that is read each time that it is needed, unless its worker has kept it."""

    block: Block
    split: Split
    device: Device

    def rows(self, role: Role) -> LabelledRows:
        return self.load([role]).rows(role)

    def target(self, role: Role) -> NDArray[np.float64]:
        return self.load([role]).target(role)

    def load(self, roles: Sequence[Role]) -> ResidentPart:
        batch = self.block.read(self.device, split=self.split.needs_hash)
        return ResidentPart(
            batch.features, {role: self.split.members(batch, role) for role in roles}
        )


Part = ResidentPart | StreamedPart


def load_parts(parts: Sequence[StreamedPart], roles: Sequence[Role]) -> list[Part]:
    ahead = len(parts) - 1 if all(part.block.concurrent for part in parts) else 0
    return list(
        overlapped((partial(part.load, roles) for part in parts), min(ahead, threads.count - 1))
    )


def rows_of(parts: Sequence[Part], role: Role, *, ahead: bool) -> Iterator[LabelledRows]:
    """With `ahead`, the next few parts are read and sorted while one is worked on."""
    ahead &= all(isinstance(part, ResidentPart) or part.block.concurrent for part in parts)
    return overlapped((partial(part.rows, role) for part in parts), threads.ahead * ahead)


def roles_present(parts: Sequence[Part], roles: Sequence[Role]) -> set[Role]:
    return {role for role in roles if any(len(part.target(role)) for part in parts)}


def labels(batch: Batch) -> NDArray[np.float64]:
    """The target, with NaN for each row that is neither to be trained on nor scored."""
    if batch.target is None:
        return np.full(batch.features.shape[0], np.nan)
    return batch.target if batch.usable is None else np.where(batch.usable, batch.target, np.nan)


def feature_types(schema: Schema) -> list[str]:
    return ["q" if feature.categories is None else "c" for feature in schema.features]


def missing_value(schema: Schema) -> float:
    """XGBoost reads an absent sparse entry as missing, so a stored zero must mean the same."""
    return 0.0 if schema.sparse else np.nan


def as_float32(features: Any) -> Any:
    """XGBoost works in float32 and refuses infinities, so what overflows becomes missing."""
    if features.dtype == np.float32:
        return features
    with np.errstate(over="ignore"):
        features = features.astype(np.float32)
    values = features.data if is_sparse(features) else features
    values[array_module(values).isinf(values)] = np.nan
    return features


def for_device(features: Any, device: Device) -> Any:
    # XGBoost streams no sparse matrix to a GPU; `missing_value` keeps the meaning.
    return to_device(dense(features) if device == "gpu" else features, device)
