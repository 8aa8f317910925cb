"""The mean and scatter matrix of a block, and the eigenvectors that PCA wants from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from relight.kernels import arrays
from relight.kernels.arrays import Array

if TYPE_CHECKING:
    from relight.core.plan import Device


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
    mean, scatter = xp.zeros(d), xp.zeros((d, d))
    chunks = list(arrays.scratch_spans(n, 2 * d, device))
    for rows in chunks:
        mean += arrays.dense(x[rows]).sum(axis=0, dtype=np.float64)
    mean /= max(n, 1)
    for rows in chunks:
        centred = arrays.dense(x[rows]) - mean
        scatter += centred.T @ centred
    return Moments(n, mean, scatter)


def top_eigenpairs(symmetric: Array, k: int) -> tuple[Array, Array]:
    """The `k` largest eigenvalues, falling, and their vectors as rows, on the matrix's device."""
    values, vectors = arrays.array_module(symmetric).linalg.eigh(symmetric)
    return values[::-1][:k].copy(), vectors.T[::-1][:k].copy()
