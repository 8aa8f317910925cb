"""Gradient-boosted trees on Dask workers, with CPUs or GPUs."""

import math
import uuid
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from operator import getitem
from typing import Any, Literal

import numpy as np
from distributed import Future, as_completed

from relight.cluster.compute import Compute
from relight.compute import budget
from relight.core.errors import InputError
from relight.core.plan import Device
from relight.core.result import Metrics
from relight.data.base import Block, Dataset
from relight.models.base import Engine, Fit, FitRequest, Model, Predictor, Step
from relight.models.xgboost.history import History
from relight.models.xgboost.layout import (
    Holding,
    chunk_rows,
    class_count,
    holding,
    parts_a_page,
    require_room_for_pages,
    share_blocks,
    sketch_rows,
)
from relight.models.xgboost.model import XGBoostModel, move_to_gpu
from relight.models.xgboost.objectives import objective_of
from relight.models.xgboost.params import Params, booster_params, try_params
from relight.models.xgboost.rows import Role, Split, StreamedPart, load_parts, roles_present
from relight.models.xgboost.scores import Scoring, Sums
from relight.models.xgboost.serving import ServedModel
from relight.models.xgboost.settings import Boosting
from relight.models.xgboost.spec import XGBoostSpec
from relight.models.xgboost.target_unit import Unit, choose_unit, sample_target
from relight.models.xgboost.training import new_matrices, pinned, train
from relight.store.bundle import Bundle

VALIDATION_FRACTION = 0.1
MOST_LOADED_AT_ONCE = 8
TRIAL_REPORTS = 10
WATCHED_AS = {"test-logloss": "log_loss", "test-mlogloss": "log_loss", "test-rmse": "rmse"}
"""The metrics that a trial's last round has measured already."""
EXPLAINING_WORK = 500
"""A tree's contributions take about this many times as long as its prediction."""
BASE_TIMEOUT_SECONDS = 180
SLOWEST_BYTES_PER_SECOND = 50e6

Shares = dict[str, list[Any]]
"""By worker, its parts or their futures."""


@dataclass
class _Loaded:
    """What one trial leaves for the next."""

    key: tuple[Any, ...]
    shares: Shares
    roles: dict[str, set[Role]]
    matrices: dict[str, Any]


class XGBoostEngine(Engine):
    _loaded: _Loaded | None = None

    def fit(self, request: FitRequest) -> Fit:
        compute, spec, dataset = self.compute, request.spec, request.dataset
        assert isinstance(spec, XGBoostSpec)
        if dataset.schema.target is None:
            raise InputError("XGBoost needs a column to predict. Set data.target.")
        params = booster_params(spec, dataset.schema)
        waiting = Step(History.resumed(request.resume).rounds, spec.rounds)
        trial = params if spec.params else None
        prepared = self._on_each_worker(_prepare, trial, compute.plan.device)
        yield from _until_done(prepared, waiting)
        loss = objective_of(params).loss
        # Before 3.4, XGBoost sets such a leaf to the mean of the workers' own quantiles.
        by_quantiles = loss in ("mae", "pinball") and prepared[0].result() < (3, 4)
        if (by_quantiles or loss == "cox_nloglik") and len(compute.workers) > 1:
            compute.notify(f"One worker trains: XGBoost cannot distribute {params['objective']}.")
            compute = replace(compute, workers=compute.workers[:1])
        held, joined = holding(compute, request, params), 1
        if paged := held.what == "pages":
            blocks = share_blocks(compute, dataset).values()
            joined = parts_a_page(compute, dataset, blocks, params)
            require_room_for_pages(compute, request, -(-max(map(len, blocks)) // joined), params)

        validation = VALIDATION_FRACTION if spec.early_stopping_rounds else 0.0
        split = Split(request.test_fraction, validation)
        watched: Role = "validation" if validation else "test" if request.trial else "train"
        key = dataset, split, held.what, watched, compute.workers
        loaded = self._loaded if self._loaded and self._loaded.key == key else None
        self._loaded = None
        if not loaded:
            found = yield from self._load(compute, dataset, split, watched, held, waiting)
            loaded = _Loaded(key, *found, {})
        shares, roles = loaded.shares, loaded.roles
        if request.trial:
            self._loaded = loaded
            for worker in shares.keys() - loaded.matrices.keys():
                loaded.matrices[worker] = pinned(compute.client, worker, new_matrices)
        if "train" not in _union(roles.values()) and request.trial:
            raise InputError("Too few rows, times or groups to set some aside for a search.")
        if "train" not in _union(roles.values()) and validation and request.test_fraction:
            split = Split(request.test_fraction)
            shares, roles = yield from self._load(compute, dataset, split, "train", held, waiting)
        if "train" not in _union(roles.values()) and split.needs_hash:
            compute.notify("Too few rows to hold any out: the metrics come from training rows.")
            split = Split(0.0)
            shares, roles = yield from self._load(compute, dataset, split, "train", held, waiting)
        present = _union(roles.values())
        if not present:
            raise InputError(f"No row has a value in the target, {dataset.schema.target.name}.")
        if validation and "validation" not in present:
            compute.notify("Too few rows to set some aside for early stopping, so it is off.")

        unit = Unit.stored_in(request.resume) if request.resume else Unit()
        if not (request.resume or class_count(dataset)):
            samples = [pinned(compute.client, each, sample_target, shares[each]) for each in shares]
            sample = np.concatenate(compute.client.gather(samples))
            unit = choose_unit(params, sample, any_scale=by_quantiles)
        share_bytes = dataset.rows * dataset.row_bytes / len(shares)
        training = Boosting(
            params=params,
            unit=unit,
            schema=dataset.schema,
            device=compute.plan.device,
            threads=compute.threads,
            rounds=spec.rounds,
            patience=spec.early_stopping_rounds if "validation" in present else None,
            watched=watched if watched in present else "train",
            report_every=math.ceil(spec.rounds / TRIAL_REPORTS) if request.trial else None,
            cache=self._cache_for(share_bytes) if paged else None,
            reads_ahead=_reads_ahead(compute) and not paged,
            parts_a_page=joined,
            sketch_rows=sketch_rows(compute, dataset, params),
            resume=request.resume,
            pace=request.pace,
            timeout=int(BASE_TIMEOUT_SECONDS + share_bytes / SLOWEST_BYTES_PER_SECOND),
        )
        state = yield from train(
            compute.client, training, _without_empty_shares(shares, roles), loaded.matrices
        )
        if not request.trial:
            self._review(training, state)
        return state

    def evaluate(self, model: Model, dataset: Dataset, test_fraction: float) -> Metrics:
        assert isinstance(model, XGBoostModel)
        served, classification = self._serve(model), class_count(dataset) > 0
        rows = dataset.rows * (test_fraction or 1)
        scoring = Scoring.of(model.loss, rows, classification=classification)
        role: Role = "test" if test_fraction else "train"
        client, totals, loaded = self.compute.client, [], self._loaded
        shares = self._parts(self.compute, dataset, Split(test_fraction))
        if loaded and loaded.key[0] is dataset and loaded.key[3] == role:
            shares = loaded.shares
        ahead = _reads_ahead(self.compute)
        for worker, parts in shares.items():
            total, size = None, min(self.compute.threads, MOST_LOADED_AT_ONCE)
            for at in range(0, len(parts), size):
                some = parts[at : at + size]
                total = pinned(client, worker, served.score, total, some, role, scoring, ahead)
            totals.append(total)
        sums = reduce(Sums.merge, (each.result() for each in totals if each), Sums())
        self.curves = sums.curves(model.classes or [])
        return sums.metrics(scoring)

    def trial_score(self, model: Model, dataset: Dataset, test_fraction: float, metric: str) -> Any:
        history = History.resumed(model.state)
        if WATCHED_AS.get(history.metric) == metric:
            return history.latest
        return super().trial_score(model, dataset, test_fraction, metric)

    def predictor(self, model: Model, dataset: Dataset, *, own_rows: bool) -> Predictor:
        assert isinstance(model, XGBoostModel)
        outputs, rounds = len(model.classes or ()) or 1, model.state.meta["rounds"]
        rows = chunk_rows(self.compute, dataset, outputs=outputs, rounds=rounds)
        return Predictor(self._serve(model).apply, on_worker=True, chunk_rows=rows)

    def explainer(self, model: Model, dataset: Dataset) -> Predictor:
        assert isinstance(model, XGBoostModel)
        outputs = (len(model.classes or ()) or 1) * (len(model.schema.features) + 1)
        rounds = model.state.meta["rounds"] * EXPLAINING_WORK // len(model.schema.features) + 1
        rows = chunk_rows(self.compute, dataset, outputs=outputs, rounds=rounds)
        return Predictor(self._serve(model).explain, on_worker=True, chunk_rows=rows)

    def close(self) -> None:
        self._loaded = None

    def _review(self, training: Boosting, state: Bundle) -> None:
        if training.patience and not state.meta["best_round"]:
            self.compute.notify(
                f"Early stopping kept every round, since {state.meta['metric']} was never defined. "
                "The validation rows may hold only one class."
            )
        if state.meta["importance"]:
            return
        if (
            objective_of(training.params).loss == "pseudo_huber"
            and "huber_slope" in training.params
        ):
            raise InputError(
                "No tree found a split, which happens when model.params.huber_slope is far below "
                "the target's spread. Raise it, leave it out, or use reg:absoluteerror."
            )
        self.compute.notify("No tree found a split, so every row gets the same prediction.")

    def _load(
        self,
        compute: Compute,
        dataset: Dataset,
        split: Split,
        watched: Role,
        held: Holding,
        waiting: Step,
    ) -> Generator[Step, None, tuple[Shares, dict[str, set[Role]]]]:
        """Loading comes before the collective starts, so a slow reader times nobody out."""
        wanted = list({"train", watched})
        client, blocks = self.compute.client, share_blocks(compute, dataset)
        host = held.what != "pages"  # They take the host's memory.
        if not self._resident_blocks(compute, dataset):
            runs = [blocks.get(worker, []) for worker in self.compute.workers]
            self.resident.keep(dataset, runs, held.room_for_rows, host=host)
        elif held.what != "rows":
            self.resident.make_room(dataset, host=host)
        shares = self._parts(compute, dataset, split)
        if held.what == "rows":
            # In order, since a reader that must go back starts its file or row group again.
            size = min(compute.threads, MOST_LOADED_AT_ONCE)
            groups = {
                worker: [
                    pinned(client, worker, load_parts, parts[at : at + size], wanted, turn=at)
                    for at in range(0, len(parts), size)
                ]
                for worker, parts in shares.items()
            }
            yield from _until_done([*chain(*groups.values())], waiting)
            shares = {
                worker: [
                    pinned(client, worker, getitem, group[at // size], at % size)
                    for at in range(len(shares[worker]))
                ]
                for worker, group in groups.items()
            }
        found = {
            worker: pinned(client, worker, roles_present, parts, wanted)
            for worker, parts in shares.items()
        }
        return shares, client.gather(found)

    def _parts(self, compute: Compute, dataset: Dataset, split: Split) -> Shares:
        blocks = self._resident_blocks(compute, dataset) or share_blocks(compute, dataset)
        device = compute.plan.device
        return {
            worker: [StreamedPart(each, split, device) for each in run]
            for worker, run in blocks.items()
        }

    def _resident_blocks(self, compute: Compute, dataset: Dataset) -> dict[str, list[Block]]:
        """Nothing, if an earlier fit has left some on a worker that takes no part in this one."""
        held = {str(run[0].worker): run for run in self.resident.runs(dataset) if run}
        return held if held.keys() <= set(compute.workers) else {}

    def _on_each_worker(self, function: Any, *args: Any) -> list[Future[Any]]:
        client = self.compute.client
        return [pinned(client, worker, function, *args) for worker in self.compute.present]

    def _cache_for(self, share_bytes: float) -> Literal["disk", "host"]:
        # Quantised pages take up to half the size of the rows; leave as much again free.
        roomy = share_bytes < self.compute.host_memory * self.compute.plan.memory_scale
        return "host" if self.compute.plan.device == "gpu" and roomy else "disk"

    def _serve(self, model: Model) -> ServedModel:
        compute = self.compute
        served = ServedModel(uuid.uuid4().hex, model.folder, compute.plan.device, compute.threads)
        compute.client.gather(self._on_each_worker(served.install, model))
        return served


def _reads_ahead(compute: Compute) -> bool:
    """On CPUs, XGBoost keeps every core busy by itself."""
    on_gpu = compute.plan.device == "gpu"
    return on_gpu and budget.reads_ahead(compute)


def _until_done(futures: list[Future[Any]], waiting: Step) -> Iterator[Step]:
    """Yields as each finishes, and raises the error of the first that fails."""
    pending = [future for future in futures if future.status != "finished"]
    for future in as_completed(pending, loop=pending[0].client.loop) if pending else ():
        if future.status != "finished":
            future.result()
        yield waiting


def _prepare(trial: Params | None, device: Device) -> tuple[int, ...]:
    """XGBoost's version. Fails now, before any data is read or another worker waits for this."""
    import xgboost

    if trial:
        try_params(trial)
    if device == "gpu":
        move_to_gpu(xgboost.Booster({"num_feature": 1}))
    return tuple(map(int, xgboost.__version__.split(".")[:2]))


def _without_empty_shares(shares: Shares, roles: dict[str, set[Role]]) -> Shares:
    """Hand the few rows of a worker that lacks one kind to a worker that has both.

    XGBoost's handling of an empty matrix differs by device, objective and release.
    """
    needed = _union(roles.values())
    complete = [worker for worker in shares if roles[worker] == needed] or list(shares)[:1]
    merged = {worker: list(shares[worker]) for worker in complete}
    for worker, parts in shares.items():
        if worker not in merged and roles[worker]:
            merged[complete[0]] += parts
    return merged


def _union(sets: Iterable[set[Role]]) -> set[Role]:
    return {role for roles in sets for role in roles}
