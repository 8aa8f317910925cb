"""One attempt: a subflow, in its own process, on a cluster of its own."""

import logging
import signal
import time
import traceback
from contextvars import ContextVar
from pathlib import Path

from prefect import flow
from prefect.context import TagsContext, hydrated_context
from prefect.runtime import flow_run
from prefect.settings import temporary_settings
from prefect_dask.task_runners import DaskTaskRunner

from relight.cluster.link import Sender
from relight.core.errors import DiagnosedError, InputError, StorageError
from relight.core.evidence import Diagnosis
from relight.core.redact import redact
from relight.flows.attempt.order import Order
from relight.flows.work import Work
from relight.tasks.cluster import check, provision, teardown
from relight.tasks.records import flush_records
from relight.tasks.stage import Site

FAREWELL_SECONDS = 120

_assignment: ContextVar[tuple[Work, Site]] = ContextVar("assignment")
"""Not parameters: Prefect would store those, and pickle them with every task."""


# The task runner connects on first use, to the cluster whose client provisioning has opened.
@flow(name="attempt", task_runner=DaskTaskRunner(), persist_result=False)
def attempt(number: int, plan: str) -> None:
    work, site = _assigned()
    site.link.send("subflow", id=flow_run.get_id())
    if work.job.cluster.local:
        # Nothing here needs a polite end, and Prefect's would give nannies time to start workers.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with TagsContext(current_tags=set()):  # A tagged task cannot start while the server is away.
        try:
            provision(site, after_fault=number > 1)
            check(site, work.source, work.output_to_check(site.folder), everything=work.every_check)
            site.link.send("outcome", metrics=work.run(site))
        except Exception as error:
            _report(site, error)
            raise
        finally:
            teardown(site)


def carry_out(order: Order, scratch: Path, link: Sender) -> None:
    logging.getLogger("distributed.nanny").setLevel(logging.INFO)  # It logs how workers died.
    site = Site(order.work.job, order.plan, order.folder, scratch, link, order.drill)
    _assignment.set((order.work, site))
    title = order.title  # Every task is pickled with the flow, which must not hold the whole order.
    # With the version check, a task could not start on a worker while the server is away.
    with (
        hydrated_context(order.prefect_context),
        temporary_settings({"client.server_version_check_enabled": False}),
    ):
        attempt.with_options(flow_run_name=lambda: title)(order.number, order.plan.label)
    flush_records(10)


def _assigned() -> tuple[Work, Site]:
    return _assignment.get()  # The flow is pickled with what it names, and a ContextVar cannot be.


def _report(site: Site, error: Exception) -> None:
    """Leave the cluster as it is: the supervisor gathers evidence, then ends this process."""
    diagnosis = None
    if isinstance(error, DiagnosedError):
        diagnosis = error.diagnosis
    elif isinstance(error, InputError | StorageError):
        diagnosis = Diagnosis(
            cause="input" if isinstance(error, InputError) else "environment",
            evidence=[redact(str(error))],
            advice="",
            lasting=True,
        )
    # Our own errors repeat their diagnosis, which would then be quoted twice.
    trace = "".join(traceback.format_tb(error.__traceback__)) if diagnosis else None
    site.link.send("error", traceback=trace or traceback.format_exc(), diagnosis=diagnosis)
    flush_records(2)
    time.sleep(FAREWELL_SECONDS)
