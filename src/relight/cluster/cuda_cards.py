"""A script that prints each card's UUID and memory, in CUDA's order. It needs only the driver."""

import ctypes
import json
import uuid


def cards() -> list[tuple[str, int]]:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, found = ctypes.c_int(), []
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    for index in range(count.value):
        device, identity, total = ctypes.c_int(), (ctypes.c_ubyte * 16)(), ctypes.c_size_t()
        cuda.cuDeviceGet(ctypes.byref(device), index)
        cuda.cuDeviceGetUuid_v2(identity, device)
        cuda.cuDeviceTotalMem_v2(ctypes.byref(total), device)
        found.append((str(uuid.UUID(bytes=bytes(identity))), total.value))
    return found


if __name__ == "__main__":
    print(json.dumps(cards()))
