"""Profile a bounded sample of the data, and hold it against a model's."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from relight.core.arrays import dense
from relight.core.errors import InputError
from relight.core.events import Drifted
from relight.data.base import Batch, Block, Dataset
from relight.job.nightly_spec import DriftSpec
from relight.job.spec import Job
from relight.models.base import Model
from relight.models.catalog import declaration_of
from relight.nightly.drift import PREDICTIONS, Drift, Histogram, describe_drift, measure_drift
from relight.store.predictions import RowRange
from relight.supervisor.context import Context
from relight.supervisor.stage import stage

PLACES, ROWS_PER_PLACE, BYTES_PER_PLACE = 32, 512, 2**25
MOST_FEATURES, MOST_VALUES = 4096, 2**24


@stage
def profile(context: Context, dataset: Dataset, model: Model | None = None) -> dict[str, Any]:
    """Of the columns, and of what `model` predicts for them. As JSON, to store with the model."""
    schema = dataset.schema
    labels = {feature.name for feature in schema.features if feature.categories is not None}
    if schema.target and schema.target.classes is not None:
        labels.add(schema.target.name)
    if model and (_classes(model) or not _is_supervised(model)):
        labels.add(PREDICTIONS)
    columns = list(range(0, len(schema.features), -(-len(schema.features) // MOST_FEATURES)))
    return {
        name: Histogram.of(values, labels=name in labels).model_dump()
        for name, values in _sample(context, dataset, columns, model).items()
    }


@stage
def check_drift(
    context: Context, gate: DriftSpec, champion: Model, dataset: Dataset
) -> list[Drift]:
    """`dataset` is tonight's data as the champion reads it, so that its labels keep their codes."""
    before = _baseline(champion)
    columns = [index for index, name in enumerate(champion.feature_names) if name in before]
    drift = measure_drift(before, _sample(context, dataset, columns), gate.drift_threshold)
    if text := describe_drift(drift):
        _raise_alarm(context, drift, text, "train" if gate.on_drift == "fail" else None)
    return drift


@stage
def watch_input(
    context: Context, gate: DriftSpec, model: Model, dataset: Dataset, new: Sequence[RowRange]
) -> None:
    """Only the new rows count, since a year of steady files would hide tonight's."""
    if not new:
        return
    if not (before := _baseline(model)):
        why = "The model has no profile of its data, so drift is not measured. Train it again."
        if gate.on_drift != "warn":
            raise InputError(f"promotion.on_drift: {why}")
        context.notify(why)
        return
    if model.schema.target:
        before.pop(model.schema.target.name, None)  # New rows may not know theirs yet.
    columns = [index for index, name in enumerate(model.feature_names) if name in before]
    sample = _sample(context, dataset, columns, model if PREDICTIONS in before else None, new)
    drift = measure_drift(before, sample, gate.drift_threshold)
    if text := describe_drift(drift, "what the model learnt from"):
        if any(each.drifted and each.feature == PREDICTIONS for each in drift):
            text += _largest_move(before[PREDICTIONS], sample[PREDICTIONS], _classes(model))
        _raise_alarm(context, drift, text, None if gate.on_drift == "warn" else "score")


def _baseline(model: Model) -> dict[str, Histogram]:
    before = {name: Histogram(**each) for name, each in model.extra.get("profile", {}).items()}
    time = model.schema.hold_out and model.schema.hold_out.time
    for feature in model.schema.features:
        moves_on = isinstance(feature.part, str) or (time and feature.name == time.name)
        if moves_on and feature.name in before:  # The calendar moves every night. Gaps still count.
            before[feature.name] = before[feature.name].of_gaps_only()
    return before


def _raise_alarm(context: Context, drift: list[Drift], text: str, refused: str | None) -> None:
    moved = {each.feature: each.score for each in drift if each.drifted}
    context.send(Drifted(text=text, features=moved))
    if refused:
        raise InputError(f'{text} To {refused} all the same, set promotion.on_drift to "warn".')
    context.notify(text)


def _largest_move(before: Histogram, now: NDArray[Any], classes: list[Any] | None) -> str:
    if not (before.labels and before.marks):
        return ""
    old, new = (
        each[: len(before.marks)] / each.sum()
        for each in (np.array(before.counts), before.count(now))
    )
    moves = np.round(abs(new - old), 6)
    at = np.flatnonzero(moves == moves.max())[-1]  # Of two classes, the positive one is last.
    label = classes[int(before.marks[at])] if classes else int(before.marks[at])
    return f" The share predicted as {label!r} went from {old[at]:.0%} to {new[at]:.0%}."


def count_usable_rows(context: Context, job: Job, dataset: Dataset) -> int:
    """Those that a model can learn from, or be scored on."""
    labelled = declaration_of(job.model).needs(job.model).supervised
    if dataset.schema.missing != "drop" and not getattr(job.data, "sets_aside", False):
        return dataset.rows - dataset.unlabelled * labelled
    blocks = dataset.blocks(max(1, int(BYTES_PER_PLACE / dataset.row_bytes)))
    return sum(context.compute.map(partial(_usable, labelled), blocks))


def _usable(labelled: bool, block: Block) -> int:
    batch = block.read()
    usable = np.ones(block.stop - block.start, bool) if batch.usable is None else batch.usable
    return int((usable & ~np.isnan(np.asarray(batch.target)) if labelled else usable).sum())


def _sample(
    context: Context,
    dataset: Dataset,
    columns: list[int],
    model: Model | None = None,
    within: Sequence[RowRange] = (),
) -> dict[str, NDArray[Any]]:
    """By name: those features, the target if the data has it, and what `model` predicts."""
    schema = dataset.schema
    affordable = (
        BYTES_PER_PLACE / max(1, dataset.row_bytes),
        MOST_VALUES / PLACES / max(1, len(columns)),
    )
    rows = max(1, int(min(ROWS_PER_PLACE, *affordable)))
    blocks = [dataset.block(*each) for each in _places(within or [(0, dataset.rows)], rows)]
    if model and not _labels_a_sample(model):
        model = None
    # A model travels once to each worker.
    size = -(-len(blocks) // len(context.compute.workers)) if model else 1
    groups = [blocks[at : at + size] for at in range(0, len(blocks), size)]
    found = chain.from_iterable(context.compute.map(partial(_read, columns, model), groups))
    features, target, predicted = zip(*found, strict=True)
    names = [schema.features[column].name for column in columns]
    sample = dict(zip(names, np.concatenate(features).T, strict=True))
    for name, parts in ((schema.target and schema.target.name, target), (PREDICTIONS, predicted)):
        if name and parts[0] is not None:
            sample[name] = np.concatenate(parts)
    return sample


def _places(ranges: Sequence[RowRange], rows: int) -> list[RowRange]:
    """Runs of so many rows from all over the ranges, or all of them if they are few."""
    ends = list(accumulate(stop - start for start, stop in ranges))
    if ends[-1] <= PLACES * rows:
        step = ends[-1] // 4 + 1
        return [
            (at, min(at + step, stop)) for start, stop in ranges for at in range(start, stop, step)
        ]
    places = []
    for at in np.linspace(0, ends[-1], PLACES + 1).astype(int).tolist()[:-1]:
        index = bisect_right(ends, at)
        stop = ranges[index][1]
        start = stop - (ends[index] - at)
        places.append((start, min(start + rows, stop)))
    return places


def _read(columns: list[int], model: Model | None, blocks: list[Block]) -> list[tuple[Any, ...]]:
    return [
        (
            dense(batch.features[:, columns]),
            batch.target,
            _predicted(model, batch) if model else None,
        )
        for batch in (block.read() for block in blocks)
    ]


def _labels_a_sample(model: Model) -> bool:
    """A step that searches its own rows would take too long."""
    declared = declaration_of(model.last.spec)
    quick = all(declaration_of(step.spec).transforms for step in model.leading_steps)
    return quick and declared.gives == "labels" and declared.labels_new_rows


def _predicted(model: Model, batch: Batch) -> NDArray[np.float64] | None:
    for step in model.leading_steps:
        batch = step.transformer().apply(batch, "cpu")
    table = model.last.apply(batch, "cpu")
    if "prediction" not in table.column_names:
        return None
    column = table["prediction"]
    if classes := _classes(model):
        column = pc.index_in(column, pa.array(classes))
    return np.asarray(column.cast(pa.float64()), np.float64)


def _classes(model: Model) -> list[Any] | None:
    """The labels that it predicts, if they are its target's."""
    return model.schema.target.classes if _is_supervised(model) and model.schema.target else None


def _is_supervised(model: Model) -> bool:
    return declaration_of(model.last.spec).needs(model.last.spec).supervised
