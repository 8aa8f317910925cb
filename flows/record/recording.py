"""Hold a run's folder, and leave a result, a report and final states however the run ends."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from uuid import UUID

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment, flow_run, task_run
from prefect.states import Cancelled

from relight.cluster.checks.versions import versions
from relight.core.error_secrets import redacting_errors
from relight.core.errors import RunFailedError, StorageError
from relight.core.redact import redact
from relight.core.result import Result
from relight.flows.record import settle
from relight.flows.record.journal import Journal
from relight.flows.record.ui import PrefectUi
from relight.flows.work import Work
from relight.report.page import write_report
from relight.store.home import default_run_folder
from relight.store.run_folder import RunFolder, check_output
from relight.store.written import VERSIONS


@contextmanager
def recorded(work: Work) -> Iterator[tuple[RunFolder, Journal]]:
    job, run_id, began = work.job, str(flow_run.get_id()), time.monotonic()
    # A retry from the UI keeps the run's id, and so finds its checkpoints.
    own_folder = deployment.get_id() or work.every_check
    path = job.output.path or default_run_folder(job.name, run_id[-12:] if own_folder else "")
    check_output(path, work.source.paths if work.source else [])
    with (
        RunFolder.open(
            path, kind=work.kind, answer=work.fingerprint, flow_run_id=run_id, basis=work.basis
        ) as run,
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
            result.status, result.verdict = "failed", redact(str(error))
            result.cause = "environment" if isinstance(error, StorageError) else "unknown"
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
@redacting_errors
def report(run: RunFolder, journal: Journal) -> UUID:
    """Returns its own id."""
    result = journal.result
    # A full disk or an outage is then already the verdict, and must not be reported in its place.
    with suppress(*(() if result.status == "completed" else (StorageError,))):
        run.folder.write(VERSIONS, json.dumps(versions(), indent=1))
        run.write_result(result)
        try:
            write_report(run.folder)
        except Exception:
            get_run_logger().exception("Could not write report.html")
    journal.tell("finished", status=result.status)
    return UUID(task_run.get_id())
