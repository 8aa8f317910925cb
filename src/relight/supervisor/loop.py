"""Try a piece of work until it is done or no plan is left. This process never touches CUDA."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar

from prefect.runtime import deployment
from prefect.states import Cancelled, Completed, Failed

from relight.cluster.evidence import keep_evidence
from relight.cluster.machine import this_machine, usable_cores
from relight.core.errors import RunFailedError, Signalled
from relight.core.events import Checkpointed, Event, Queued
from relight.core.evidence import Diagnosis
from relight.core.plan import Plan
from relight.core.result import Attempt, Metrics, Result
from relight.diagnosis.diagnose import diagnose
from relight.store.folder import Folder
from relight.store.run_folder import RunFolder
from relight.supervisor import pausing
from relight.supervisor.allocation import Allocation
from relight.supervisor.attempt.order import KeeperProcess, Order
from relight.supervisor.attempt.standby import Standby
from relight.supervisor.attempt.watch import Ending, run_attempt
from relight.supervisor.context import Context
from relight.supervisor.first_plan import first_plan
from relight.supervisor.hardware_queue import take_turn
from relight.supervisor.known_plans import Fallback, KnownPlan
from relight.supervisor.own_code.watch import OwnAttempts
from relight.supervisor.policy import PASSING, Limits, decide
from relight.supervisor.record import run_states
from relight.supervisor.record.journal import Journal
from relight.supervisor.record.outcome import Outcome, attempt_context
from relight.supervisor.record.recording import recorded
from relight.supervisor.time_limit import TimeLimit
from relight.supervisor.verdict import fallback_notice, lasting_fault, verdict
from relight.supervisor.work import Work

T = TypeVar("T")
STANDBY_AFTER_SECONDS = max(25.0, 400 / usable_cores())
"""A longer run keeps a process ready for its next attempt. On few cores, that slows the fit."""


def only_checks(_: Context) -> Metrics:
    return {}


def _keep_metrics(metrics: Any, _: Folder, result: Result) -> None:
    result.metrics = metrics


def supervise(
    work: Work,
    steps: Callable[[Context], T],
    outcome: Outcome,
    conclude: Callable[[T, Folder, Result], None] = _keep_metrics,
) -> Result:
    """Call this from a flow. Raises RunFailedError, with the result, if the work cannot be done.

    Each attempt calls `steps` in a process of its own. `conclude` gets their value in this one.
    """
    limits = Limits(
        work.cluster, work.recovery, work.engines, this_machine(work.cluster.listed_gpus)
    )
    preferred, notices = first_plan(
        work.cluster, work.engines[0], limits.machine, own_code=bool(work.own_code)
    )
    fallback = (known := KnownPlan(work, preferred)).recall()
    plan = fallback.plan if fallback else preferred
    with _attempts_at(work, preferred, [*notices, *work.notices], outcome) as attempts:
        journal, result = attempts.journal, attempts.journal.result
        while failure := attempts.make(steps, plan):
            decision = decide(
                result.attempts, limits._replace(machine=this_machine(work.cluster.listed_gpus))
            )
            journal.note_remedy(failure, decision)
            if decision.plan is None:
                known.forget()
                result.status, result.cause = "failed", failure.cause
                result.verdict = verdict(result.attempts, work.own_code)
                raise RunFailedError(result)
            plan = decision.plan

        attempts.release_allocation()
        attempts.run.publish()
        conclude(attempts.value, attempts.run.folder, result)
        result.status = "completed"
        result.fallback = fallback_notice(result.attempts, fallback.diagnosis if fallback else None)
        if work.drill and not journal.drilled:
            journal.notify("The drill did not fire: its stage had nothing left to do.")
        if fallback and attempts.probe_passes(preferred):
            known.forget()
            journal.notify(f"Checks pass again for {preferred.label}: the next run starts on it.")
        elif not (fallback or work.own_code) and (fault := lasting_fault(result.attempts)):
            known.remember(Fallback(plan=plan, diagnosis=fault))
    return result


class _Attempts(ExitStack):
    def __init__(
        self, work: Work, run: RunFolder, journal: Journal, locks: list[int], standby: Standby
    ) -> None:
        super().__init__()
        self.run, self.journal = run, journal
        self._work, self._locks, self._standby = work, locks, standby
        self.value: Any = None
        self._allocation: Allocation | None = None
        self._time_limit = TimeLimit(work, run, journal)
        self.own = OwnAttempts()
        self._memory: dict[str, bytes] = {}
        self._began = time.monotonic()
        self.callback(standby.close)
        self.callback(self.release_allocation)

    def make(self, steps: Callable[[Context], Any], plan: Plan) -> Diagnosis | None:
        """Run an attempt, watch it and tear it down. Returns why it failed, if it did."""
        journal, history = self.journal, self.journal.result.attempts
        run_states.await_server(
            lambda: journal.notify("Prefect's server was away between attempts.")
        )
        since = takewhile(lambda attempt: not attempt.progressed, reversed(history))
        stalls = sum(attempt.cause == "stall" for attempt in history[-len([*since]) - 1 :])
        work = replace(self._work, drill=None) if journal.drilled else self._work
        kept, last_cause = self._cluster_for(plan), history[-1].cause if history else None
        journal.start_attempt(plan)
        order = Order(
            work,
            steps,
            plan,
            len(history),
            self.run.workspace,
            {} if work.script else attempt_context(),
            self._memory,
            kept,
            last_cause,
        )
        process, hear = self._standby.take(work, plan, order.home), partial(self._hear, order)
        process.while_watched = partial(self._time_limit.mind, process.scratch)
        if work.own_code:
            ending = self.own.run(order, process, hear, self._locks, history[-1], stalls)
        else:
            ending = run_attempt(order, process, hear, self._locks, stalls)
        failure = (
            None
            if ending.succeeded or ending.cancelled_by or ending.paused
            else _cause_of(ending, history[-1])
        )
        self.value = ending.value
        journal.end_attempt(failure, ending.evidence.memory)
        evidence = ending.evidence.model_copy(update={"logs": ending.logs})
        keep_evidence(self.run.folder / f"attempts/{order.number}", evidence)
        if ending.cancelled_by:
            raise Signalled(ending.cancelled_by)
        if ending.paused:
            if journal.subflow:
                run_states.close_flow_run(journal.subflow, Cancelled(message="The run was paused."))
            pausing.leave_if_paused()
        if journal.subflow:
            seen = f"{failure.cause}: {'; '.join(failure.evidence[:2])}" if failure else ""
            seen = f"The drill {history[-1].drill}. {seen}" if history[-1].rehearsed else seen
            run_states.close_flow_run(
                journal.subflow, Failed(message=seen) if failure else Completed()
            )
        return failure

    def probe_passes(self, plan: Plan) -> bool:
        """Check a plan that used to fail, on a cluster of its own."""
        kept = self._cluster_for(plan)
        order = Order(
            self._work, only_checks, plan, 0, self.run.folder, attempt_context(), {}, kept
        )
        process = self._standby.take(self._work, plan, order.home)
        return run_attempt(order, process, lambda _: None, self._locks, 0).succeeded

    def release_allocation(self) -> None:
        if self._allocation:
            self._allocation.close()
        self._allocation = None

    def _cluster_for(self, plan: Plan) -> KeeperProcess | None:
        if not self._work.cluster.cluster_class or self._work.own_code:
            return None
        if self._allocation and self._allocation.serves(plan, self.journal.result.attempts):
            return self._allocation.lend()
        self.release_allocation()
        self._allocation = Allocation(self._work, plan)
        return self._allocation.lend()

    def _hear(self, order: Order, event: Event) -> None:
        self.journal.hear(event)
        self._time_limit.hear(event)
        worth_it = order.number > 2 or time.monotonic() - self._began > STANDBY_AFTER_SECONDS
        if (
            isinstance(event, Checkpointed)
            and worth_it
            and not (self._standby.process or order.work.own_code)
        ):
            self._standby.start(order.work, self.journal.result.attempts[-1].plan, order.home)


def _cause_of(ending: Ending, attempt: Attempt) -> Diagnosis:
    observed = ending.evidence.observed
    failure = ending.failure or (
        observed if observed and observed.lasting else diagnose(ending.evidence)
    )
    if ending.preempted and not failure.lasting and failure.cause in (*PASSING, "nccl"):
        attempt.preempted = True
        return Diagnosis(
            cause="worker-lost",
            evidence=["A worker was taken away, with notice."],
            advice="Ask for machines or a time limit that last longer.",
        )
    return failure


@contextmanager
def _attempts_at(
    work: Work, plan: Plan, notices: Sequence[str], outcome: Outcome
) -> Iterator[_Attempts]:
    """Take the run's folder, then wait for a turn on what the plan needs."""
    with recorded(work, outcome.hear) as (run, journal), pausing.refused(if_so=bool(work.own_code)):
        for notice in (*run.notices, *notices):
            journal.notify(notice)
        with (
            take_turn(
                work.cluster,
                # The user's own code queues for GPUs when it asks for the cluster that uses them.
                plan.model_copy(update={"device": "cpu"}) if work.own_code else plan,
                deployed=bool(deployment.get_id()),
                on_wait=lambda text: journal.hear(Queued(text=text)),
            ) as locks,
            _Attempts(work, run, journal, [*run.locks, *locks], outcome.caller.standby) as attempts,
        ):
            yield attempts
