"""Hold a run's folder, and leave a result, a report and final states however the run ends."""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from uuid import UUID

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import Pause
from prefect.runtime import deployment, flow_run, task_run
from prefect.states import Cancelled

from relight.cluster.checks.versions import versions
from relight.core.credentials import without_credentials
from relight.core.error_secrets import redacting_errors
from relight.core.errors import InputError, RunFailedError, StorageError
from relight.core.events import Finished, Listener, Started
from relight.core.redact import redact
from relight.core.result import Result
from relight.internals.prefect import suspension_put_off
from relight.report.page import About, prepare_report, write_report
from relight.store.folder import Folder
from relight.store.history import note_run
from relight.store.home import default_run_folder
from relight.store.own_files import VERSIONS
from relight.store.run_folder import RunFolder, check_output
from relight.supervisor.fixed_settings import FIXED
from relight.supervisor.pausing import one_try_at_a_time
from relight.supervisor.record import run_states
from relight.supervisor.record.journal import Journal
from relight.supervisor.record.ui import PrefectUi
from relight.supervisor.work import Work


@contextmanager
def recorded(work: Work, listener: Listener) -> Iterator[tuple[RunFolder, Journal]]:
    run_id, began = str(flow_run.get_id()), time.monotonic()
    with one_try_at_a_time(), _folder_for(work, run_id) as run, closing(PrefectUi()) as ui:
        if run.killed_flow_run and run.killed_flow_run != run_id:
            run_states.crash_killed_run(run.killed_flow_run)
        result = Result(name=work.name, status="cancelled", path=run.folder.url, flow_run_id=run_id)
        result.command = work.own_code
        result.inputs = list(map(without_credentials, work.inputs.paths))
        journal = Journal(result, run, ui, listener)
        try:
            note_run(result, running=True)
            journal.hear(Started(flow_run_id=run_id))
            # Joined, since Python aborts if it ends while a thread is inside matplotlib's C++.
            with ThreadPoolExecutor(1) as meanwhile:
                meanwhile.submit(prepare_report)  # This process has time.
                yield run, journal
        except RunFailedError:
            raise
        except Pause:
            result.status = "paused"
            raise
        except Exception as error:
            result.status, result.verdict = "failed", redact(str(error))
            result.cause = "environment" if isinstance(error, StorageError) else "unknown"
            raise
        finally:
            if result.attempts and result.attempts[-1].ended is None:
                journal.end_attempt(None)
                if journal.subflow:
                    run_states.close_flow_run(journal.subflow, Cancelled())
            result.seconds = time.monotonic() - began
            with suspension_put_off():
                run_states.await_record(report(run, journal, work.describe))
            run_states.crash_leftovers(run_id, "Its attempt was ended.")


@contextmanager
def _folder_for(work: Work, run_id: str) -> Iterator[RunFolder]:
    def take(path: str) -> RunFolder:
        check_output(path, work.inputs.paths)
        return stack.enter_context(opened(path, flow_run_id=run_id, provenance=work.provenance))

    opened = partial(RunFolder.open, kind=work.kind, answer=work.fingerprint)
    # A retry from the UI keeps the run's id, and so finds its checkpoints.
    apart = default_run_folder(work.name, run_id[-12:])
    shared = apart if deployment.get_id() or work.checkup is not None else None
    with ExitStack() as stack:
        try:
            run = take(work.output or shared or default_run_folder(work.name))
        except (InputError, StorageError):
            if work.output or not work.own_code:
                raise
            run = take(apart)  # Python would run a script twice at once, and beside a job.
        yield run


@task(cache_policy=NO_CACHE, **FIXED)
@redacting_errors
def report(run: RunFolder, journal: Journal, describe: Callable[[Folder], About] | None) -> UUID:
    """Returns its own id."""
    result = journal.result
    # A full disk or an outage is then already the verdict, and must not be reported in its place.
    with suppress(*(() if result.status == "completed" else (StorageError,))):
        run.folder.write(VERSIONS, json.dumps(versions(), indent=1))
        run.write_result(result)
        try:
            write_report(run.folder, describe)
        except Exception:
            get_run_logger().exception("Could not write report.html")
    journal.hear(Finished(status=result.status))
    return UUID(task_run.get_id())
