"""Clocks, and the ceilings of the hardware."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

import numpy as np
from threadpoolctl import threadpool_info

from relight.core.arrays import module_for


def _timed(call, device, clock):
    synchronize = module_for(device).cuda.runtime.deviceSynchronize if device == "gpu" else int
    synchronize()
    start = clock()
    answer = call()
    synchronize()
    return clock() - start, answer


def median_times(calls, device, clock):
    """Each call's median seconds and its answer. They take turns, to meet the same noise."""
    answers = {name: call() for name, call in calls.items()}
    times = {name: [] for name in calls}
    for turn in range(9):
        for name, call in calls.items():
            if turn < 3 or sum(times[name]) < (1 if device == "gpu" else 8):
                seconds, answers[name] = _timed(call, device, clock)
                times[name].append(seconds)
    return {name: median(seconds) for name, seconds in times.items()}, answers


@dataclass(frozen=True)
class Ceilings:
    hardware: str
    bytes_per_second: float
    flops: float
    """Of a large product: float16 on a GPU, float32 on CPUs."""

    @classmethod
    def measure(cls, device, timer):
        xp = module_for(device)
        side, dtype = (8192, np.float16) if device == "gpu" else (3072, np.float32)
        matrix = xp.random.default_rng(0).standard_normal((side, side)).astype(dtype)
        block = xp.ones(2**28, np.float32)
        if device == "gpu":
            hardware = xp.cuda.runtime.getDeviceProperties(0)["name"].decode()
            copy = xp.empty_like(block)
            moved, move = 2 * block.nbytes, lambda: xp.copyto(copy, block)
        else:
            cores = min(library["num_threads"] for library in threadpool_info())
            kernels = {library.get("architecture") for library in threadpool_info()} - {None}
            hardware = f"{cores} thread(s), BLAS kernels for {' and '.join(sorted(kernels))}"
            moved, move = block.nbytes, lambda: _read_in_threads(block, cores)
        seconds, _ = timer({"move": move, "multiply": lambda: matrix @ matrix})
        return cls(hardware, moved / seconds["move"], 2 * side**3 / seconds["multiply"])

    def floor(self, nbytes, operations):
        return max(nbytes / self.bytes_per_second, operations / self.flops)

    def __str__(self):
        rates = f"{self.bytes_per_second / 1e9:,.0f} GB/s, {self.flops / 1e9:,.0f} GFLOP/s"
        return f"{self.hardware}: {rates}"


def _read_in_threads(block, threads):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(np.max, np.array_split(block, threads)))
