"""The threads with which a worker reads and writes. Other processes have only their own."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

BYTES_A_THREAD = 2**29
MOST_AHEAD = 3


class Threads:
    def __init__(self) -> None:
        self.count = 1
        self.spare_bytes = 0
        """What a scan may keep of the text that it has parsed."""
        self.has_a_gpu = False
        """One that the plan computes on, with room to parse text."""
        self._pool = ThreadPoolExecutor(1)
        self._inside = threading.local()

    def allow(self, cores: int, memory: int) -> None:
        self.count = max(1, min(cores, memory // BYTES_A_THREAD))
        self.spare_bytes = max(0, memory - BYTES_A_THREAD) // 4
        self._pool = ThreadPoolExecutor(self.count, "relight-read")

    @property
    def ahead(self) -> int:
        """How many blocks may be on their way while another is worked on."""
        return min(MOST_AHEAD, self.count - 1)

    def step_factor(self, step_bytes: int, columns: int) -> int:
        """How many steps to take as one. After each column, a thread queues for the interpreter."""
        affordable = self.spare_bytes // self.count // step_bytes
        return max(4, min(16, affordable, columns // 4)) if self.count > 2 else 1

    def release_memory(self) -> None:
        """A small worker needs it back. A large one would only fault the same pages in again."""
        if self.count <= MOST_AHEAD:
            import pyarrow as pa

            pa.default_memory_pool().release_unused()

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """In order, and with the error of the first item that fails."""
        if self.count == 1 or len(items) == 1 or hasattr(self._inside, "pool"):
            return [function(item) for item in items]

        def call(item: T) -> R:
            self._inside.pool = True  # A thread that waited for the pool could wait for itself.
            return function(item)

        return list(self._pool.map(call, items))


threads = Threads()


def overlapped(calls: Iterable[Callable[[], R]], ahead: int) -> Iterator[R]:
    """Their results in order, while up to `ahead` later calls run in the background."""
    if not ahead:
        yield from (call() for call in calls)
        return
    with ThreadPoolExecutor(ahead + 1, "relight-ahead") as pool:
        running: deque[Future[R]] = deque()
        for call in calls:
            running.append(pool.submit(call))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
