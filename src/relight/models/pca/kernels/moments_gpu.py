"""The scatter matrix of wide float32 rows, from cuBLAS's exact int8 products.

Float16 or TF32 products would be faster, but their error grows with the largest variance and
swamps the small components of clustered data.
"""

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas

from relight.compute import cuda
from relight.compute.cuda import ceil_div
from relight.core.arrays import Array, power_of_two_below, spans

_PANEL = 512
_DIGIT_BYTES = 2**29
_MAX_ROWS = 2**16  # twice as many could overflow an int32 sum of products
_CUDA_R_8I, _CUDA_R_32I = 3, 10


def suits(x: Array) -> bool:
    return x.dtype == np.float32 and x.shape[1] >= _PANEL and cuda.capability() >= 75


def mean_and_scatter(x: Array) -> tuple[Array, Array]:
    n, d = x.shape
    low, high, mean = cuda.column_summary(x)
    extent = (high - low).get()
    gain = power_of_two_below((2.0**24 - 1) / np.where(extent > 0, extent, 1))
    gain, unit = cupy.asarray(gain), cupy.asarray((extent > 0) / gain)

    step = 256 * min(ceil_div(n, 256), _MAX_ROWS // 256, ceil_div(_DIGIT_BYTES, 3 * 256 * d))
    digits = cupy.zeros((_digit_rows(d), step), np.int8)
    products = cupy.empty((_digit_rows(_PANEL), _digit_rows(d)), np.int32)
    gram, sums = cupy.zeros((d, d)), cupy.zeros(d, np.int64)
    split, fold, finish = (
        cuda.kernel("models/pca/kernels/moments_int8.cu", f) for f in ("split", "fold", "finish")
    )
    for rows in spans(n, step):
        count = rows.stop - rows.start
        blocks = ceil_div(count, 256)
        split(blocks * ceil_div(d, 32), 256, x[rows], count, d, step, low, gain, digits, sums)
        for panel in spans(d, _PANEL):
            before = digits[: _digit_rows(panel.stop)]
            _multiply(before[3 * panel.start :], before, 256 * blocks, products)
            blocks_to_fold = ceil_div((panel.stop - panel.start) * panel.stop, 256)
            fold(blocks_to_fold, 256, products, products.shape[1], panel.start, panel.stop, d, gram)
    finish(ceil_div(d * d, 256), 256, gram, sums, unit, n, d)
    return mean, gram


def _digit_rows(columns: int) -> int:
    return 16 * ceil_div(3 * columns, 16)


def _multiply(left: Array, right: Array, depth: int, out: Array) -> None:
    """Writes `left[:, :depth] @ right[:, :depth].T` to the top left of `out`."""
    handle = cupy.cuda.device.get_cublas_handle()
    cublas.setStream(handle, cupy.cuda.get_current_stream().ptr)
    one, zero = np.ones(1, np.int32), np.zeros(1, np.int32)
    cublas.gemmEx(
        *(handle, cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, len(right), len(left), depth),
        *(one.ctypes.data, right.data.ptr, _CUDA_R_8I, right.shape[1]),
        *(left.data.ptr, _CUDA_R_8I, left.shape[1]),
        *(zero.ctypes.data, out.data.ptr, _CUDA_R_32I, out.shape[1]),
        *(cublas.CUBLAS_COMPUTE_32I, cublas.CUBLAS_GEMM_DEFAULT),
    )
