"""The versions that matter to a bug report, read from metadata without importing anything."""

import platform
from contextlib import suppress
from importlib import metadata

import pynvml

_PACKAGES = (
    "relight",
    "dask",
    "distributed",
    "prefect",
    "prefect-dask",
    "numpy",
    "scipy",
    "pandas",
    "pyarrow",
    "fsspec",
    "scikit-learn",
    "xgboost",
    "cloudpickle",
    "msgpack",
    "tornado",
)
GPU_PACKAGES = (
    "dask-cuda",
    "cupy",
    "cuml",
    "cudf",
    "dask-cudf",
    "raft-dask",
    "rmm",
    "ucxx",
    "distributed-ucxx",
    "nvidia-nccl",
    "cuda-bindings",
)
# Wheels carry their CUDA version in their name; conda packages do not.
_GPU_SUFFIXES = ("", "-cu13", "-cu12", "-cuda13x", "-cuda12x")


def versions() -> dict[str, str]:
    """Python, the installed packages that Relight uses, and the NVIDIA driver if there is one."""
    found = {"python": platform.python_version()}
    for package in (*_PACKAGES, *GPU_PACKAGES):
        for suffix in _GPU_SUFFIXES if package in GPU_PACKAGES else ("", "-cpu"):
            with suppress(metadata.PackageNotFoundError):
                found[package] = metadata.version(package + suffix)
                break
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        found["driver"] = pynvml.nvmlSystemGetDriverVersion()
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        found["driver-cuda"] = cuda_version(cuda)
    return found


def cuda_version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"
