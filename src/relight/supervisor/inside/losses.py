"""Put on record each worker that an adopted cluster loses, and end those that are frozen."""

import asyncio
import re
import signal
import time
from contextlib import suppress
from typing import Any

import psutil
from distributed import Nanny

from relight.cluster.workers import Worker
from relight.core.events import WorkerLost
from relight.supervisor.attempt.cpu_meter import CpuMeter
from relight.supervisor.context import Context
from relight.supervisor.inside.hook_state import arrivals, exit_codes
from relight.supervisor.inside.line import Line
from relight.supervisor.watchdog import FROZEN_SECONDS

Roster = dict[str, dict[str, Any]]
BLOCKED_SECONDS = 60.0
"""A worker that is silent and idle, but not stopped, may wait for something with the GIL held."""
MOST_TASKS = 5
_KILLED = re.compile(r"Worker process \d+ was killed by signal (\d+)")


class Losses:
    def __init__(
        self, line: Line, context: Context, met: dict[str, Worker | None], *, may_harm: bool
    ) -> None:
        self._line, self._context, self._met, self._may_harm = line, context, met, may_harm
        self.gone: set[str] = set()
        """The addresses of the workers that were lost."""
        self.expected: set[str] = set()
        """Those that were replaced on purpose."""
        self._dismissed: set[str] = set()
        """Those that the code has sent away."""
        self._recording = asyncio.Lock()
        self.known: Roster = {}
        self._recorded: tuple[set[str], int] = set(), 0
        self._read_until = 0.0
        self._frozen: dict[str, str] = {}
        self._meters: dict[str, CpuMeter] = {}
        self._heard: dict[str, tuple[float, float]] = {}
        self._patience = context.work.recovery.stall_timeout or BLOCKED_SECONDS

    async def begin(self) -> None:
        self._read_until = max((at for at, _ in await self._events("all")), default=0.0)

    async def record(self, roster: Roster) -> None:
        async with self._recording:
            await self._record(roster)

    async def _record(self, roster: Roster) -> None:
        self.known |= roster
        if (state := (set(roster), len(exit_codes))) == self._recorded:
            return
        for at, event in await self._events("all"):
            if at > self._read_until and event.get("action") == "remove-worker":
                if (address := event["worker"]) in arrivals:
                    self.known.setdefault(address, arrivals[address])
                if address not in self.expected:
                    if event["expected"] or await self._closed_in_order(event):
                        self._dismissed.add(address)
                    else:
                        self._context.send(await self._loss(event))
                self._read_until = at
        self._recorded = state

    def vacancies(self, roster: Roster) -> set[Any]:
        """The names that the roster lacks by accident. It may be ahead of the record, or behind."""
        last = {info["name"]: address for address, info in self.known.copy().items()}
        wanted = {name for name, address in last.items() if address not in self._dismissed}
        return wanted - {info["name"] for info in roster.values()}

    async def end_frozen(self, roster: Roster) -> None:
        """Dask would wait five minutes for it."""
        now = time.monotonic()
        for address, info in roster.items():
            if self._heard.get(address, (None,))[0] != info["last_seen"]:
                self._heard[address] = info["last_seen"], now
                self._meters.pop(address, None)
            silent = now - self._heard[address][1]
            if silent > FROZEN_SECONDS / 2 and address not in self._frozen:
                with suppress(psutil.Error, OSError):
                    await self._end_if_frozen(address, info, silent)

    async def _end_if_frozen(self, address: str, info: dict[str, Any], silent: float) -> None:
        met = self._met.get(address)
        nanny = own_nannies().get(info["nanny"])
        process = psutil.Process(nanny.pid) if nanny and nanny.pid else met and met.process()
        if process:
            idle = self._meters.setdefault(address, CpuMeter(process)).read() == 0
            stopped = process.status() == psutil.STATUS_STOPPED
        elif met and met.nanny:
            asked = self._line._run(_state_of_worker, workers=[address], nanny=True)
            ((idle, stopped),) = (await asyncio.wait_for(asked, 5)).values()
        else:
            return
        if not (idle and silent > (FROZEN_SECONDS if stopped else self._patience)):
            return
        self._frozen[address] = f"it was frozen for {silent:.0f} s, so Relight ended it"
        self._patience *= 1 if stopped else 2  # A task that was only slow gets through next time.
        if not self._may_harm:
            self._frozen[address] = "it was frozen"
            self._context.notify(
                f"Worker {info['name']} is frozen. With cluster.restart_workers = true, Relight "
                "would end it, so that Dask could go on."
            )
        elif process:
            process.kill()
        else:
            await self._line._run(_kill_worker, workers=[address], nanny=True)

    async def _events(self, topic: str) -> list[tuple[float, dict[str, Any]]]:
        events = await asyncio.wait_for(self._line.scheduler.events(topic=topic), 5)
        return [(at, event) for at, event in events if isinstance(event, dict)]

    async def _closed_in_order(self, removal: dict[str, Any]) -> bool:
        """As on `restart`, `scale`, `retire_workers` and `shutdown`."""
        if removal["worker"] in self._frozen or "ttl" in removal["stimulus_id"]:
            return False
        said = await self._events(removal["worker"])
        reasons = [each["reason"] for _, each in said if each.get("action") == "closing-worker"]
        asked = "restart" in removal["stimulus_id"]
        return asked or any("preempted" not in str(reason) for reason in reasons)

    async def _loss(self, removal: dict[str, Any]) -> WorkerLost:
        address = removal["worker"]
        self.gone.add(address)
        info = self.known.get(address, {})
        number = await self._signal_of(address, info.get("nanny"))
        overfull = [each["worker"] for _, each in await self._events("worker-restart-memory")]
        said = await self._events(address)
        return WorkerLost(
            name=str(info.get("name", address)),
            preempted=any("preempted" in str(each.get("reason")) for _, each in said),
            signal=signal.Signals(number).name if number else None,
            tasks=sorted(map(str, removal["processing-tasks"]))[:MOST_TASKS],
            reason="it outgrew its memory limit"
            if address in overfull
            else self._frozen.get(address),
        )

    async def _signal_of(self, address: str, nanny: str | None) -> int | None:
        if Nanny._instances:
            for _ in range(20):
                if address in exit_codes:
                    return -exit_codes[address] if exit_codes[address] < 0 else None
                await asyncio.sleep(0.05)
        elif nanny:
            with suppress(Exception):
                await asyncio.sleep(0.3)
                asked = self._line.pool(nanny).get_logs(n=5)
                lines = "\n".join(text for _, text in await asyncio.wait_for(asked, 1))
                return int(_KILLED.findall(lines)[0])
        return None


def own_nannies() -> dict[str, Nanny]:
    """Those in this process, by their own address. They may not know their workers' yet."""
    return {each.address: each for each in list(Nanny._instances) if each.listeners}


async def _state_of_worker(dask_worker: Any) -> tuple[bool, bool]:
    """On a nanny: whether its worker is idle, and whether it is stopped."""
    meter = CpuMeter(psutil.Process(dask_worker.pid))
    meter.read()
    await asyncio.sleep(1)
    return meter.read() == 0, meter.process.status() == psutil.STATUS_STOPPED


def _kill_worker(dask_worker: Any) -> None:
    psutil.Process(dask_worker.pid).kill()
