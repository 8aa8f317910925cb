"""Choose the plan that a run starts on."""

from dataclasses import dataclass

from relight.core.job import Job
from relight.core.model_spec import XGBoostSpec
from relight.core.plan import Device, Engine, Plan, Protocol

CORES_PER_WORKER = 4
_UCX_OPTIONS = ("enable_nvlink", "enable_infiniband", "enable_tcp_over_ucx")


@dataclass(frozen=True)
class Machine:
    """What this machine offers a local cluster."""

    cores: int
    gpus: int
    has_dask_cuda: bool
    has_ucx: bool


def first_plan(job: Job, machine: Machine, *, sparse: bool) -> tuple[Plan, list[str]]:
    """The plan, and what the user should know about the choice.

    A GPU that the job asks for stays in the plan even if there is none, so that finishing on CPUs
    is a fallback like any other, and as loud.
    """
    notices = []
    cluster = job.cluster
    gpus_usable = machine.gpus > 0 and machine.has_dask_cuda
    device: Device = "cpu"
    if cluster.device == "gpu" or job.model.engine == "cuml":
        device = "gpu"
    elif cluster.device == "auto" and cluster.local:
        device = "gpu" if gpus_usable else "cpu"
        if machine.gpus and not gpus_usable:
            notices.append(
                "This machine has a GPU, but the job runs on CPUs: dask-cuda or CuPy is missing. "
                "Install Relight's cu12 or cu13 extra."
            )

    engine: Engine = "blockwise"
    if isinstance(job.model, XGBoostSpec):
        engine = "xgboost"
    elif sparse and device == "gpu" and job.model.engine != "blockwise":
        notices.append("cuML is left out: it takes no sparse data. The blockwise engine does.")
    elif job.model.engine == "cuml":
        engine = "cuml"

    n_workers = cluster.n_workers
    if n_workers is None and cluster.local:
        n_workers = max(machine.gpus, 1) if device == "gpu" else cpu_workers(machine.cores)

    protocol: Protocol = "tcp"
    if cluster.attached or cluster.names_ucx:
        protocol = "ucx" if cluster.names_ucx else "tcp"
    elif cluster.protocol != "auto":
        protocol = cluster.protocol
    elif cluster.local and device == "gpu" and any(map(cluster.options.get, _UCX_OPTIONS)):
        protocol = "ucx"  # It lets anyone in, so it is never chosen for a job that did not ask.

    # Only its workers know whether another cluster has GPUs: the attempt asks them.
    seeks = device == "cpu" and cluster.device == "auto" and not cluster.local
    plan = Plan(
        engine=engine, device=device, protocol=protocol, n_workers=n_workers, seeks_gpus=seeks
    )
    return plan, notices


def cpu_workers(cores: int) -> int:
    """Two at least, since reading holds the GIL; then one for every few cores."""
    return min(cores, max(2, cores // CORES_PER_WORKER))
