"""KMeans, block by block."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field

import numpy as np

from relight.compute.rows import View
from relight.compute.scaling import Floats, Scaling
from relight.compute.shards import Shards
from relight.core.result import Metrics
from relight.data.base import Dataset
from relight.models.base import Fit, FitRequest, Model, Predictor, Step
from relight.models.blockwise import BlockwiseEngine, CheckpointClock, require_rows
from relight.models.kmeans.candidates import Candidates
from relight.models.kmeans.declaration import KMeansSpec
from relight.models.kmeans.lloyd import Lloyd, Segment
from relight.models.kmeans.model import KMeansModel
from relight.models.kmeans.passes import (
    Points,
    Sample,
    Score,
    add_sums,
    draw,
    lloyd,
    read_points,
    score,
)
from relight.models.kmeans.silhouette import SAMPLE_KEY, sample_size, silhouette
from relight.models.kmeans.start import starting_centers
from relight.store.bundle import Bundle

Advance = Callable[[Floats, int], Segment]
"""From these centres, do at least one iteration and at most that many."""


@dataclass
class _Progress:
    """A checkpoint's numbers. Its arrays are the scaling, `centers` and `best`, in scaled units."""

    variance: float
    """The mean over the columns, which `tol` is relative to."""
    step: int = 0
    run: int = 0
    history: list[float] = field(default_factory=list)
    converged: bool = False
    best_inertia: float | None = None
    best_history: list[float] = field(default_factory=list)


class KMeansEngine(BlockwiseEngine):
    read = staticmethod(read_points)

    def fit(self, request: FitRequest) -> Fit:
        spec, dataset = request.spec, request.dataset
        assert isinstance(spec, KMeansSpec)
        total = spec.n_init * spec.max_iter
        stored = request.resume or self.survey(request, spec)
        progress, arrays = _Progress(**stored.meta), dict(stored.arrays)
        scaling = Scaling.stored_in(stored)
        shards = self.shards(dataset, View.fitted(request.test_fraction, scaling))
        tolerance = spec.tol * progress.variance if spec.tol else -1.0
        advance = self.iterations(request, shards, progress.variance, tolerance)
        clock, every = CheckpointClock(request.pace), request.pace.every_steps
        yield Step(progress.step, total)

        def step(checkpoint: bool) -> Step:
            loss = progress.history[-1] if progress.history else None
            bundle = Bundle(asdict(progress), dict(arrays)) if checkpoint else None
            return Step(progress.step, total, loss, bundle)

        while progress.run < spec.n_init:
            if "centers" not in arrays:
                width, seed = len(dataset.schema.features), (spec.seed, progress.run)
                arrays["centers"] = yield from starting_centers(
                    shards, spec.n_clusters, width, seed, step(checkpoint=False)
                )
                yield step(checkpoint=True)
            while not progress.converged and (left := spec.max_iter - len(progress.history)):
                limit = min(left, every - progress.step % every) if every else left
                segment = advance(arrays["centers"], limit)
                arrays["centers"] = segment.centers
                progress.step += len(segment.losses)
                progress.history += segment.losses
                progress.converged = segment.shift <= tolerance
                yield step(clock.due(progress.step))
            _finish_run(progress, arrays, shards if spec.n_init > 1 else None)
        best = arrays["best"]
        # With fewer distinct rows than clusters, no more than rounding is left of the inertia.
        whole = progress.variance * dataset.rows * best.shape[1]
        if not whole or progress.best_history[-1] <= 1e-4 * whole:
            best = self._without_empty(best, shards)
        centers = {"centers": scaling.undo(best)}
        return Bundle({"history": progress.best_history}, centers | scaling.arrays)

    def iterations(
        self, request: FitRequest, shards: Shards[Points], variance: float, tolerance: float
    ) -> Advance:
        return Lloyd(shards, variance, tolerance).advance

    def _without_empty(self, centers: Floats, shards: Shards[Points]) -> Floats:
        filled: Floats = centers[shards.fold(lloyd, add_sums, centers).counts > 0]
        if len(filled) < len(centers):
            self.compute.notify(
                f"Only {len(filled):,} of the {len(centers):,} clusters hold rows, since the data "
                "has too few distinct points. The model leaves out the empty ones."
            )
        return filled

    def survey(self, request: FitRequest, spec: KMeansSpec) -> Bundle:
        """The state before the first start."""
        view = View.fitted(request.test_fraction)
        stats = self.stats(request.dataset, view, keep=not spec.standardize)
        require_rows(stats.count, spec.n_clusters, f"model.n_clusters = {spec.n_clusters}")
        scaling, variance = Scaling(), stats.variance
        if spec.standardize:
            scaling = Scaling.standardizing(stats, request.dataset.schema)
            variance = variance / stats.scale**2
        return Bundle(asdict(_Progress(float(variance.mean()))), scaling.arrays)

    def evaluate(self, model: Model, dataset: Dataset, test_fraction: float) -> Metrics:
        assert isinstance(model, KMeansModel)
        shards = self.shards(dataset, View.scored(test_fraction, model.scaling), keep=False)
        target = dataset.schema.target
        labelled = target is not None and target.classes is not None
        centers = model.scaling.apply(model.state.arrays["centers"])
        size = sample_size(centers.shape[1])
        found, sample = shards.fold(_score_and_draw, _merge_both, centers, labelled, size)
        if not found.rows:
            return {}
        metrics: Metrics = {"inertia": found.inertia}
        if found.pairs:
            metrics["adjusted_rand"] = found.adjusted_rand
        rows = sample.rows.astype(np.float64)
        labels, _ = Candidates(rows, np.ones(len(rows))).nearest(centers)
        # A sample has been drawn by weight already.
        weights = sample.weights if sample.seen <= size else None
        if (width := silhouette(rows, labels, weights)) is not None:
            metrics["silhouette"] = width
        return metrics

    def predictor(self, model: Model, dataset: Dataset, *, own_rows: bool) -> Predictor:
        assert isinstance(model, KMeansModel)
        return self.row_by_row(model, dataset, len(model.centers), outputs=1)


def _score_and_draw(
    points: Points, centers: Floats, labelled: bool, size: int
) -> tuple[Score, Sample]:
    return score(points, centers, labelled), draw(points, size, None, 1.0, SAMPLE_KEY)


def _merge_both(first: tuple[Score, Sample], second: tuple[Score, Sample]) -> tuple[Score, Sample]:
    return first[0].merge(second[0]), first[1].merge(second[1])


def _finish_run(
    progress: _Progress, arrays: dict[str, Floats], shards: Shards[Points] | None
) -> None:
    """Keep the run's centres if they are the best yet. A lone run needs no pass to tell."""
    centers, inertia = arrays.pop("centers"), progress.history[-1]
    if shards is not None:
        inertia = shards.fold(score, Score.merge, centers, False).inertia
    # Rounding must not choose between runs that found the same clusters.
    if progress.best_inertia is None or inertia < progress.best_inertia * (1 - 1e-6):
        arrays["best"] = centers
        progress.best_inertia, progress.best_history = inertia, progress.history
    progress.run, progress.history, progress.converged = progress.run + 1, [], False
