"""Checks of what is installed, and of settings that no longer do anything."""

from relight.cluster.checks.context import (
    ANSWER_SECONDS,
    Survey,
    engine_modules,
    failed,
    grouped,
    listed,
    passed,
    warned,
)
from relight.cluster.checks.facts import comms_settings
from relight.cluster.checks.remote import SCHEDULER, Replies, ask
from relight.cluster.checks.versions import GPU_PACKAGES, versions
from relight.cluster.gpus import visible_gpus
from relight.cluster.machine import installed
from relight.core.result import CheckResult
from relight.diagnosis.signatures_setup import GPU_PACKAGES_ADVICE, VERSIONS_ADVICE

_OLD_UCX_PREFIXES = {
    "DASK_UCX__": "DASK_DISTRIBUTED_UCXX__",
    "DASK_RMM__": "DASK_DISTRIBUTED_UCXX__RMM__",
}


def check_versions(survey: Survey) -> CheckResult:
    compute = survey.context.compute
    needed = set(engine_modules(survey.context.engine, compute.plan.device))
    lacking = {
        address: f"{', '.join(sorted(needed - facts.modules))} not installed"
        for address, facts in survey.workers.items()
        if needed - facts.modules
    }
    if lacking:
        fix = GPU_PACKAGES_ADVICE if survey.on_gpus else VERSIONS_ADVICE
        return failed("environment", survey.grouped(lacking), fix, suspects=survey.names(lacking))

    seconds = ANSWER_SECONDS * survey.context.patience
    replies: Replies[dict[str, str]] = ask(compute.client, versions, {SCHEDULER: ()}, seconds)
    if "No module named" in (error := replies.errors.get(SCHEDULER, "")):
        return failed("environment", f"scheduler: {error}", VERSIONS_ADVICE, lasting=True)
    own = versions()
    others = {**replies.values, **{key: facts.versions for key, facts in survey.workers.items()}}
    if unfit := [address for address, theirs in others.items() if not _compatible(own, theirs)]:
        return failed(
            "environment",
            _differences(survey, own, others),
            VERSIONS_ADVICE,
            suspects=survey.names(unfit),
            lasting=SCHEDULER in unfit or len(unfit) == len(survey.workers),
        )
    if differences := _differences(survey, own, others):
        return warned(differences, VERSIONS_ADVICE)
    if not replies.values:
        return warned(f"the scheduler did not say: {error or 'no answer'}", VERSIONS_ADVICE)
    shown = ("python", "relight", "distributed", "xgboost", "cuml")
    summary = ", ".join(f"{name} {own[name]}" for name in shown if name in own)
    return passed(f"the client, scheduler and workers agree: {summary}")


def _compatible(ours: dict[str, str], theirs: dict[str, str]) -> bool:
    """Pickled code needs the same Python, and Relight's own functions the same Relight."""
    return all(
        ours[name].split(".")[:2] == theirs[name].split(".")[:2]
        for name in ("python", "relight")
        if name in ours and name in theirs
    )


def _differences(survey: Survey, own: dict[str, str], others: dict[str, dict[str, str]]) -> str:
    names = {address: f"worker {facts.name}" for address, facts in survey.workers.items()}
    everyone = {"client": own, **{names.get(key, key): found for key, found in others.items()}}
    lines = []
    for package in dict.fromkeys(name for found in everyone.values() for name in found):
        # A client or scheduler may do without the engines, and hosts may differ in driver.
        optional = package in (*GPU_PACKAGES, "xgboost")
        held = {
            who: found.get(package, "missing")
            for who, found in everyone.items()
            if package in found or not optional
        }
        if len(set(held.values())) > 1 and not package.startswith("driver"):
            lines.append(f"{package} differs ({grouped(held)})")
    return listed(lines, "; ")


def check_gpu_stack(survey: Survey) -> CheckResult:
    """cuML roots NCCL on the scheduler, and unpickles its model on the client."""
    compute, seconds = survey.context.compute, ANSWER_SECONDS * survey.context.patience
    replies: Replies[str] = ask(compute.client, _gpu_stack_gap, {SCHEDULER: (False,)}, seconds)
    gaps = {"the scheduler": replies.values.get(SCHEDULER, ""), "the client": _gpu_stack_gap(True)}
    if gaps := {who: gap for who, gap in gaps.items() if gap}:
        fix = f"{GPU_PACKAGES_ADVICE} The blockwise engine needs them on the workers alone."
        return failed("environment", grouped(gaps), fix)
    return passed("the client and the scheduler can load cuML's parts")


def _gpu_stack_gap(needs_gpu: bool) -> str:
    if absent := [name for name in ("cuml", "raft_dask") if not installed(name)]:
        return f"{', '.join(absent)} not installed"
    return "no GPU" if needs_gpu and not visible_gpus() else ""


def check_ucx_settings(survey: Survey) -> CheckResult:
    variables = set(comms_settings())
    for facts in survey.workers.values():
        variables.update(facts.settings)
    problems, fixes = [], []
    for old, new in _OLD_UCX_PREFIXES.items():
        if outdated := sorted(name for name in variables if name.startswith(old)):
            problems.append(f"Dask no longer reads {listed(outdated)}")
            fixes.append(f"Rename {old}* to {new}*.")
    current = ("DASK_DISTRIBUTED__COMM__UCX__", "DASK_DISTRIBUTED_UCXX__")
    idle = sorted(name for name in variables if name.startswith(current))
    if idle and survey.context.compute.plan.protocol != "ucx":
        problems.append(f"the cluster does not use UCX, and so ignores {listed(idle)}")
    if not problems:
        return passed("no outdated or ineffective variables")
    fixes.append('UCX settings take effect only with cluster.protocol = "ucx"; else unset them.')
    return warned("; ".join(problems), " ".join(fixes))
