"""Fitted steps, as one model. Its folder holds each step's model, in steps/NAME."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from relight.cluster.compute import Compute
from relight.compute import budget
from relight.core.errors import InputError
from relight.core.plan import Device
from relight.data.base import Batch, Dataset
from relight.models.base import Model, Predictor
from relight.models.steps.outputs import Answer, StoredAnswers, output_of, transformer_of
from relight.models.steps.spec import DATA, LONE, StepSpec, StepsSpec, is_read, is_shown, lineage
from relight.store.folder import Folder
from relight.store.own_files import STEPS
from relight.store.predictions import Predictions


@dataclass
class StepsModel(Model):
    spec: StepsSpec
    steps: dict[str, Model]
    """Each step's own model, by name and in order."""

    @property
    def last(self) -> Model:
        return self.steps[self.spec.steps[-1].name]

    @property
    def leading_steps(self) -> list[Model]:
        return [self.steps[each.name] for each in lineage(self.spec.steps[-1], self.spec.steps)]

    def apply(self, batch: Batch, device: Device) -> pa.Table:
        require_new_rows(self.spec.steps)
        answers = (partial(model.apply, device=device) for model in self.steps.values())
        return _through(self._links(answers), device, batch)

    def predictor(
        self,
        compute: Compute,
        dataset: Dataset,
        predictor_of: Callable[[Model, Dataset], Predictor],
    ) -> Predictor:
        """For new rows. Each chunk passes through every step, and only the result is stored."""
        inputs, found = {DATA: dataset}, []
        for step in self.spec.steps:
            model, given = self.steps[step.name], inputs[step.input]
            found.append(predictor_of(model, given))
            if is_read(step, self.spec.steps):
                inputs[step.name] = output_of(compute, model, given)
        on_worker = all(each.on_worker for each in found)
        answers = (
            each.apply if each.on_worker == on_worker else partial(model.apply, device="cpu")
            for each, model in zip(found, self.steps.values(), strict=True)
        )
        device = compute.plan.device if on_worker else "cpu"
        together = budget.chunk_rows(compute, sum(each.row_bytes for each in inputs.values()), 1)
        rows = min(together, *(each.chunk_rows for each in found))
        return Predictor(partial(_through, self._links(answers), device), on_worker, rows)

    def gatherer(self, compute: Compute, run: Folder) -> Predictor:
        """For the rows that it was fitted on, which the steps in `run` have answered already."""
        shown = [each.name for each in self.spec.steps if is_shown(each, self.spec.steps)]
        stored = {name: StoredAnswers(Predictions(run / STEPS / name, "")) for name in shown}
        links = [_Link(name, DATA, answers, None) for name, answers in stored.items()]
        rows = min(each.chunk_rows for each in stored.values()) * compute.plan.memory_scale
        return Predictor(partial(_through, links, "cpu"), True, max(1, int(rows)), looks_up=True)

    def _links(self, answers: Iterable[Answer]) -> list["_Link"]:
        steps = self.spec.steps
        return [
            _Link(
                step.name,
                step.input,
                answer if is_shown(step, steps) else None,
                transformer_of(model, answer).apply if is_read(step, steps) else None,
            )
            for step, model, answer in zip(steps, self.steps.values(), answers, strict=True)
        ]


def require_new_rows(steps: Sequence[StepSpec]) -> None:
    for step in steps:
        if not step.declared.labels_new_rows:
            raise InputError(
                f"steps.{step.name}: {step.declared.title} answers only for the rows that it was "
                "fitted on, so these steps cannot take new rows."
            )


class _Link(NamedTuple):
    name: str
    input: str
    answer: Answer | None
    """If its columns are shown."""
    transform: Callable[[Batch, Device], Batch] | None
    """If a later step reads it."""


def _through(links: Sequence[_Link], device: Device, batch: Batch) -> pa.Table:
    batches, columns = {DATA: batch}, {}
    for name, source, answer, transform in links:
        if transform:
            batches[name] = transform(batches[source], device)
        if answer:
            table = answer(batches[source])
            for own, values in zip(table.column_names, table.columns, strict=True):
                column = column_name(name, own)
                while column in columns:
                    column += "_"
                columns[column] = values
    return pa.table(columns)


def column_name(step: str, own: str) -> str:
    if step == LONE:
        return own
    if own == "prediction":
        return step
    return own if own.startswith(f"{step}_") else f"{step}_{own}"
