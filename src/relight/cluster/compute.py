"""The part of a cluster that an attempt may use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from relight.core.plan import Plan

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Compute:
    client: "Client"
    workers: list[str]
    """Addresses, in an order that is the same for the same plan. Use no other worker."""
    plan: Plan
    threads: int
    """Cores for each worker's native code. A worker runs one task at a time."""
    host_memory: int
    """Bytes that each worker may use, before `plan.memory_scale`."""
    device_memory: int | None
    """The same for its GPU; None on CPUs."""
    notify: Callable[[str], None]
    """Tells the user something worth knowing."""
