"""A few top eigenpairs by Chebyshev filtering, which needs only the products that GPUs are good at.

A polynomial of the matrix damps all that lies below a block of vectors' smallest eigenvalue. Pairs
that have settled are taken out of the matrix, so that they do not swamp the rest.
"""

import math

import numpy as np

from relight.core import arrays
from relight.core.arrays import Array

_MOST_PRODUCTS, _HIGHEST_DEGREE = 400, 32
_MOST_GROWTH = 1e5
"""Of one direction over another in a pass. Its square is the Gram matrix's condition."""
_RESIDUAL, _ROUNDING = 1e-9, 1e-14
"""A settled pair's residual, as shares of its own eigenvalue and of the largest."""


def filtered_eigenpairs(matrix: Array, k: int) -> tuple[Array, Array] | None:
    """As `top_eigenpairs`, for a matrix with no negative eigenvalue. None if they do not settle."""
    xp, d = arrays.array_module(matrix), len(matrix)
    block = xp.asarray(np.random.default_rng(0).random((2 * k + 28, d)) - 0.5)
    values, vectors, rest = np.empty(0), xp.empty((0, d)), matrix
    products, largest = 0, 0.0
    while products < _MOST_PRODUCTS:
        if not (turned := _ritz_pairs(rest, block - (block @ vectors.T) @ vectors)):
            return None
        ritz, block, residuals = turned
        largest = max(largest, ritz[0])
        settled = int(np.cumprod(residuals <= _RESIDUAL * ritz + _ROUNDING * largest).sum())
        values = np.append(values, ritz[:settled])
        vectors = xp.concatenate([vectors, block[:settled]])
        if len(values) >= k:
            return xp.asarray(values[:k]), vectors[:k]
        if not ritz[-1] > 1e-9 * largest:  # The block is wider than the matrix's rank.
            return None
        if settled:
            rest = _without(rest, block[:settled])
        reach = 2 * (ritz[settled] + residuals[settled]) / ritz[-1] - 1
        degree = math.acosh(_MOST_GROWTH) / max(1e-9, math.acosh(reach))
        degree = int(min(max(degree, 1), _HIGHEST_DEGREE))
        block, products = _filtered(rest, block[settled:], ritz[-1], degree), products + degree + 4
    return None


def _ritz_pairs(matrix: Array, block: Array) -> tuple[Array, Array, Array] | None:
    """The best eigenvalues and vectors that the rows span, falling, and their residuals."""
    xp = arrays.array_module(block)
    for _ in range(2):  # The second time mends what rounding left of the first.
        gram = arrays.to_host(block @ block.T)
        try:
            block = xp.asarray(np.linalg.inv(np.linalg.cholesky(gram))) @ block
        except np.linalg.LinAlgError:
            block = xp.linalg.qr(block.T)[0].T
    images = block @ matrix
    if not np.isfinite(small := arrays.to_host(images @ block.T)).all():
        return None
    values, turn = np.linalg.eigh(small)
    values, turn = values[::-1].copy(), xp.asarray(turn.T[::-1].copy())
    block = turn @ block
    misses = turn @ images - xp.asarray(values)[:, None] * block
    return values, block, np.sqrt(arrays.to_host(misses @ misses.T).diagonal())


def _without(matrix: Array, vectors: Array) -> Array:
    """The matrix as it acts on all that is orthogonal to these rows."""
    images = vectors @ matrix
    images -= (images @ vectors.T / 2) @ vectors
    stack = arrays.array_module(matrix).concatenate
    return matrix - stack([vectors, images]).T @ stack([images, vectors])


def _filtered(matrix: Array, block: Array, edge: float, degree: int) -> Array:
    """The block times the Chebyshev polynomial that stays within 1 from 0 to `edge`."""
    before, block = block, (block @ matrix) * (2 / edge) - block
    for _ in range(degree - 1):
        before, block = block, (block @ matrix) * (4 / edge) - 2 * block - before
    return block
