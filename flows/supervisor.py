"""Try a piece of work until it is done or no plan is left. This process never touches CUDA."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from prefect.runtime import deployment
from prefect.states import Completed, Failed

from relight.cluster.evidence import keep_evidence
from relight.cluster.machine import this_machine
from relight.cluster.turns import take_turn
from relight.core.diagnosis import diagnose
from relight.core.drill import Drill
from relight.core.errors import RunFailedError
from relight.core.evidence import Diagnosis
from relight.core.first_plan import first_plan
from relight.core.plan import Plan
from relight.core.recovery import decide
from relight.core.result import Result
from relight.core.verdict import fallback_notice, lasting_fault, verdict
from relight.flows.attempt.order import Order
from relight.flows.attempt.watch import run_attempt
from relight.flows.record import settle
from relight.flows.record.journal import Journal
from relight.flows.record.outcome import attempt_context
from relight.flows.record.recording import recorded
from relight.flows.work import Probing, Work
from relight.store.known_plans import Detour, KnownPlan
from relight.store.run_folder import RunFolder


def supervise(work: Work, drill: Drill | None = None) -> Result:
    """Call this from a flow. Raises RunFailedError, with the result, if the work cannot be done."""
    job = work.job
    sparse = bool(work.source and work.source.schema.sparse)
    preferred, notices = first_plan(job, this_machine(), sparse=sparse)
    known = KnownPlan(job, preferred)
    detour = None if work.every_check else known.recall()
    plan = detour.plan if detour else preferred

    with _attempts_at(work, preferred, notices) as attempts:
        journal, result = attempts.journal, attempts.journal.result
        while failure := attempts.make(plan, None if journal.drilled else drill):
            decision = decide(result.attempts, job, this_machine())
            journal.note_remedy(failure, decision)
            if decision.plan is None:
                known.forget()
                result.status, result.cause = "failed", failure.cause
                result.verdict = verdict(result.attempts)
                raise RunFailedError(result)
            plan = decision.plan

        attempts.run.publish()
        work.conclude(attempts.run.folder, result)
        result.status = "completed"
        result.fallback = fallback_notice(result.attempts, detour.diagnosis if detour else None)
        if drill and not journal.drilled:
            journal.notify("The drill did not fire: its stage had nothing left to do.")
        if detour and attempts.probe_passes(preferred):
            known.forget()
            journal.notify(f"Checks pass again for {preferred.label}: the next run starts on it.")
        elif not detour and (fault := lasting_fault(result.attempts)):
            known.remember(Detour(plan=plan, diagnosis=fault))
    return result


class _Attempts:
    def __init__(self, work: Work, run: RunFolder, journal: Journal, locks: list[int]) -> None:
        self.run, self.journal = run, journal
        self._work, self._locks = work, locks

    def make(self, plan: Plan, drill: Drill | None) -> Diagnosis | None:
        """Run an attempt, watch it and tear it down. Returns why it failed, if it did."""
        journal, history = self.journal, self.journal.result.attempts
        settle.await_server(lambda: journal.notify("Prefect's server was away between attempts."))
        stalls = sum(attempt.cause == "stall" for attempt in history)
        journal.start_attempt(plan)
        order = Order(self._work, plan, len(history), self.run.workspace, drill, attempt_context())
        ending = run_attempt(order, journal.hear, self._locks, stalls)
        failure: Diagnosis | None = None
        if ending.metrics is None:
            observed = ending.evidence.observed
            failure = observed if observed and observed.lasting else diagnose(ending.evidence)
        else:
            journal.result.metrics = ending.metrics
        journal.end_attempt(failure)
        keep_evidence(self.run.folder / f"attempts/{order.number}", ending.evidence)
        if journal.subflow:
            seen = f"{failure.cause}: {'; '.join(failure.evidence[:2])}" if failure else ""
            settle.close_flow_run(journal.subflow, Failed(message=seen) if failure else Completed())
        return failure

    def probe_passes(self, plan: Plan) -> bool:
        """Check a plan that used to fail, on a cluster of its own."""
        probing = Probing(self._work.job, self._work.source)
        order = Order(probing, plan, 0, self.run.folder, None, attempt_context())
        return run_attempt(order, lambda _: None, self._locks, 0).metrics is not None


@contextmanager
def _attempts_at(work: Work, plan: Plan, notices: Sequence[str]) -> Iterator[_Attempts]:
    """Take the run's folder, then wait for a turn on what the plan needs."""
    with recorded(work) as (run, journal):
        for notice in (*run.notices, *notices):
            journal.notify(notice)
        with take_turn(
            work.job.cluster,
            plan,
            deployed=bool(deployment.get_id()),
            on_wait=lambda text: journal.tell("queued", text=text),
        ) as locks:
            yield _Attempts(work, run, journal, [*run.locks, *locks])
