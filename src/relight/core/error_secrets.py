"""Take secrets out of an error before Prefect stores it, or a traceback shows it."""

import traceback
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from relight.core.errors import RelightError
from relight.core.redact import redact, redact_values

P = ParamSpec("P")
R = TypeVar("R")


def redacted_error(error: Exception) -> Exception:
    """The same error, changed in place, or a stand-in for one whose message cannot be changed."""
    if _tells_a_secret(error):
        error.args = tuple(redact_values(error.args))
        for name in ("strerror", "filename", "filename2") if isinstance(error, OSError) else ():
            if isinstance(text := getattr(error, name), str):
                setattr(error, name, redact(text))
    if any(map(_tells_a_secret, causes := _causes(error))):
        error.__cause__ = RuntimeError(redact("".join(traceback.format_exception(causes[0]))))
        error.__context__ = None
    if isinstance(error, RelightError) or not _tells_a_secret(error):
        return error
    stand_in = RuntimeError(redact(f"{type(error).__name__}: {error}"))
    stand_in.__cause__ = error.__cause__  # Setting it also hides the original.
    return stand_in.with_traceback(error.__traceback__)


def redacting_errors(function: Callable[P, R]) -> Callable[P, R]:
    @wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> R:
        try:
            return function(*arguments, **options)
        except Exception as error:
            if (clean := redacted_error(error)) is error:
                raise
            raise clean from clean.__cause__

    return guarded


def _tells_a_secret(error: BaseException) -> bool:
    return redact(str(error)) != str(error)


def _causes(error: BaseException) -> list[BaseException]:
    """The earlier errors that its traceback shows, the nearest first."""
    chain = [error]
    while True:
        last = chain[-1]
        cause = last.__cause__ if last.__suppress_context__ else last.__context__
        if cause is None or cause in chain:
            return chain[1:]
        chain.append(cause)
