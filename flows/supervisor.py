"""Try a piece of work until it is done or no plan is left. This process never touches CUDA."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from uuid import UUID

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment, flow_run, task_run
from prefect.states import Cancelled, Completed, Failed

from relight.cluster.checks.versions import versions
from relight.cluster.evidence import keep_evidence
from relight.cluster.machine import this_machine
from relight.cluster.turns import take_turn
from relight.core.diagnosis import diagnose
from relight.core.drill import Drill
from relight.core.errors import RunFailedError, StorageError
from relight.core.evidence import Diagnosis
from relight.core.first_plan import first_plan
from relight.core.plan import Plan
from relight.core.recovery import decide
from relight.core.redact import redact
from relight.core.result import Result
from relight.core.verdict import fallback_notice, lasting_fault, verdict
from relight.flows import settle
from relight.flows.journal import Journal
from relight.flows.order import Order
from relight.flows.outcome import attempt_context
from relight.flows.ui import PrefectUi
from relight.flows.watch import run_attempt
from relight.flows.work import Probing, Work
from relight.report.page import write_report
from relight.store.home import default_run_folder
from relight.store.known_plans import Detour, KnownPlan
from relight.store.run_folder import RunFolder, check_output


def supervise(work: Work, drill: Drill | None = None) -> Result:
    """Call this from a flow. Raises RunFailedError, with the result, if the work cannot be done."""
    job = work.job
    sparse = bool(work.source and work.source.schema.sparse)
    preferred, notices = first_plan(job, this_machine(), sparse=sparse)
    known = KnownPlan(job, preferred)
    detour = None if work.every_check else known.recall()

    with _recorded(work) as (run, journal), ExitStack() as turn:
        result = journal.result
        for notice in (*run.notices, *notices):
            journal.notify(notice)
        locks = turn.enter_context(
            take_turn(
                job.cluster,
                preferred,
                deployed=bool(deployment.get_id()),
                on_wait=lambda text: journal.tell("queued", text=text),
            )
        )
        attempts = _Attempts(work, run, journal, [*run.locks, *locks])

        plan: Plan | None = detour.plan if detour else preferred
        while plan and not attempts.succeed_on(plan, drill):
            plan, drill = attempts.next_plan(), None if journal.drilled else drill

        if plan is None:
            known.forget()
            result.status, result.cause = "failed", result.attempts[-1].cause
            result.verdict = verdict(result.attempts)
            raise RunFailedError(result)
        work.conclude(run.folder, result)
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
        self._work, self._run, self._journal, self._locks = work, run, journal, locks
        self._history = journal.result.attempts

    def succeed_on(self, plan: Plan, drill: Drill | None) -> bool:
        journal = self._journal
        settle.await_server(lambda: journal.notify("Prefect's server was away between attempts."))
        stalls = sum(attempt.cause == "stall" for attempt in self._history)
        journal.start_attempt(plan)
        number = len(self._history)
        order = Order(self._work, plan, number, self._run.folder, drill, attempt_context())
        ending = run_attempt(order, journal.hear, self._locks, stalls)
        failure: Diagnosis | None = None
        if ending.metrics is None:
            observed = ending.evidence.observed
            failure = observed if observed and observed.lasting else diagnose(ending.evidence)
        else:
            journal.result.metrics = ending.metrics
        journal.end_attempt(failure)
        keep_evidence(self._run.folder / f"attempts/{number}", ending.evidence)
        if journal.subflow:
            seen = f"{failure.cause}: {'; '.join(failure.evidence[:2])}" if failure else ""
            settle.close_flow_run(journal.subflow, Failed(message=seen) if failure else Completed())
        return failure is None

    def next_plan(self) -> Plan | None:
        failed = self._history[-1]
        assert failed.diagnosis
        decision = decide(self._history, self._work.job, this_machine())
        failed.remedy = decision.reason
        failed.fell_back = decision.plan not in (None, failed.plan)
        self._journal.tell(
            "attempt-failed",
            cause=failed.cause,
            evidence=failed.diagnosis.evidence,
            remedy=decision.reason,
        )
        return decision.plan

    def probe_passes(self, plan: Plan) -> bool:
        """Check a plan that used to fail, on a cluster of its own."""
        probing = Probing(self._work.job, self._work.source)
        order = Order(probing, plan, 0, self._run.folder, None, attempt_context())
        return run_attempt(order, lambda _: None, self._locks, 0).metrics is not None


@contextmanager
def _recorded(work: Work) -> Iterator[tuple[RunFolder, Journal]]:
    """Hold the run's folder, and leave a result, a report and final states however it ends."""
    job, run_id, began = work.job, str(flow_run.get_id()), time.monotonic()
    # A retry from the UI keeps the run's id, and so finds its checkpoints.
    own_folder = deployment.get_id() or work.every_check
    path = job.output.path or default_run_folder(job.name, run_id[-12:] if own_folder else "")
    check_output(path, work.source.paths if work.source else [])
    with (
        RunFolder.open(path, kind=work.kind, answer=work.fingerprint, flow_run_id=run_id) as run,
        closing(PrefectUi()) as ui,
    ):
        if run.killed_flow_run and run.killed_flow_run != run_id:
            settle.crash_killed_run(run.killed_flow_run)
        result = Result(name=job.name, status="cancelled", path=run.folder.url, flow_run_id=run_id)
        journal = Journal(result, run, ui)
        try:
            journal.tell("started", flow_run_id=run_id)
            yield run, journal
        except RunFailedError:
            raise
        except Exception as error:
            result.status, result.cause, result.verdict = "failed", "unknown", redact(str(error))
            raise
        finally:
            if result.attempts and result.attempts[-1].ended is None:
                journal.end_attempt(None)
                if journal.subflow:
                    settle.close_flow_run(journal.subflow, Cancelled())
            result.seconds = time.monotonic() - began
            settle.await_record(report(run, journal))
            settle.crash_leftovers(run_id, "Its attempt was ended.")


@task(cache_policy=NO_CACHE, persist_result=False)
def report(run: RunFolder, journal: Journal) -> UUID:
    """Returns its own id."""
    result = journal.result
    # A full disk is then already the verdict, and must not be reported in its place.
    with suppress(*(() if result.status == "completed" else (StorageError,))):
        run.folder.write("versions.json", json.dumps(versions(), indent=1))
        run.write_result(result)
    try:
        write_report(run.folder)
    except Exception:
        get_run_logger().exception("Could not write report.html")
    journal.tell("finished", status=result.status)
    return UUID(task_run.get_id())
