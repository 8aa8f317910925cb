import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from relight.store import fair_lock
from relight.store.fair_lock import queue_in_order
from relight.store.locks import queue_for
from support.runs import PATIENCE

WAITER = """
import pathlib, sys
from relight.store.fair_lock import queue_in_order
with queue_in_order(pathlib.Path(sys.argv[1]), lambda: print("waiting", flush=True)):
    pass
"""


@pytest.fixture
def lock(tmp_path):
    return tmp_path / "gpu"


def left_waiting(lock):
    return list(lock.parent.glob("*.waiting/*"))


def refuse():
    raise InterruptedError


def test_waiters_are_served_in_the_order_that_they_came(lock, monkeypatch):
    monkeypatch.setattr(fair_lock, "STALE_SECONDS", PATIENCE)
    served, turns = [], []

    def take_turn(number, on_wait):
        with queue_in_order(lock, on_wait):
            served.append(number)

    with ThreadPoolExecutor(8) as pool:
        with queue_in_order(lock, refuse):
            for number in range(8):
                waiting = threading.Event()
                turns.append(pool.submit(take_turn, number, waiting.set))
                assert waiting.wait(PATIENCE)
        take_turn("late, at a free lock", lambda: None)
        for turn in turns:
            turn.result()
    assert served == [*range(8), "late, at a free lock"]
    assert left_waiting(lock) == []


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_frozen_waiter_is_passed_over(lock, monkeypatch, harm):
    monkeypatch.setattr(fair_lock, "STALE_SECONDS", 1)
    with queue_for(lock):
        waiter = subprocess.Popen([sys.executable, "-c", WAITER, lock], stdout=subprocess.PIPE)
        assert waiter.stdout.readline() == b"waiting\n"
        waiter.send_signal(harm)
        os.waitid(os.P_PID, waiter.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        assert len(left_waiting(lock)) == 1
    try:
        with queue_in_order(lock, lambda: None):
            assert left_waiting(lock) == []
    finally:
        waiter.send_signal(signal.SIGCONT)
        waiter.communicate(timeout=PATIENCE)
    assert waiter.returncode == (0 if harm == signal.SIGSTOP else -harm)


def test_a_waiter_that_gives_up_leaves_the_queue(lock):
    with queue_for(lock), pytest.raises(InterruptedError), queue_in_order(lock, refuse):
        pass
    assert left_waiting(lock) == []


def test_the_lock_excludes_even_where_no_ticket_can_be_written(lock):
    lock.with_name("gpu.waiting").write_text("not a folder")
    with (
        queue_in_order(lock, refuse),
        pytest.raises(InterruptedError),
        queue_in_order(lock, refuse),
    ):
        pass
