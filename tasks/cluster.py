"""Provision a cluster, check it, and tear it down."""

from collections.abc import Sequence
from contextlib import suppress

from relight.cluster import provision as provisioning
from relight.cluster.checks.suite import CheckContext, preflight, run_checks
from relight.cluster.monitor import Monitor
from relight.core.errors import DiagnosedError, RelightError
from relight.core.evidence import Diagnosis
from relight.core.result import CheckResult
from relight.data.base import Source
from relight.tasks.passwords import given_password, kept_password
from relight.tasks.stage import Site, stage


@stage
def provision(site: Site, *, after_fault: bool) -> None:
    site.enter("provision")
    if site.job.cluster.local:
        results = preflight(site.plan, site.job)
        for result in results:
            site.link.send("check", check=result)
        _require_health(results)
    cluster = provisioning.provision(
        site.job,
        site.plan,
        after_fault=after_fault,
        scratch=site.scratch,
        notify=site.notify,
        cleanup=site.cleanup,
        passwords=() if site.job.cluster.attached else _dashboard_passwords(),
    )
    site.compute, site.plan = cluster.compute, cluster.compute.plan
    client = site.compute.client
    site.link.send(
        "cluster-up",
        plan=site.plan,
        scheduler=cluster.scheduler,
        dashboard=client.dashboard_link,
        workers=[
            {"name": w.name, "address": w.address, "pid": w.pid, "gpu": w.gpu and w.gpu.name}
            for w in cluster.workers
        ],
    )
    site.cleanup.callback(Monitor(cluster, site.link, site.scratch).stop)


@stage
def check(site: Site, source: Source | None, output: str, *, everything: bool) -> None:
    site.enter("check")
    paths, options = (source.paths, source.storage_options) if source else ([], {})
    context = CheckContext(site.compute, site.job, paths, output, input_options=options)
    results = run_checks(
        context,
        everything=everything,
        on_result=lambda result: site.link.send("check", check=result),
    )
    _require_health(results)


@stage
def teardown(site: Site) -> None:
    site.enter("teardown")
    site.cleanup.close()


def _dashboard_passwords() -> list[str]:
    """That of Prefect's server, and the kept one: nobody knows the password of a run's own."""
    passwords = [given_password()]
    with suppress(RelightError):  # The dashboard is not worth the run.
        passwords.append(kept_password())
    return list(filter(None, passwords))


def _require_health(results: Sequence[CheckResult]) -> None:
    for result in results:
        if result.status == "fail":
            unexplained = Diagnosis(cause="unknown", evidence=[result.evidence], advice=result.fix)
            raise DiagnosedError(result.diagnosis or unexplained)
