"""Spare a flow from opening the data again when its caller just has."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar, cast

from relight.flows.work import Work

W = TypeVar("W", bound=Work)

prepared: ContextVar[Work | None] = ContextVar("prepared", default=None)
"""Work that the caller made from the same parameters, to find mistakes before a server starts."""


def unless_prepared(prepare: Callable[[], W]) -> W:
    return cast(W | None, prepared.get()) or prepare()
