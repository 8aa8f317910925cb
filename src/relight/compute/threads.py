"""Spreads NumPy work over the threads that BLAS is allowed.

BLAS alone would leave all but one core idle between its products.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_MAX_THREADS = 8  # more only queue for the interpreter's lock
_changing_limits = Lock()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _allowed() -> int:
    return int(min((library["num_threads"] for library in _blas().info()), default=1))


def one_thread() -> AbstractContextManager[Any]:
    """For small matrices, on which waking BLAS's threads takes longer than the work."""
    limit: AbstractContextManager[Any] = _blas().limit(limits=1)
    return limit


def thread_count() -> int:
    return min(_allowed(), _MAX_THREADS)


@contextmanager
def parallel_map(calls: int) -> Iterator[Map]:
    """A `map` for so many calls, which share out BLAS's threads. Results keep their order."""
    allowed = _allowed()
    threads = min(allowed, _MAX_THREADS, calls)
    if threads <= 1 or not _changing_limits.acquire(blocking=False):
        yield map
        return
    try:
        with _blas().limit(limits=allowed // threads), ThreadPoolExecutor(threads) as pool:
            yield pool.map
    finally:
        _changing_limits.release()
