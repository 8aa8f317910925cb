"""The deployments that `relight up` serves."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import parameter_schema

from relight.core.fingerprints import fingerprint
from relight.flows.doctor import doctor
from relight.flows.predict import predict
from relight.flows.retrain import retrain
from relight.flows.train import train
from relight.job.nightly_spec import ScheduleSpec
from relight.job.secrets import has_secrets, without_secrets
from relight.job.spec import Job
from relight.nightly.versions import registered_name
from relight.report.markdown import escape_markdown
from relight.supervisor.record.outcome import TAG


def deployments(jobs: Mapping[Path, Job]) -> list[RunnerDeployment]:
    return [
        _deployment(train, "on-demand"),
        _deployment(predict, "on-demand"),
        _deployment(doctor, "on-demand"),
        # Its defaults are only an example, so its schedule waits to be switched on.
        _deployment(retrain, "nightly", ScheduleSpec(), active=False),
        *(_nightly(path, job) for path, job in jobs.items()),
    ]


def register(client: SyncPrefectClient, deployment: RunnerDeployment) -> UUID:
    """An unchanged one is left alone, with its scheduled runs and any edits made in the UI."""
    with suppress(ObjectNotFound):
        existing = client.read_deployment_by_name(deployment.full_name)
        if existing.version == deployment.version:
            return existing.id
    return UUID(str(deployment.apply()))


def update_missed_runs(client: SyncPrefectClient, stored: DeploymentResponse) -> None:
    """Prefect replaces only the future runs of a changed deployment. Late ones keep the old job."""
    waiting = FlowRunFilter.model_validate(
        {"deployment_id": {"any_": [stored.id]}, "state": {"type": {"any_": ["SCHEDULED"]}}}
    )
    # A schedule that the user added may have parameters of its own.
    own: dict[UUID | None, dict[str, Any]] = {each.id: each.parameters for each in stored.schedules}
    offset = 0
    while page := client.read_flow_runs(flow_run_filter=waiting, offset=offset):
        offset += len(page)
        for run in page:
            current = stored.parameters | own.get(run.created_by.id if run.created_by else None, {})
            if run.auto_scheduled and not run.run_count and run.parameters != current:
                client.update_flow_run(run.id, parameters=current)


def _nightly(path: Path, job: Job) -> RunnerDeployment:
    return _deployment(
        retrain,
        f"nightly-{registered_name(job.name)}",
        job.schedule,
        description=f"Retrains {escape_markdown(job.name)}, and predicts with its champion.",
        parameters=without_secrets(job.model_dump(mode="json"))
        | ({"secrets_from": str(path)} if has_secrets(job) else {}),
    )


def _deployment(
    flow: Flow[..., Any],
    name: str,
    when: ScheduleSpec | None = None,
    *,
    active: bool = True,
    description: str | None = None,
    parameters: dict[str, Any] | None = None,
) -> RunnerDeployment:
    description = description or (flow.description or "").partition("\n")[0]
    form = parameter_schema(flow).model_dump()
    cron = Cron(when.cron, timezone=when.timezone, active=active, slug="nightly") if when else None
    return RunnerDeployment.from_flow(
        flow,
        name,
        schedule=cron,
        parameters=parameters,
        description=description,
        tags=[TAG],
        version=fingerprint(when, description, parameters, form)[:12],
        # Relight's own parser accepts more than the JSON Schema, and explains what it refuses.
        enforce_parameter_schema=False,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
