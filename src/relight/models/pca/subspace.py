"""PCA without a covariance matrix: a restarted block Krylov method from a random start.

Each pass multiplies a few directions by the scatter matrix, one block of rows at a time.
"""

import operator

import numpy as np

from relight.compute.rows import View
from relight.compute.scaling import ColumnStats, Floats
from relight.compute.shards import send
from relight.models.base import Fit, FitRequest, Step
from relight.models.blockwise import BlockwiseEngine, CheckpointClock, require_rows
from relight.models.pca.declaration import PCASpec
from relight.models.pca.model import components_needed, pca_state, scale_of
from relight.models.pca.products import scatter_times
from relight.store.bundle import Bundle

METHOD = "subspace"
MAX_PASSES = 60
# On |Sv - λv| / λ, which bounds the relative error of an explained variance.
TOLERANCE = 1e-4
# For a share of the variance, so many components are sought first, then twice as many, and so on.
FIRST_COMPONENTS = 8


def directions_per_pass(n_components: int) -> int:
    return n_components + max(10, n_components // 4)


def fit_by_subspace(
    engine: BlockwiseEngine, request: FitRequest, spec: PCASpec, resume: Bundle | None
) -> Fit:
    compute, k, last_step = engine.compute, spec.fewest_components, MAX_PASSES
    view, width = View.fitted(request.test_fraction), len(request.dataset.schema.features)
    if resume:
        step, held = resume.meta["step"], resume.arrays
        stats = ColumnStats(resume.meta["rows"], held["mean"], held["squares"])
        basis, images = held["basis"], held["images"]
    else:
        step, stats = 0, engine.stats(request.dataset, view)
        basis = images = np.empty((0, width))
    require_rows(stats.count, k, f"model.n_components = {spec.n_components}")
    if spec.variance_share:
        k = min(FIRST_COMPONENTS, stats.count, width)
        k, last_step = resume.meta["sought"] if resume else (k, last_step)
    scale, clock = scale_of(stats, spec.standardize), CheckpointClock(request.pace)
    shards = engine.shards(request.dataset, view)
    yield Step(step, last_step)
    while True:
        count = min(width, directions_per_pass(k))
        if not len(basis):
            fresh = np.random.default_rng(spec.seed).standard_normal((count, width))
        else:
            # The best estimates that the basis holds come first; the worst are let go.
            squares, turn = np.linalg.eigh(images @ basis.T)
            squares, turn = squares[::-1], turn.T[::-1][: 3 * count].copy()
            basis, images = turn @ basis, turn @ images
            fresh = images[:count] - squares[:count, None] * basis[:count]
            errors = np.linalg.norm(fresh, axis=1)
            unsettled = errors > 1e-13 * squares[0] + TOLERANCE * np.abs(squares[:count])
            fresh = fresh[unsettled] / errors[unsettled, None]
            if not unsettled[:k].any() or len(basis) == width or step >= last_step:
                needed = components_needed(spec, stats, scale, squares[:k])
                if needed <= k:
                    break
                k, last_step = min(2 * k, stats.count, width), step + MAX_PASSES
                if len(basis) == width:
                    continue
                shape = min(directions_per_pass(k), width - len(basis)), width
                fresh = np.random.default_rng([spec.seed, k]).standard_normal(shape)
        fresh = _orthonormal(fresh, basis)
        sent = send(compute, compute.workers[0], fresh / scale)
        product = shards.fold(scatter_times, operator.add, stats.mean, sent, big=True) / scale
        basis, images = np.concatenate([basis, fresh]), np.concatenate([images, product])
        step, checkpoint = step + 1, None
        if clock.due(step):
            held = {"mean": stats.mean, "squares": stats.squares, "basis": basis, "images": images}
            meta = {"method": METHOD, "step": step, "rows": stats.count, "sought": [k, last_step]}
            checkpoint = Bundle(meta, held)
        yield Step(step, last_step, checkpoint=checkpoint)
    if step >= last_step and unsettled[:needed].any():
        compute.notify(
            f"After {step} passes, the components from pc_{unsettled.argmax()} on are still "
            "approximate: their variances are too close together. Ask for fewer components."
        )
    return pca_state(stats, scale, squares[:needed], basis[:needed])


def _orthonormal(vectors: Floats, basis: Floats) -> Floats:
    """Orthonormal rows for what `vectors` add to the rows of `basis`."""
    # The second time mends what rounding left of the first.
    for _ in range(2):
        vectors = vectors - (vectors @ basis.T) @ basis
        sizes, turn = np.linalg.eigh(vectors @ vectors.T)
        real = sizes > 1e-12 * sizes[-1]
        vectors = (turn[:, real] / np.sqrt(sizes[real])).T @ vectors
    return vectors
