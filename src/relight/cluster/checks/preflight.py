"""What must hold on this machine before a local cluster can start at all."""

from relight.cluster.checks.context import engine_modules, failed, passed
from relight.cluster.machine import installed
from relight.core.plan import EngineTraits, Plan
from relight.core.result import CheckResult
from relight.diagnosis.signatures_comms import UCX_MISSING_ADVICE
from relight.diagnosis.signatures_setup import GPU_PACKAGES_ADVICE


def preflight(plan: Plan, engine: EngineTraits) -> list[CheckResult]:
    """Looks for the plan's libraries without importing them."""
    results = {}
    if plan.device == "gpu":
        modules = ["dask_cuda", *engine_modules(engine, plan.device)]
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
