"""The leading eigenpairs of a scatter matrix."""

import math

import numpy as np

from relight.kernels import arrays
from relight.kernels.arrays import Array

_RESIDUAL = 1e-9
"""Of an accepted pair, against the least eigenvalue that is wanted."""
_WIDEST_SPECTRUM = 1e5
"""Beyond this ratio of wanted eigenvalues, rounding hides such a residual."""
_MOST_GROWTH = 1e6
"""Of one vector over another in a filter, so that Cholesky can still tell them apart."""
_MOST_DEGREE, _MOST_FILTERS = 40, 14


def top_eigenpairs(scatter: Array, k: int) -> tuple[Array, Array]:
    """The `k` largest eigenvalues, falling, and their vectors as rows, on the matrix's device."""
    d, on_gpu = len(scatter), arrays.device_of(scatter) == "gpu"
    if on_gpu and d >= max(3000, 32 * k) and (found := by_filtering(scatter, k)):
        return found
    if not on_gpu and d >= max(800, 8 * k):
        from scipy.linalg import eigh

        values, vectors = eigh(scatter, subset_by_index=(d - k, d - 1))
    else:
        values, vectors = arrays.array_module(scatter).linalg.eigh(scatter)
    return values[::-1][:k].copy(), vectors.T[::-1][:k].copy()


def by_filtering(scatter: Array, k: int) -> tuple[Array, Array] | None:
    """Subspace iteration with Chebyshev filters: products, which a GPU does far faster than `eigh`.

    None if the matrix has too low a rank, too wide a spectrum, or does not settle.
    """
    xp, d = arrays.array_module(scatter), len(scatter)
    rest, found, found_values = scatter, xp.empty((0, d)), np.empty(0)
    basis = xp.random.default_rng(0).standard_normal((64 * (k // 32 + 1), d))
    for _ in range(_MOST_FILTERS):
        basis -= (basis @ found.T) @ found
        ritz = _ritz_pairs(rest, basis)
        if ritz is None:
            return None
        values, basis, residuals = ritz
        wanted = k - len(found)
        least = values[wanted - 1]
        # Settled pairs leave the matrix, so that they no longer outgrow the others.
        settled = int(np.cumprod(residuals[:wanted] <= _RESIDUAL * least).sum())
        found = xp.vstack([found, basis[:settled]])
        found_values = np.concatenate([found_values, values[:settled]])
        if settled == wanted:
            order = np.argsort(found_values)[::-1].copy()
            return xp.asarray(found_values[order]), found[xp.asarray(order)]
        if not _WIDEST_SPECTRUM * values[-1] > max(0, values[0], *found_values):
            return None
        if settled:
            rest = rest - (basis[:settled].T * xp.asarray(values[:settled])) @ basis[:settled]
        basis = _filtered(rest, basis[settled:], values[-1], values[settled])
    return None


def _ritz_pairs(matrix: Array, basis: Array) -> tuple[Array, Array, Array] | None:
    """The best eigenvalues, vectors and residuals within the span of the rows of `basis`."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    xp = arrays.array_module(basis)
    for _ in range(2):
        factor, singular = dpotrf(arrays.to_host(basis @ basis.T), lower=True)
        if singular or not np.isfinite(factor).all():
            return None
        basis = xp.asarray(dtrtri(factor, lower=True)[0]) @ basis
    image = basis @ matrix
    values, turn = xp.linalg.eigh(image @ basis.T)
    values, turn = values[::-1], xp.ascontiguousarray(turn.T[::-1])
    basis, image = turn @ basis, turn @ image
    image -= values[:, None] * basis
    residuals = xp.sqrt((image * image).sum(axis=1))
    return arrays.to_host(values), basis, arrays.to_host(residuals)


def _filtered(matrix: Array, basis: Array, cut: float, top: float) -> Array:
    """`basis`, with its parts whose eigenvalues lie from 0 to `cut` damped."""
    xp = arrays.array_module(basis)
    growth = math.acosh(2 * top / cut - 1)
    degree = int(math.acosh(_MOST_GROWTH) / max(growth, 1e-9))
    step = matrix * (4 / cut)
    step[xp.diag_indices(len(step))] -= 2
    before, basis = basis, basis @ step / 2
    for _ in range(min(degree, _MOST_DEGREE) - 1):
        before, basis = basis, basis @ step - before
    return basis
