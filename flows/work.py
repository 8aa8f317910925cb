"""What a run is for. The supervisor keeps trying it; each attempt does it on its cluster."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from relight.core.errors import InputError
from relight.core.fingerprints import (
    data_settings,
    dotted,
    fingerprint,
    model_settings,
    output_settings,
)
from relight.core.job import Job
from relight.core.result import Metrics, Result
from relight.data.base import Source
from relight.store.bundle import bundle_digest
from relight.store.folder import Folder
from relight.store.generations import Basis

if TYPE_CHECKING:
    from relight.tasks.stage import Site


@dataclass(frozen=True)
class Work(ABC):
    """`run` imports its tasks itself, which spares the supervisor Dask and the engines."""

    job: Job
    source: Source | None

    kind: ClassVar[str]
    every_check: ClassVar[bool] = False

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Covers all that decides the answer, and nothing about how it is computed."""

    @property
    def basis(self) -> Basis:
        return Basis()

    def output_to_check(self, own: Folder) -> str:
        return own.url

    @abstractmethod
    def run(self, site: "Site") -> Metrics: ...

    def conclude(self, folder: Folder, result: Result) -> None:  # noqa: B027
        """What the supervisor does once an attempt has succeeded."""


@dataclass(frozen=True)
class Training(Work):
    source: Source

    kind = "train"

    @property
    def fingerprint(self) -> str:
        job, parameters = self.job, model_settings(self.job.model)
        return fingerprint(self.source.fingerprint, parameters, job.test_fraction, *_output(job))

    @property
    def basis(self) -> Basis:
        """The id is no part of the fit, unless it takes a feature or picks the held-out rows."""
        job, schema, parameters = self.job, self.source.schema, model_settings(self.job.model)
        data = data_settings(job) | {"id": None, "test_fraction": job.test_fraction}
        if job.test_fraction or parameters.get("early_stopping_rounds"):
            data["id"] = schema.id if schema.split_by == "id" else None
        features = [feature.name for feature in schema.features]
        fit = fingerprint(self.source.contents, data, parameters, features)
        fraction = {"data.test_fraction": job.test_fraction}
        return _basis(job, self.source, fit, {"model": parameters, **fraction})

    def run(self, site: "Site") -> Metrics:
        from relight.engines.catalog import engine_for
        from relight.tasks.data import keep_sample, load
        from relight.tasks.fit import evaluate, fit
        from relight.tasks.predict import predict

        dataset = load(site, self.source)
        if self.job.model.kind == "kmeans":
            keep_sample(site, dataset)
        engine = engine_for(site.compute, self.job.model)
        site.cleanup.callback(engine.close)
        model, dataset = fit(site, engine, dataset)
        metrics = evaluate(site, engine, model, dataset)
        if self.job.output.predictions:
            predict(site, engine, model, dataset, own_rows=True)
        return metrics


@dataclass(frozen=True)
class Prediction(Work):
    source: Source
    model: Folder
    model_digest: str

    kind = "predict"

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.source.fingerprint, self.model_digest, *_output(self.job))

    @property
    def basis(self) -> Basis:
        return _basis(self.job, self.source, None, {"the model": self.model_digest})

    def run(self, site: "Site") -> Metrics:
        from relight.engines.catalog import engine_for, load_model
        from relight.tasks.data import load
        from relight.tasks.predict import predict

        dataset = load(site, self.source)
        engine = engine_for(site.compute, self.job.model)
        site.cleanup.callback(engine.close)
        model = load_model(self.model)
        if bundle_digest(self.model) != self.model_digest:
            raise InputError(f"The model in {self.model} changed during the run. Run it again.")
        predict(site, engine, model, dataset, own_rows=False)
        return {}


@dataclass(frozen=True)
class Probing(Work):
    """Only the checks that the plan needs."""

    kind = "doctor"

    @property
    def fingerprint(self) -> str:
        return ""

    def run(self, site: "Site") -> Metrics:
        return {}


@dataclass(frozen=True)
class Checkup(Probing):
    output: str | None

    every_check = True

    def output_to_check(self, own: Folder) -> str:
        return self.output or own.url


def _output(job: Job) -> list[dict[str, Any]]:
    """Nothing at all unless a key is set, which keeps the fingerprints of format 1."""
    return [settings] if (settings := output_settings(job)) else []


def _basis(job: Job, source: Source, fit: str | None, more: dict[str, Any]) -> Basis:
    tables = {"data": data_settings(job), "output": output_settings(job)}
    settings = dotted({"the data": source.contents, **tables, **more})
    return Basis(fit=fit, settings=settings, new_readings=source.schema.new_readings)
