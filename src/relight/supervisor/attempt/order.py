"""What the supervisor hands to an attempt's process."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from relight.core.plan import Plan
from relight.store.folder import Folder
from relight.supervisor.context import Context
from relight.supervisor.work import Work


@dataclass(frozen=True)
class Order:
    work: Work
    steps: Callable[[Context], Any]
    plan: Plan
    number: int
    folder: Folder
    prefect_context: dict[str, Any]
    """Makes the attempt a child of the supervisor's flow run."""
    memory: dict[str, bytes]
    """What earlier attempts worked out. A failed one adds to it."""

    @property
    def title(self) -> str:
        return f"{self.number}: {self.plan.label}"
