"""Checks of each host's memory and network interfaces."""

from dask.utils import format_bytes

from relight.cluster.checks.context import Survey, grouped, listed, passed, warned
from relight.cluster.checks.facts import WorkerFacts
from relight.core.result import CheckResult

LEAST_MEMORY_PER_WORKER = 256 * 2**20
LEAST_SHM_PER_WORKER = 128 * 2**20


def check_host_memory(survey: Survey) -> CheckResult:
    found, short = {}, {}
    for host, workers in survey.by_host().items():
        free, total = workers[0].memory_free, workers[0].memory_total
        found[host] = f"{format_bytes(free)} of {format_bytes(total)} free"
        promised = survey.context.compute.host_memory * len(workers)
        if free < LEAST_MEMORY_PER_WORKER * len(workers):
            short[host] = f"only {found[host]} for {len(workers)} workers"
        elif promised > 1.1 * total:
            short[host] = f"its workers may use {format_bytes(promised)} of {format_bytes(total)}"
    if short:
        fix = "Stop other programs there, run fewer workers, or lower cluster.memory_limit."
        return warned(grouped(short), fix)
    return passed(grouped(found))


def check_shared_memory(survey: Survey) -> CheckResult:
    found, short = {}, {}
    for host, workers in survey.by_host().items():
        free = workers[0].shm_free
        found[host] = "no /dev/shm" if free is None else f"{format_bytes(free)} free in /dev/shm"
        used = (survey.on_gpus or survey.needs_ucx) and len(workers) > 1
        if used and (free or 0) < LEAST_SHM_PER_WORKER * len(workers):
            short[host] = f"{found[host]}, shared by {len(workers)} workers"
    if short:
        return warned(
            grouped(short),
            "NCCL and UCX pass data through /dev/shm. Give containers more: docker run "
            "--shm-size=1g, or an emptyDir with medium: Memory.",
        )
    return passed(grouped(found))


def check_interfaces(survey: Survey) -> CheckResult:
    problems = {}
    for address, facts in survey.workers.items():
        choices = nccl_interfaces(facts)
        if survey.several_hosts and facts.host.startswith("127."):
            problems[address] = "listens on loopback, which other hosts cannot reach"
        elif survey.on_gpus and not choices:
            problems[address] = (
                f"NCCL_SOCKET_IFNAME={facts.settings.get('NCCL_SOCKET_IFNAME')} matches none of "
                f"{listed(facts.interfaces)}"
            )
        elif survey.on_gpus and survey.several_hosts and facts.interface not in (None, choices[0]):
            problems[address] = f"Dask uses {facts.interface}, but NCCL would choose {choices[0]}"
    if problems:
        return warned(
            survey.grouped(problems),
            "Start each worker with --interface and NCCL_SOCKET_IFNAME naming the interface that "
            "connects the hosts.",
        )
    used = {
        address: f"{facts.host} ({facts.interface or 'translated or by name'})"
        for address, facts in survey.workers.items()
    }
    return passed(survey.grouped(used))


def nccl_interfaces(facts: WorkerFacts) -> list[str]:
    """The interfaces that NCCL may bootstrap on, its first choice first."""
    wanted = facts.settings.get("NCCL_SOCKET_IFNAME")
    if not wanted:
        last_resorts = ("docker", "lo", "virbr")
        return sorted(
            facts.interfaces,
            key=lambda name: (not name.startswith("ib"), name.startswith(last_resorts)),
        )
    names = tuple(wanted.lstrip("^=").split(","))
    exact = wanted.lstrip("^").startswith("=")
    return [
        name
        for name in facts.interfaces
        if (name in names if exact else name.startswith(names)) != wanted.startswith("^")
    ]
