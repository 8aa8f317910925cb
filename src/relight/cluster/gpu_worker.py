"""What a batch job runs: dask-cuda's workers if the job was given GPUs, and plain ones if not."""

import sys

from relight.cluster.gpus import visible_gpus
from relight.cluster.machine import installed


def arguments_for_gpus(given: list[str], gpus: int) -> list[str]:
    """dask-jobqueue gives the whole job's threads and memory, and dask-cuda wants each worker's."""
    from dask.utils import parse_bytes

    given = list(given)
    given[given.index("--nthreads") + 1] = "1"
    at = given.index("--memory-limit") + 1
    given[at] = str(parse_bytes(given[at]) // gpus)
    return given


def main(given: list[str]) -> None:
    if (gpus := len(visible_gpus())) and installed("dask_cuda"):
        from dask_cuda.cli import worker

        worker(arguments_for_gpus(given, gpus))
    else:
        from distributed.cli.dask_worker import main as plain_worker

        plain_worker(given)


if __name__ == "__main__":
    main(sys.argv[1:])
