"""What the supervisor hands to an attempt's process."""

from dataclasses import dataclass
from typing import Any

from relight.core.drill import Drill
from relight.core.plan import Plan
from relight.flows.work import Work
from relight.store.folder import Folder


@dataclass(frozen=True)
class Order:
    work: Work
    plan: Plan
    number: int
    folder: Folder
    drill: Drill | None
    prefect_context: dict[str, Any]
    """Makes the attempt a child of the supervisor's flow run."""

    @property
    def title(self) -> str:
        return f"{self.number}: {self.plan.label}"
