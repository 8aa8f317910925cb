"""PCA, block by block."""

import operator

from relight.compute import budget
from relight.compute.rows import View
from relight.compute.shards import send
from relight.core.errors import InputError
from relight.core.result import Metrics
from relight.data.base import Dataset
from relight.models.base import Fit, FitRequest, Model, Predictor
from relight.models.blockwise import BlockwiseEngine
from relight.models.pca import covariance, subspace
from relight.models.pca.declaration import WIDEST_COVARIANCE, PCASpec
from relight.models.pca.model import PCAModel
from relight.models.pca.products import reconstruction


class PCAEngine(BlockwiseEngine):
    def fit(self, request: FitRequest) -> Fit:
        spec, width = request.spec, len(request.dataset.schema.features)
        assert isinstance(spec, PCASpec)
        if spec.n_components > width:
            raise InputError(
                f"model.n_components = {spec.n_components} is more than the {width} features."
            )
        return self.decompose(request, spec, width)

    def decompose(self, request: FitRequest, spec: PCASpec, width: int) -> Fit:
        resume = request.resume
        method = resume.meta["method"] if resume else None
        # A total, a block's, their merger and the solver's copy, and one from each other worker.
        matrices = (3 + len(self.compute.workers)) * 8 * width**2
        fits = width <= WIDEST_COVARIANCE and matrices <= 0.7 * budget.device_bytes(self.compute)
        no_smaller = 4 * subspace.directions_per_pass(spec.fewest_components) >= width
        if method != subspace.METHOD and (fits or no_smaller):
            self.reserved = matrices
            return covariance.fit_by_covariance(self, request, spec, resume)
        if method == covariance.METHOD:
            self.compute.notify(
                "The checkpoint holds a covariance matrix, which does not fit in this plan's "
                "memory. The fit starts again without one."
            )
            resume = None
        return subspace.fit_by_subspace(self, request, spec, resume)

    def evaluate(self, model: Model, dataset: Dataset, test_fraction: float) -> Metrics:
        assert isinstance(model, PCAModel)
        shards = self.shards(dataset, View.scored(test_fraction), keep=False)
        coders = (model.components / model.scale, model.components * model.scale)
        sent = [send(self.compute, self.compute.workers[0], coder) for coder in coders]
        rows, error = shards.fold(reconstruction, operator.add, model.mean, *sent)
        metrics: Metrics = {
            "explained_variance": model.explained_variance.tolist(),
            "explained_variance_ratio": model.explained_variance_ratio.tolist(),
        }
        if rows:
            # The error is a difference from the kept variance, so below this it is only rounding.
            rounding = 1e-14 * model.explained_variance @ (model.components * model.scale) ** 2
            error = error / rows if error / rows > rounding.sum() else 0.0
            metrics["reconstruction_error"] = float(error / len(model.mean))
        return metrics

    def predictor(self, model: Model, dataset: Dataset, *, own_rows: bool) -> Predictor:
        assert isinstance(model, PCAModel)
        count = len(model.components)
        return self.row_by_row(model, dataset, count, outputs=count)
