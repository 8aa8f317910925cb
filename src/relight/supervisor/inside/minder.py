"""Look after one adopted cluster: check it, sample it, and record what befalls it."""

import asyncio
import importlib.util
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from relight.cluster.allowance import host_budget
from relight.cluster.checks.context import CheckContext, warned
from relight.cluster.checks.remote import Replies, ask, in_background
from relight.cluster.checks.suite import run_checks
from relight.cluster.compute import Compute
from relight.cluster.workers import Worker
from relight.core.events import Checked, ClusterSought, ClusterUp, Sampled, SettingsHeeded, Waiting
from relight.core.evidence import MemorySample
from relight.core.result import CheckResult, OwnCluster
from relight.internals.dask import replenish
from relight.supervisor.healing.collective_watch import CollectiveWatch
from relight.supervisor.healing.healer import Healer
from relight.supervisor.inside import ledger
from relight.supervisor.inside.attempt import Attempt
from relight.supervisor.inside.drills import Drills
from relight.supervisor.inside.hook_state import exit_codes
from relight.supervisor.inside.line import Line
from relight.supervisor.inside.losses import Losses, Roster, own_nannies
from relight.supervisor.inside.on_workers import prepare_worker
from relight.supervisor.inside.standstill import Standstill
from relight.supervisor.inside.warnings_of_leave import WarningsOfLeave

INTERVAL_SECONDS, CALL_SECONDS, SETTLED_SECONDS, GREETING_SECONDS = 0.5, 5.0, 2.0, 15.0
LONGEST_PAUSE_SECONDS = 3.0
UNWATCHED = "used workers on which Relight cannot see what tasks do"


class Minder:
    """It lives on a loop of its own. Nothing that goes wrong here reaches the user's code."""

    def __init__(self, line: Line, call: OwnCluster, attempt: Attempt, cluster: Any) -> None:
        """`cluster` is the object that the code made, if it did."""
        self.line, self.call, self.cluster = line, call, cluster
        self.holders: list[Any] = []
        self._attempt, self.context = attempt, attempt.context
        spec = self.context.work.cluster
        self.may_harm = call.origin != "joined" or spec.restart_workers
        self.workers: dict[str, Worker | None] = {}
        """Those that were met, by address. None for one that cannot import Relight."""
        self.losses = Losses(line, self.context, self.workers, may_harm=self.may_harm)
        self.healer = Healer(self, attempt)
        self._collectives = CollectiveWatch(self)
        self._upkeep: Future[None] | None = None
        self.standstill = Standstill(self)
        self._drills = Drills(line, self.context, allowed=call.origin != "joined")
        self._warnings = WarningsOfLeave(line, self.context, self.workers)
        self._checks: asyncio.Task[None] | None = None
        self._roster: Roster = {}
        self._changed_at, self._waiting = time.monotonic(), False
        self._opened = self._on_the_loop(self._open())
        self._minding = self._on_the_loop(self._mind())

    @property
    def client_ids(self) -> list[str]:
        return [each.id for each in self.holders if each is not self.cluster]

    @property
    def has_relight_everywhere(self) -> bool:
        return self.call.local or all(self.workers.values())

    @property
    def may_grow(self) -> bool:
        """Whether workers may come that nobody has promised."""
        return not self.call.local or getattr(self.cluster, "_adaptive", None) is not None

    def catch_up(self) -> None:
        """Blocks until the losses so far are on record."""

        async def record() -> None:
            await self.losses.record(await self.roster())

        self._on_the_loop(record()).result()

    def in_turn(self, act: Callable[..., object], *arguments: Any) -> None:
        """Start upkeep that blocks, unless some is under way."""
        if not self._upkeep or self._upkeep.done():
            self._upkeep = in_background(act, *arguments)  # type: ignore[arg-type]

    def checked(self) -> Future[None]:
        return self._on_the_loop(self._check_once())

    def stopped(self) -> Future[None]:
        return self._on_the_loop(self._stop())

    async def roster(self) -> Roster:
        async with asyncio.timeout(CALL_SECONDS):
            return dict((await self.line.scheduler.identity(n_workers=-1))["workers"])

    def _on_the_loop(self, coroutine: Any) -> Future[None]:
        async def quietly() -> None:
            with suppress(Exception):
                await coroutine

        loop: Any = self.line.loop
        return asyncio.run_coroutine_threadsafe(quietly(), loop.asyncio_loop)

    async def _open(self) -> None:
        await self.line.open()
        await self.losses.begin()

    async def _stop(self) -> None:
        self._minding.cancel()
        with suppress(Exception):
            async with asyncio.timeout(2):
                await self.losses.record(await self.roster())
                await self._warnings.end()
        await self.line.pool.close()

    async def _mind(self) -> None:
        await asyncio.wrap_future(self._opened)
        while True:
            await self._pause()
            try:
                await self._look()
            except Exception:
                # A scheduler elsewhere may be busy for minutes. One in here shows in our process.
                self.context.send(Sampled(active=self.cluster is None, memory=[]))

    async def _pause(self) -> None:
        """Looks take time from the workers, so they grow rare while the same tasks run."""
        longest = min(LONGEST_PAUSE_SECONDS, (self.context.work.recovery.stall_timeout or 60) / 8)
        due, exits = time.monotonic() + min(self.standstill.quiet_for / 4, longest), len(exit_codes)
        await asyncio.sleep(self._drills.pace or INTERVAL_SECONDS)
        while time.monotonic() < due and len(exit_codes) == exits and not self._drills.pace:
            await asyncio.sleep(INTERVAL_SECONDS)

    async def _look(self) -> None:
        roster, now = await self.roster(), time.monotonic()
        if roster.keys() != self._roster.keys():
            self._changed_at = now
        self._roster = roster
        await self.losses.record(roster)
        if not self._checks and roster and now - self._changed_at > SETTLED_SECONDS:
            self._checks = asyncio.create_task(self._check())
        if self._checks and self._checks.done():
            await self._meet_newcomers(roster)
            await self._drills.fire_if_due(roster)
            await self._warnings.heed(roster)
        await self.losses.end_frozen(roster)
        if not self.may_grow and self.losses.vacancies(roster):
            replenish(self.cluster)  # A nanny closes if its worker fails to start.
        await self._collectives.look(roster)
        if self.healer.keeper.is_due():
            self.in_turn(self.healer.keeper.keep_scattered)
        waiting = self.may_grow and not roster and now - self._changed_at > CALL_SECONDS
        if waiting != self._waiting:
            self._waiting = waiting
            self.context.send(Waiting(text="The cluster has none." if waiting else None))
        active = await self.standstill.is_active(roster, may_grow=self.may_grow)
        self.context.send(Sampled(active=active, memory=list(map(_memory, roster.values()))))

    async def _check_once(self) -> None:
        await asyncio.wrap_future(self._opened)
        if not self._checks and await self.roster():
            self._checks = asyncio.create_task(self._check())
        if self._checks:
            await asyncio.shield(self._checks)

    async def _check(self) -> None:
        context = self.context
        context.send(ClusterSought(cluster=self.call, plan=context.plan))
        context.send(SettingsHeeded(keys=["wait_timeout", "notice_url", "restart_workers"]))
        context.enter("check")
        try:
            await self._renew_if_asked()
            await self._meet(roster := await self.roster())
            workers = list(filter(None, map(self.workers.get, roster)))
            on_gpus = bool(workers) and all(each.gpu and each.pinned_to_gpu for each in workers)
            found = {
                "n_workers": len(roster),
                "device": "gpu" if on_gpus else "cpu",
                "protocol": "ucx" if self.line.address.startswith("ucx") else "tcp",
                "seeks_gpus": False,
            }
            context.plan = context.plan.model_copy(update=found)
            self._announce(roster)
            if len(workers) < len(roster):
                unmet = f"{len(roster) - len(workers)} worker(s) lack Relight or did not answer"
                self._tell(warned(unmet, "Install Relight there, so that they can be checked."))
            if workers:
                await asyncio.wrap_future(in_background(self._run_checks, workers))
        except Exception as error:
            self._tell(warned(f"could not be checked: {error!r}", "Run `relight doctor`."))
        finally:
            context.enter("run")

    async def _renew_if_asked(self) -> None:
        """Workers that were there before this attempt have read their settings already."""
        context, line = self.context, self.line
        if self.call.origin == "joined" and self.may_harm and context.last_cause:
            restart = {"timeout": 120, "on_error": "return", "stimulus_id": "relight-restart"}
            await line.scheduler.restart_workers(**restart)

    def _announce(self, roster: Roster) -> None:
        workers = [
            {"name": str(info["name"]), "address": address, "pid": None, "gpu": None}
            | ({"pid": met.pid, "gpu": met.gpu and met.gpu.name} if met else {})
            for address, info in roster.items()
            for met in [self.workers.get(address)]
        ]
        link = ""
        with suppress(Exception):
            link = self.cluster.dashboard_link
        self.context.send(
            ClusterUp(
                plan=self.context.plan,
                scheduler=self.line.address,
                dashboard=link,
                workers=workers,
            )
        )

    def _run_checks(self, workers: list[Worker]) -> None:
        context = self.context
        compute = Compute(
            client=self.line.as_client,
            workers=[each.address for each in workers],
            plan=context.plan,
            threads=1,
            host_memory=host_budget(workers, context.plan.device),
            device_memory=None,
            notify=context.notify,
        )
        engine = context.work.engines[0]
        run_checks(CheckContext(compute, engine, [], None), everything=False, on_result=self._tell)

    def _tell(self, result: CheckResult) -> None:
        """The code may not need what has failed, so it goes on."""
        if result.name == "versions" and result.status == "fail":
            result = warned(result.evidence, result.fix).model_copy(update={"name": result.name})
        self.context.send(
            Checked(check=result.model_copy(update={"name": result.name or "workers"}))
        )
        if result.name in ("nccl", "ucx"):
            self.healer.failed_check = self.healer.failed_check or result.diagnosis
        if result.status == "fail":
            self.context.notify(f"The {result.name} check failed: {result.evidence}")

    async def _meet_newcomers(self, roster: Roster) -> None:
        """A worker that this process has spawned needs no call, which might find it gone."""
        nannies = own_nannies()
        strangers = {address for address, info in roster.items() if info["nanny"] not in nannies}
        if new := {address: roster[address] for address in strangers - self.workers.keys()}:
            await self._meet(new)

    async def _meet(self, roster: Roster) -> None:
        line, context = self.line, self.context
        able = list(roster)
        if not self.call.local:
            with suppress(TimeoutError):
                able = []
                async with asyncio.timeout(GREETING_SECONDS):
                    found = await line._run(
                        importlib.util.find_spec, "relight", workers=list(roster), on_error="ignore"
                    )
                    able = [address for address, spec in found.items() if spec]
        given = (str(self._attempt.scratch), context.plan.env if self.may_harm else {})
        asking = partial(
            ask, line.as_client, prepare_worker, dict.fromkeys(able, given), GREETING_SECONDS
        )
        replies: Replies[tuple[Worker, bool]] = await asyncio.wrap_future(in_background(asking))
        for address in roster:
            self.workers[address], watched = replies.values.get(address, (None, False))
            if not (watched or self.call.local):
                ledger.note("other", UNWATCHED)


def _memory(info: dict[str, Any]) -> MemorySample:
    metrics, card = info["metrics"], info.get("gpu") or {}
    used = metrics.get("gpu_memory_used")
    return MemorySample(
        time=time.time(),
        worker=str(info["name"]),
        host_used=metrics.get("memory", 0),
        host_limit=info["memory_limit"] or 0,
        device_used=used,
        device_limit=card.get("memory-total"),
        device_busy=metrics.get("gpu_utilization"),
        card=card.get("name"),
    )
