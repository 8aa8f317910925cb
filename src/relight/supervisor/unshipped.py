"""Keeps a flow's body in this process, though Prefect pickles the flow for others."""

from collections.abc import Callable
from typing import Any


class Unshipped:
    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call

    def __call__(self) -> Any:
        return self._call()

    def __reduce__(self) -> tuple[Any, ...]:
        return Unshipped, (None,)
