"""What a run is for. The supervisor keeps trying it; each attempt does it on its cluster."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from relight.core.errors import InputError
from relight.core.job import Job
from relight.core.result import Metrics, Result
from relight.data.base import Source
from relight.store.bundle import bundle_digest
from relight.store.folder import Folder
from relight.store.run_folder import fingerprint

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
        parameters = self.job.model.model_dump(exclude={"engine"})
        return fingerprint(self.source.fingerprint, parameters, self.job.test_fraction)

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
        model = fit(site, engine, dataset, self.fingerprint)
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
        return fingerprint(self.source.fingerprint, self.model_digest)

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
