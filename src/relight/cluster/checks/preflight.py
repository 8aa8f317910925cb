"""What must hold on this machine before a local cluster can start at all."""

from relight.cluster.checks.context import failed, passed
from relight.cluster.checks.software import engine_modules
from relight.cluster.machine import installed
from relight.core.job import Job
from relight.core.plan import Plan
from relight.core.result import CheckResult
from relight.core.signatures_comms import UCX_MISSING_ADVICE
from relight.core.signatures_setup import GPU_PACKAGES_ADVICE


def preflight(plan: Plan, job: Job | None) -> list[CheckResult]:
    """Looks for the plan's libraries without importing them."""
    results = {}
    local = job is None or job.cluster.local
    if plan.device == "gpu" and local:
        modules = ["dask_cuda", *engine_modules(plan)]
        results["gpu-packages"] = (
            failed("environment", f"{missing} not installed", GPU_PACKAGES_ADVICE)
            if (missing := _missing(modules))
            else passed(f"{', '.join(modules)} installed")
        )
    if plan.protocol == "ucx":
        results["ucx-packages"] = (
            failed("ucx", f"UCX was asked for, but {missing} not installed", UCX_MISSING_ADVICE)
            if (missing := _missing(["distributed_ucxx", "ucxx"]))
            else passed("distributed-ucxx and ucxx installed")
        )
    return [result.model_copy(update={"name": name}) for name, result in results.items()]


def _missing(modules: list[str]) -> str:
    absent = [module.replace("_", "-") for module in modules if not installed(module)]
    return f"{' and '.join(absent)} {'is' if len(absent) == 1 else 'are'}" if absent else ""
