"""What processes showed without logging it: exit signals, memory samples and stacks."""

import re
import signal
from collections.abc import Iterator

from relight.core.evidence import Cause, Diagnosis, Evidence, MemorySample
from relight.diagnosis.log_findings import MOST_LINES
from relight.diagnosis.signatures_process import (
    DEVICE_MEMORY_ADVICE,
    HOST_MEMORY_ADVICE,
)

NEARLY_FULL = 0.92
_WAITING_FRAME = re.compile(r"nccl|ucx|collective|rabit|raft_dask|cuml|xgboost|cupy|relight.eng")


def signal_lines(evidence: Evidence) -> list[str]:
    names = {member.value: member.name for member in signal.Signals}
    return [
        f"{process} was ended by {names.get(abs(number), f'signal {number}')}"
        for process, number in list(evidence.exit_signals.items())[:MOST_LINES]
    ]


def full_memory(evidence: Evidence, suspects: list[str]) -> Diagnosis | None:
    """A lost worker's memory, if it was nearly full when last seen."""
    histories: dict[str, list[MemorySample]] = {}
    for sample in evidence.memory:
        histories.setdefault(sample.worker, []).append(sample)
    for worker in suspects or histories:
        for cause, where, advice, used, limit in _gauges(histories.get(worker, [])):
            # A pool that was taken at start-up is full and flat, and says nothing.
            grew = cause == "host-memory" or used[-1] - min(used) >= 0.02 * limit
            if limit and used[-1] >= NEARLY_FULL * limit and grew:
                line = (
                    f"worker {worker} was out of {where} memory when last seen: "
                    f"{used[-1] / 2**30:.2f} of {limit / 2**30:.2f} GiB in use"
                )
                return Diagnosis(cause=cause, evidence=[line], advice=advice, suspects=[worker])
    return None


def _gauges(history: list[MemorySample]) -> Iterator[tuple[Cause, str, str, list[int], int]]:
    if on_gpu := [sample for sample in history if sample.device_used and sample.device_limit]:
        used = [sample.device_used or 0 for sample in on_gpu]
        yield "device-memory", "GPU", DEVICE_MEMORY_ADVICE, used, on_gpu[-1].device_limit or 0
    # A dead process reads as zero.
    if alive := [sample for sample in history if sample.host_used]:
        used = [sample.host_used for sample in alive]
        yield "host-memory", "host", HOST_MEMORY_ADVICE, used, alive[-1].host_limit


def waiting_frames(stacks: str) -> list[str]:
    """Where a stall sits: the innermost frame of each thread that is in computing code."""
    frames = []
    for thread in re.split(r"(?im)^(?:current )?thread |\n\n", stacks):
        lines = [line.strip() for line in thread.splitlines() if line.lstrip().startswith("File ")]
        if "most recent call first" not in thread:
            lines.reverse()
        running_a_task = any(
            "in apply_function" in line or "in _run_task" in line for line in lines
        )
        known = [line for line in lines if _WAITING_FRAME.search(line.lower())]
        if running_a_task:
            frames.append(lines[0])
        frames += known[:1]
    return [f"waiting at {frame}" for frame in dict.fromkeys(frames)][:MOST_LINES]
