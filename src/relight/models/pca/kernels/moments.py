"""The mean and scatter matrix of a block, and the eigenvectors that PCA wants from them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from relight.compute.threads import one_thread, parallel_map
from relight.core import arrays
from relight.core.arrays import Array
from relight.models.pca.kernels.filtering import filtered_eigenpairs

if TYPE_CHECKING:
    from relight.core.plan import Device

_CHUNK_BYTES = {"cpu": 2**25, "gpu": 2**30}
_LEAST_CORRELATION_EIGENVALUE = 1e-2
"""Float32 products move an eigenvalue by up to about 1e-6 of itself, divided by this."""


@dataclass(frozen=True)
class Moments:
    count: int
    mean: Array
    scatter: Array
    """The sum of the outer products of the rows less their mean, in float64."""

    def merge(self, other: Moments) -> Moments:
        """The moments of both sets of rows, on this one's device."""
        if not other.count:
            return self
        device = arrays.device_of(self.mean)
        count = self.count + other.count
        shift = arrays.to_device(other.mean, device) - self.mean
        scatter = shift[:, None] * shift
        scatter *= self.count * other.count / count
        scatter += self.scatter
        scatter += arrays.to_device(other.scatter, device)
        return Moments(count, self.mean + shift * (other.count / count), scatter)

    def to_host(self) -> Moments:
        return Moments(self.count, arrays.to_host(self.mean), arrays.to_host(self.scatter))


def moments(x: Array, device: Device) -> Moments:
    """The moments of the rows of `x`, left on `device`."""
    x, xp = arrays.as_floats(x, device), arrays.module_for(device)
    n, d = x.shape
    if not n:
        return Moments(0, xp.zeros(d), xp.zeros((d, d)))
    return _on_cpu(x) if device == "cpu" else _on_gpu(x)


def _chunks(x: Array) -> list[slice]:
    return list(arrays.spans(x.shape[0], _CHUNK_BYTES[arrays.device_of(x)] // (8 * x.shape[1]) + 1))


def _on_gpu(x: Array) -> Moments:
    from relight.models.pca.kernels import moments_gpu

    if not moments_gpu.suits(x):
        return _in_float64(x)
    pieces = (x[rows].toarray() for rows in _chunks(x)) if arrays.is_sparse(x) else [x]
    parts = (Moments(len(piece), *moments_gpu.mean_and_scatter(piece)) for piece in pieces)
    return reduce(Moments.merge, parts)


def _on_cpu(x: Array) -> Moments:
    n, d = x.shape
    if arrays.is_thin(x):
        x = x.astype(np.float64)
        return _recentred(n, 0, np.ones(n) @ x, (x.T @ x).toarray())
    if x.dtype == np.float32 and d >= 128 and n >= 8 * d:
        with np.errstate(all="ignore"):
            rough = _in_float32(x)
            if _is_well_conditioned(rough.scatter):
                return rough
    return _in_float64(x)


def _recentred(count: int, origin: Array, total: Array, products: Array) -> Moments:
    """From the sum of the rows less `origin`, and the sum of their outer products."""
    root = total / count**0.5
    products -= root[:, None] * root
    return Moments(count, origin + total / count, products)


def _in_float64(x: Array) -> Moments:
    xp, (n, d) = arrays.array_module(x), x.shape
    origin, total, products = arrays.central_point(x), xp.zeros(d), xp.zeros((d, d))
    for rows in _chunks(x):
        centred = arrays.dense(x[rows]) - origin
        total += xp.ones(len(centred)) @ centred
        products += centred.T @ centred
    return _recentred(n, origin, total, products)


def _in_float32(x: Array) -> Moments:
    n, d = x.shape
    origin = arrays.central_point(x).astype(np.float32)
    # Centring costs a pass, and gains little if every column's mean is within its deviation of 0.
    sample = arrays.dense(x[:: -(-n // 256)])
    far = (np.abs(sample.mean(axis=0)) > sample.std(axis=0)).any()
    origin *= far

    @np.errstate(all="ignore")
    def multiply(rows: slice) -> tuple[Array, Array]:
        centred = arrays.dense(x[rows]) - origin if far else arrays.dense(x[rows])
        # Short sums are accurate enough in float32, and much faster.
        whole = len(centred) - len(centred) % 32
        sums = np.vstack([centred[:whole].reshape(-1, 32, d).sum(axis=1), centred[whole:]])
        return sums.sum(axis=0, dtype=np.float64), centred.T @ centred

    total, products, chunks = np.zeros(d), np.zeros((d, d)), _chunks(x)
    with parallel_map(len(chunks)) as parallel:
        for chunk_total, chunk_products in parallel(multiply, chunks):
            total += chunk_total
            products += chunk_products
    return _recentred(n, origin, total, products)


def _is_well_conditioned(scatter: Array) -> bool:
    """Whether even the least eigenvalue stands well clear of float32's rounding."""
    variances = scatter.diagonal()
    if not np.isfinite(variances).all() or variances.max() < 1e-15:
        return False
    shifted = scatter.copy()
    np.fill_diagonal(shifted, variances * (1 - _LEAST_CORRELATION_EIGENVALUE) + (variances == 0))
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return False
    return True


def top_eigenpairs(symmetric: Array, k: int) -> tuple[Array, Array]:
    """The `k` largest eigenvalues, falling, and their vectors as rows, on the matrix's device."""
    d, on_cpu = len(symmetric), arrays.device_of(symmetric) == "cpu"
    if not on_cpu and d >= max(2000, 16 * k):
        with one_thread():
            if found := filtered_eigenpairs(symmetric, k):
                return found
    if on_cpu and d >= max(800, 8 * k):
        from scipy.linalg import eigh

        values, vectors = eigh(symmetric, subset_by_index=(d - k, d - 1))
    else:
        values, vectors = arrays.array_module(symmetric).linalg.eigh(symmetric)
    return values[::-1][:k].copy(), vectors.T[::-1][:k].copy()
