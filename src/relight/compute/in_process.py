"""A stand-in for a cluster, so that engines can work on data in the calling process."""

import warnings
from collections.abc import Callable
from typing import Any, cast

import psutil
from dask.system import cpu_count

from relight.cluster.compute import Compute
from relight.core.plan import Plan


class Done:
    """As much of a Dask future as engines use."""

    status = "finished"

    def __init__(self, value: Any) -> None:
        self._value = value

    def result(self) -> Any:
        return self._value

    def exception(self) -> None:
        return None


class InProcess:
    """Runs each task as it is submitted."""

    def submit(self, function: Callable[..., Any], *arguments: Any, **_placement: Any) -> Done:
        return Done(function(*map(self.gather, arguments)))

    def scatter(self, values: list[Any], **_placement: Any) -> list[Done]:
        return list(map(Done, values))

    def gather(self, futures: Any) -> Any:
        if type(futures) is list:
            return list(map(self.gather, futures))
        if type(futures) is dict:
            return {key: self.gather(each) for key, each in futures.items()}
        return futures.result() if isinstance(futures, Done) else futures


def in_this_process(plan: Plan, data_bytes: int) -> Compute:
    """The data is in memory already, so there is room for it, whatever else is free."""
    free_on_gpu = None
    if plan.device == "gpu":
        import cupy

        free_on_gpu = cupy.cuda.Device().mem_info[0] + data_bytes
    return Compute(
        client=cast(Any, InProcess()),
        workers=["this process"],
        plan=plan,
        threads=cpu_count(),
        host_memory=psutil.virtual_memory().available + 2 * data_bytes,
        device_memory=free_on_gpu,
        notify=lambda text: warnings.warn(text, stacklevel=2),
    )
