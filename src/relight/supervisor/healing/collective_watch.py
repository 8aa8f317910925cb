"""Interrupt a collective call that can no longer end: a rank is lost, has failed, or hangs."""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from relight.cluster import hangs
from relight.core.events import Raised
from relight.core.evidence import Diagnosis
from relight.diagnosis.observed import observation
from relight.supervisor.inside.losses import Roster

if TYPE_CHECKING:
    from relight.supervisor.healing.calls import Call
    from relight.supervisor.inside.minder import Minder

FAILED_SECONDS = 5.0
"""How long the other ranks get to notice that one has failed."""


class CollectiveWatch:
    def __init__(self, minder: "Minder") -> None:
        self._minder, self._hangs = minder, hangs.HangWatch()
        self._looking: asyncio.Task[None] | None = None
        self._looked_at = 0.0
        self._failed_at: float | None = None

    async def look(self, roster: Roster) -> None:
        minder, now = self._minder, time.monotonic()
        calls = minder.healer.collectives
        failing = [c for c in calls if any(each.status == "error" for each in list(c.submitted))]
        self._failed_at = (self._failed_at or now) if failing else None
        for call in calls:
            if len(minder.losses.gone) > call.earlier_losses:
                call.interrupt(observation("worker-lost", f"{call.place}: a worker was lost."))
            elif call in failing and now - (self._failed_at or now) > FAILED_SECONDS:
                seen = f"{call.place}: one rank has failed, and the others wait for it."
                call.interrupt(observation("stall", seen))
        suspect = calls or minder.context.plan.device == "gpu"
        quiet = minder.standstill.quiet_for > hangs.LOOK_SECONDS
        if not (suspect and quiet and len(roster) > 1 and minder.has_relight_everywhere):
            self._hangs = hangs.HangWatch()
        elif now - self._looked_at > hangs.LOOK_SECONDS and (
            not self._looking or self._looking.done()
        ):
            self._looked_at, self._looking = now, asyncio.create_task(self._look_for_a_hang())

    async def _look_for_a_hang(self) -> None:
        roster: Roster = {}
        # Afresh, since Dask logs a traceback for each question to a worker that has just died.
        with suppress(Exception):
            roster = await self._minder.roster()
        ranks = await hangs.look(self._minder.line, roster)
        calls = self._minder.healer.collectives
        if found := self._hangs.see(ranks, time.monotonic(), in_collective=bool(calls)):
            self._hangs = hangs.HangWatch()
            self._end(found, calls)

    def _end(self, found: Diagnosis, calls: list["Call"]) -> None:
        for call in calls:
            call.interrupt(found)
        if not calls:  # Nobody knows how to set this collective up again, but the code itself.
            self._minder.context.send(Raised(traceback="", diagnosis=found))
