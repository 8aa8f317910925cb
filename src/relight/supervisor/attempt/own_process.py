"""Following the user's own code from outside: what it prints, and whether it is at work."""

import codecs
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from relight.cluster.evidence import OWN_OUTPUT
from relight.cluster.gpus import any_gpu_at_work
from relight.cluster.processes.group import ProcessGroup
from relight.supervisor.attempt.cpu_meter import CpuMeter
from relight.supervisor.watchdog import BUSY_CPU

BUSY_BYTES_A_SECOND = 2**18
"""Well above what Dask and the monitor read when they are idle."""


class OwnProcess:
    def __init__(self, group: ProcessGroup, scratch: Path, *, on_gpus: bool) -> None:
        self._group, self._scratch, self._on_gpus = group, scratch, on_gpus
        self._shown = dict.fromkeys(OWN_OUTPUT, 0)
        self._decoders = {
            name: codecs.getincrementaldecoder("utf-8")("replace") for name in OWN_OUTPUT
        }
        self._meters: dict[int, CpuMeter] = {}
        self._moved: dict[int, tuple[float, int]] = {}

    def pass_output_on(self) -> None:
        for name, stream in zip(OWN_OUTPUT, (sys.stdout, sys.stderr), strict=True):
            with suppress(OSError, ValueError), (self._scratch / name).open("rb") as file:
                file.seek(self._shown[name])
                while data := file.read(2**20):
                    self._shown[name] += len(data)
                    if hasattr(stream, "buffer"):
                        stream.flush()
                        stream.buffer.write(data)
                    else:  # As in a notebook.
                        stream.write(self._decoders[name].decode(data))
                    stream.flush()

    def is_busy(self) -> bool:
        """Whether any of its processes, those that it started too, computes, reads or writes."""
        members = self._group.members()
        self._meters = {pid: meter for pid, meter in self._meters.items() if pid in members}
        readings = [self._is_busy(pid) for pid in members]
        return any(readings) or (self._on_gpus and any_gpu_at_work())

    def _is_busy(self, pid: int) -> bool:
        with suppress(psutil.Error):
            meter = self._meters.setdefault(pid, CpuMeter(psutil.Process(pid)))
            counters, now = meter.process.io_counters(), time.monotonic()
            total = counters.read_chars + counters.write_chars
            then, before = self._moved.get(pid, (now, total))
            self._moved[pid] = now, total
            moving = total - before > BUSY_BYTES_A_SECOND * (now - then)
            return (meter.read() or 0) >= 2 * BUSY_CPU or moving
        return False
