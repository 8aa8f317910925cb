"""This machine's GPUs, seen through NVML so that no CUDA context is made."""

import os
from dataclasses import dataclass

import pynvml


@dataclass(frozen=True)
class Gpu:
    token: str
    """Its name in CUDA_VISIBLE_DEVICES."""
    uuid: str
    name: str
    total: int
    free: int


def visible_gpus() -> list[Gpu]:
    """The GPUs that this process may use, in CUDA's order; none if there is no driver."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    tokens = [str(index) for index in range(count)] if listed is None else listed.split(",")
    gpus = []
    for token in dict.fromkeys(token.strip() for token in tokens):
        try:
            gpus.append(_describe(token))
        except pynvml.NVMLError:
            break  # CUDA, too, ignores everything after an entry that it cannot use.
    return gpus


def _describe(token: str) -> Gpu:
    if token.isdigit():
        handle = pynvml.nvmlDeviceGetHandleByIndex(int(token))
    else:
        handle = pynvml.nvmlDeviceGetHandleByUUID(token)
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    return Gpu(token, uuid, name, memory.total, memory.free)
