"""Tell whether a process is computing, without its help."""

import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import psutil

READINGS = 4


class CpuMeter:
    def __init__(self, process: psutil.Process) -> None:
        self.process = process
        self._readings: deque[tuple[float, float, bool]] = deque(maxlen=READINGS)

    def read(self) -> float | None:
        """Cores in use over the last few readings. Raises NoSuchProcess once it has died."""
        if not self.process.is_running() or self.process.status() == psutil.STATUS_ZOMBIE:
            raise psutil.NoSuchProcess(self.process.pid)
        times = self.process.cpu_times()
        self._readings.append((time.monotonic(), times.user + times.system, self._at_work()))
        if len(self._readings) < 2:
            return None
        (then, used_then, _), (now, used_now, _) = self._readings[0], self._readings[-1]
        cores = (used_now - used_then) / (now - then)
        # On a crowded machine, a process that computes gets little time, but always wants more.
        # One that waits for a slow disk is at work too.
        starved = len(self._readings) == READINGS and all(each[2] for each in self._readings)
        return max(cores, 1.0) if starved else cores

    def _at_work(self) -> bool:
        with suppress(OSError):
            for thread in Path(f"/proc/{self.process.pid}/task").iterdir():
                if (thread / "stat").read_bytes().rpartition(b")")[2].split()[0] in (b"R", b"D"):
                    return True
        return False
