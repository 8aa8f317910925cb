"""Tell a collective that will never end from one that is slow.

A rank that waits in NCCL keeps a core and its GPU busy. So this asks NCCL how many operations each
rank has begun, NVML whether any memory moves, and each worker what its task is doing.
"""

import asyncio
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from relight.cluster.gpus import is_spinning, visible_gpus
from relight.core.evidence import Diagnosis
from relight.core.frames import Stack, frames_in, users_place, waits_for_its_own
from relight.diagnosis.observed import observation
from relight.internals.dask import call_stacks

SURE_SECONDS, LOOK_SECONDS, ANSWER_SECONDS = 24.0, 3.0, 2.0
RAS_PORT = 28028
UNNAMED = 0
"""In place of a process id: NCCL only counts the ranks that agree with most others."""
_LAUNCHED = re.compile(r"(?m)^.*?launched (?:up to operation (\d+)|any operations)")
_PROCESS = re.compile(r"[Pp]rocess (\d+)")
_IN_A_LIBRARY = re.compile(r"/(xgboost|lightgbm|cuml|raft_dask)/|/relight/models/")


@dataclass(frozen=True)
class Rank:
    """One look at a worker."""

    name: str
    pid: int
    stacks: tuple[Stack, ...] | None
    """Of its tasks. None if it did not answer, as when it holds the GIL."""
    spinning: bool
    computing: bool
    """Whether it uses a core."""
    report: str = ""
    """NCCL's, if this worker serves it."""

    @property
    def waits(self) -> bool:
        """It is in a library's call or behind a lock, and no core or card works for it."""
        blocked = self.stacks is None or all(map(waits_for_its_own, self.stacks))
        return blocked and (self.spinning or not self.computing)

    @property
    def is_in_a_library(self) -> bool:
        return any(_IN_A_LIBRARY.search(stack[-1].file) for stack in self.stacks or ())


class HangWatch:
    """Pure: the caller supplies the looks and the clock."""

    def __init__(self) -> None:
        self._picture: object = None
        self._since = 0.0

    def see(self, ranks: Sequence[Rank], now: float, *, in_collective: bool) -> Diagnosis | None:
        """`in_collective` says that the work is known to be one."""
        counts = launched("\n".join(each.report for each in ranks))
        found = _suspicion(ranks, counts, in_collective)
        picture = found and (counts, [(each.pid, each.stacks) for each in ranks])
        if picture != self._picture or not found:
            self._picture, self._since = picture, now
        return found if now - self._since >= SURE_SECONDS else None


def launched(report: str) -> list[dict[int, int]]:
    """For each mismatch in NCCL's report, the operations that each process has begun."""
    found = []
    for section in report.split("MISMATCH")[1:]:
        counts: dict[int, int] = {}
        count = 0
        for line in section.splitlines():
            if begun := _LAUNCHED.match(line):
                count = int(begun[1] or 0)
            named = _PROCESS.findall(line) or [UNNAMED] * bool(begun)
            counts |= dict.fromkeys(map(int, named), count)
        found.append(counts)
    return [each for each in found if len(set(each.values())) > 1]


def _suspicion(
    ranks: Sequence[Rank], counts: list[dict[int, int]], in_collective: bool
) -> Diagnosis | None:
    behind = [
        rank
        for rank in ranks
        if any(c.get(rank.pid, c.get(UNNAMED, math.inf)) < max(c.values()) for c in counts)
    ]
    at_work = [each for each in ranks if each.stacks != ()]
    if not at_work:
        return None
    if behind:
        # One that lags, but still runs a task that may end, is only slow.
        if len(behind) < len(ranks) and not all(map(_has_given_up, behind)):
            return None
        seen = (
            "NCCL reports that {} has begun fewer operations than the others, and does not go on."
        )
    elif all(each.waits and (in_collective or each.is_in_a_library) for each in at_work) and (
        len(at_work) > 1 or (in_collective and len(ranks) > 1)
    ):
        behind = [each for each in ranks if each.stacks is not None and not each.is_in_a_library]
        seen = "The ranks of a collective wait, and move no data" + (
            ": {} is missing." if behind else "."
        )
    else:
        return None
    stacks = (stack for each in (*behind, *at_work) for stack in each.stacks or ())
    place, names = next(filter(None, map(users_place, stacks)), ""), [each.name for each in behind]
    seen = seen.format(", ".join(f"worker {name}" for name in names))
    return observation("stall", f"{place}: {seen}" if place else seen, names)


def _has_given_up(rank: Rank) -> bool:
    """A kernel of its own may spin for long, so only a library's call or a lock counts."""
    if not rank.stacks:
        return rank.stacks == ()
    return rank.waits and not any("/cupy/" in stack[-1].file for stack in rank.stacks)


async def look(client: Any, roster: Mapping[str, Mapping[str, Any]]) -> list[Rank]:
    """Through their nannies, which need no GIL of theirs. Workers without one are left out."""

    async def rank(address: str) -> Rank | None:
        stacks = None
        with suppress(Exception):
            texts = await asyncio.wait_for(call_stacks(client, address), ANSWER_SECONDS)
            stacks = tuple(map(frames_in, texts))
        nanny = roster[address]["nanny"]  # By its own address: the worker may have gone by now.
        with suppress(Exception):
            asked = client.run(
                _answer_for_worker,
                any("/cuml/" in stack[-1].file for stack in stacks or ()),
                workers=[nanny],
                on_error="ignore",
                asynchronous=True,
            )
            pid, *signs = (await asyncio.wait_for(asked, 3 * ANSWER_SECONDS))[nanny]
            return Rank(str(roster[address]["name"]), pid, stacks, *signs)
        return None

    minded = [address for address, info in roster.items() if info.get("nanny")]
    return list(filter(None, await asyncio.gather(*map(rank, minded))))


async def _answer_for_worker(in_cuml: bool, dask_worker: Any) -> tuple[int, bool, bool, str]:
    """Other libraries may honestly work on a core for long, while their card is idle."""
    worker = psutil.Process(dask_worker.pid)
    before = sum(worker.cpu_times()[:2])
    await asyncio.sleep(0.5)
    computing = sum(worker.cpu_times()[:2]) - before > 0.15 or _wants_a_core(worker.pid)
    cards = visible_gpus(dask_worker.env.get("CUDA_VISIBLE_DEVICES"))[:1]
    report = await _ras_report(worker) if cards else ""
    in_nccl = in_cuml and "RUNNING" in report
    spinning = any(is_spinning(each.uuid, in_nccl=in_nccl) for each in cards)
    return worker.pid, spinning, computing, report


def _wants_a_core(pid: int) -> bool:
    """On a crowded machine it may get little of one. The main thread only serves Dask."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):
            state = (thread / "stat").read_bytes().rpartition(b")")[2].split()[0]
            if state in (b"R", b"D") and thread.name != str(pid):
                return True
    return False


async def _ras_report(worker: psutil.Process) -> str:
    """Only from a port that this worker holds, since another job's NCCL may have got it first."""
    host, _, port = os.environ.get("NCCL_RAS_ADDR", f"localhost:{RAS_PORT}").rpartition(":")
    with suppress(OSError, ValueError, psutil.Error):
        for each in worker.net_connections():
            if each.status == psutil.CONN_LISTEN and each.laddr.port == int(port):
                async with asyncio.timeout(2 * ANSWER_SECONDS):
                    reader, writer = await asyncio.open_connection(each.laddr.ip or host, int(port))
                    with suppress(OSError):
                        writer.write(b"verbose status\n")
                        report = await reader.read()
                    writer.close()
                    return report.decode(errors="replace")
    return ""
