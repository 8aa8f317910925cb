"""Choose the plan that a run starts on."""

from relight.cluster.machine import Machine, cpu_workers
from relight.cluster.spec import UCX_OPTIONS, ClusterSpec
from relight.core.plan import Device, EngineTraits, Plan, Protocol


def first_plan(
    cluster: ClusterSpec, engine: EngineTraits, machine: Machine
) -> tuple[Plan, list[str]]:
    """The plan, and what the user should know about the choice.

    A GPU that the job asks for stays in the plan even if there is none, so that finishing on CPUs
    is a fallback like any other, and as loud.
    """
    notices = []
    gpus_usable = machine.gpus > 0 and machine.has_dask_cuda
    device: Device = "cpu"
    if cluster.device == "gpu" or engine.gpu_only:
        device = "gpu"
    elif cluster.device == "auto" and cluster.local:
        device = "gpu" if gpus_usable else "cpu"
        if machine.gpus and not gpus_usable:
            notices.append(
                "This machine has a GPU, but the job runs on CPUs: dask-cuda or CuPy is missing. "
                "Install Relight's cu12 extra, or on Python 3.12 and later its cu13 extra."
            )

    n_workers = cluster.n_workers
    if n_workers is None and cluster.local:
        n_workers = max(machine.gpus, 1) if device == "gpu" else cpu_workers(machine.cores)

    protocol: Protocol = "tcp"
    if cluster.attached or cluster.names_ucx:
        protocol = "ucx" if cluster.names_ucx else "tcp"
    elif cluster.protocol != "auto":
        protocol = cluster.protocol
    elif cluster.local and device == "gpu" and any(map(cluster.options.get, UCX_OPTIONS)):
        protocol = "ucx"  # It lets anyone in, so it is never chosen for a job that did not ask.

    # Only its workers know whether another cluster has GPUs: the attempt asks them.
    seeks = device == "cpu" and cluster.device == "auto" and not cluster.local
    plan = Plan(
        engine=engine.name, device=device, protocol=protocol, n_workers=n_workers, seeks_gpus=seeks
    )
    return plan, notices
