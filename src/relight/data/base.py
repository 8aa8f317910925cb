"""What the rest of Relight knows about data, whatever its format.

A `Source` is what the driver learns cheaply, with no cluster. Scanning it on the workers gives a
`Dataset`, whose rows and types are exact. Any range of its rows is a `Block`, which a worker
reads into a `Batch`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel

from relight.core.arrays import is_sparse, to_device
from relight.core.code import Code
from relight.core.plan import Device
from relight.data.spec import DateOrder

T = TypeVar("T")
R = TypeVar("R")

SplitBy = Literal["id", "content", "position"]
DatePart = Literal["days", "month", "weekday", "hour"]
Tell = Callable[[int, int], None]
"""Hears how many are done, and of how many."""


class Mapper(Protocol):
    """Applies a picklable function to each item, usually on workers. Results keep their order."""

    def __call__(
        self, function: Callable[[T], R], items: Sequence[T], /, tell: Tell | None = None
    ) -> list[R]: ...


class Form(BaseModel, frozen=True):
    """How a column is written, if not as what it means."""

    kind: Literal["measure", "clock", "stopwatch", "list", "digits", "serial", "month"]
    unit: str = ""


class Feature(BaseModel):
    """One column of the feature matrix."""

    name: str
    categories: list[str] | None = None
    """For a categorical feature, its values by code. Unseen values are read as missing."""
    column: str | None = None
    """The column that it is a part of, if it is not a column itself."""
    part: int | DatePart | None = None
    """A position in a list column, or a part of a date."""
    date_order: DateOrder | None = None
    """How the training data wrote its dates, for new data that leaves it open."""
    fill: float | None = None
    """What stands in for a missing value when `Schema.missing` is "fill"."""
    any_case: bool = False
    """A label matches its category however it is spelt."""
    form: Form | None = None
    offset: float = 0.0
    """Taken from each value before it is rounded to float32."""
    clock: str | None = None
    """The zone that a time stamp's parts are in; "local" if the training data named none."""
    timezone: str | None = None
    """The zone of time stamps that have none."""
    currency: str | None = None
    """The sign or code that the training data's amounts had."""

    @property
    def source(self) -> str:
        """The column that it comes from."""
        return self.column or self.name


class Target(BaseModel):
    name: str
    classes: list[str] | list[int] | list[float] | list[bool] | None = None
    """The labels by code, with the positive one of two last; None for regression."""
    any_case: bool = False
    form: Form | None = None


class HoldOut(BaseModel):
    """The columns that choose the held-out rows."""

    fraction: float
    flag: str | None = None
    group: str | None = None
    time: Feature | None = None
    cut: float | None = None
    """Rows from this time on are held out."""
    edges: list[float] = []
    """Evenly spaced among the times of the other rows."""

    @property
    def columns(self) -> list[str]:
        return list(filter(None, [self.flag, self.group, self.time.name if self.time else None]))


class Schema(BaseModel):
    """How files become a matrix. It is stored with the model, and reused for new data."""

    features: list[Feature]
    target: Target | None = None
    id: str | None = None
    dtype: Literal["float32", "float64"] = "float32"
    sparse: bool = False
    split_by: SplitBy = "position"
    """What `Batch.split` hashes. By id or content, a row keeps its side as the data changes."""
    unnamed_columns: int | None = None
    """How many columns the training data had, if it named none: new data matches by position."""
    missing: Literal["keep", "error", "drop", "fill"] = "keep"
    """What becomes of missing and infinite feature values. "keep" passes them on as NaN."""
    missing_values: list[str] = []
    default_missing: bool = True
    new_readings: list[str] = []
    """What the first release read otherwise. Only `old_formats.matches` judges by it."""
    hold_out: HoldOut | None = None
    weight: str | None = None
    prepare: Code | None = None


@dataclass(frozen=True)
class Column:
    """What was understood of one input column, in words."""

    name: str
    type: str
    role: str


@dataclass(frozen=True)
class Batch:
    """Rows `start` to `start + len(features)` of a data set. No row is ever left out."""

    start: int
    features: Any
    """C-ordered (rows, features) in the schema's dtype: NumPy, or CuPy if read for the GPU.
    A sparse data set gives SciPy CSR on either device. Categories are codes; missing is NaN."""
    target: NDArray[np.float64] | None = None
    """Values or class codes; NaN where missing, or where the class is not in the schema."""
    ids: pa.Array | None = None
    usable: NDArray[np.bool_] | None = None
    """False for rows that `missing = "drop"` leaves out: they get no prediction. None: all."""
    split: NDArray[np.float64] | None = None
    """If asked for, a hash in [0, 1) per row. Rows below `test_fraction` are held out."""
    weight: NDArray[np.float64] | None = None
    carried: pa.Table | None = None
    """Input columns as they are, if any were asked for."""
    reasons: pa.Array | None = None
    """Why rows were set aside, and null for the others. Such rows are not usable."""
    neighbors: NDArray[np.int64] | None = None
    """In a graph: the positions of each row's neighbours. `features` has their distances."""

    @property
    def host_bytes(self) -> int:
        """Of all but the features."""
        return sum(each.nbytes for each in self._columns()[1:] if each is not None)

    @property
    def stop(self) -> int:
        return self.start + int(self.features.shape[0])

    def without_features(self) -> "Batch":
        x = self.features
        return replace(self, features=np.empty((x.shape[0], 0), x.dtype), neighbors=None)

    def part(self, start: int, stop: int, device: Device, *, split: bool) -> "Batch":
        """Some of its rows. They share its memory, unless they are sparse or change device."""
        batch = self if split else replace(self, split=None)
        if (start, stop) != (self.start, self.stop):
            rows = slice(start - self.start, stop - self.start)
            parts: list[Any] = [each if each is None else each[rows] for each in batch._columns()]
            batch = Batch(start, *parts)
        x = batch.features
        return replace(batch, features=x if is_sparse(x) else to_device(x, device))

    def _columns(self) -> list[Any]:
        return [getattr(self, each.name) for each in fields(self)[1:]]


class Block(ABC):
    """Rows `start` to `stop`. Small to pickle: it describes only the pieces that it covers."""

    start: int
    stop: int
    concurrent: bool = False
    """Whether it can be read while the blocks before it still are."""
    worker: str | None = None
    """The worker that may have its rows in memory."""

    @abstractmethod
    def read(self, device: Device = "cpu", *, split: bool = False) -> Batch: ...

    def read_beside(self, *, split: bool = False) -> Batch:
        """For a caller that ignores `features` and `usable`, which may then be left out."""
        return self.read(split=split)

    def place(self, row: int) -> object:
        """Where one of its rows comes from, in words."""
        return f"row {row:,}"


class FileRows(BaseModel):
    """The rows that come from one file, and what tells whether they are the same on a later day."""

    path: str
    start: int
    stop: int
    digest: str | None = None
    """Of its content, if it is small."""
    stamp: str | None = None
    """Its size and its time, if its store has one."""
    reading: str = ""
    """A fingerprint of how it is read, which the other files may change."""

    def same_as(self, other: "FileRows") -> bool:
        if (self.path, self.reading) != (other.path, other.reading):
            return False
        if self.stop - self.start != other.stop - other.start:
            return False
        if self.digest and other.digest:
            return self.digest == other.digest
        return bool(self.stamp) and self.stamp == other.stamp


class Dataset(ABC):
    rows: int
    schema: Schema
    row_bytes: float
    """Mean size of a row of `Batch.features`."""
    notices: list[str]
    """What the user should know, such as columns left out."""
    unlabelled: int = 0
    """Rows that lack the target."""
    carried: list[str] = []
    """The columns of `Batch.carried`."""
    latest_time: float | None = None
    """By `data.time`, of the rows that a model can learn from."""

    def take_facts_of(self, other: "Dataset") -> None:
        """For a data set that has the same rows as another."""
        self.rows, self.schema, self.row_bytes = other.rows, other.schema, other.row_bytes
        self.notices, self.unlabelled = other.notices, other.unlabelled
        self.carried, self.latest_time = other.carried, other.latest_time

    @abstractmethod
    def block(self, start: int, stop: int) -> Block: ...

    @property
    def has_target(self) -> bool:
        """New data may lack the target that its schema names."""
        return self.schema.target is not None

    def files(self) -> list[FileRows]:
        """In order. Rows that come from no file have none."""
        return []

    def blocks(self, max_rows: int) -> list[Block]:
        """Every row once, in order, cut where the files are cheapest to cut."""
        return [
            self.block(start, min(start + max_rows, self.rows))
            for start in range(0, self.rows, max_rows)
        ]


class Source(ABC):
    """Picklable."""

    format: str
    paths: list[str]
    """The files, as URLs or absolute paths."""
    storage_options: dict[str, Any] = {}
    fingerprint: str
    """Changes whenever the rows, or the way they are read, may have changed."""
    contents: str = ""
    """A fingerprint of the files alone, however they are read."""
    rows: int
    rows_exact: bool
    """False when `rows` is an estimate."""
    schema: Schema
    """From a sample: the scan may widen types and add categories and classes."""
    row_bytes: float
    notices: list[str]
    columns: list[Column]
    carried: list[str] = []

    @abstractmethod
    def scan(self, mapper: Mapper, tell: Tell | None = None) -> Dataset:
        """Settle rows and types for the whole data set. Raises InputError for bad data."""
