"""What the driver tells the workers that boost together."""

from dataclasses import dataclass
from typing import Literal

from relight.core.plan import Device
from relight.data.base import Schema
from relight.models.base import CheckpointPace
from relight.models.xgboost.params import Params
from relight.models.xgboost.rows import Role
from relight.models.xgboost.target_unit import Unit
from relight.store.bundle import Bundle


@dataclass(frozen=True)
class Boosting:
    params: Params
    """In the target's own unit."""
    unit: Unit
    schema: Schema
    device: Device
    threads: int
    rounds: int
    patience: int | None
    """Rounds without gain on the validation rows that end the fit. None: no such rows."""
    watched: Role
    """The rows whose loss is reported. Of those that it trains on, a sample."""
    report_every: int | None
    """Rounds between the reports that a caller may end the fit at."""
    cache: Literal["disk", "host"] | None
    """Where external memory keeps its pages. None: the data is resident."""
    reads_ahead: bool
    parts_a_page: int
    sketch_rows: int | None
    """Rows to find the bins' edges from. None: all."""
    resume: Bundle | None
    pace: CheckpointPace
    timeout: int
    """Seconds that a worker waits for the others."""
