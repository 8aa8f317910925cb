"""Turn a model and new data into work for the supervisor, or raise InputError."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from relight.cluster.spec_check import check_cluster
from relight.core.errors import InputError
from relight.core.fingerprints import fingerprint
from relight.core.plan import EngineTraits
from relight.core.result import ModelName
from relight.data.base import Source
from relight.data.names import Names
from relight.data.sources import open_as_tables, open_for_model
from relight.inference.own_models import (
    MlflowModel,
    OwnModel,
    find_own_model,
    surroundings_of,
)
from relight.job.as_work import check_outputs, work_for
from relight.job.dated_paths import fill_dates
from relight.job.demo import DEMO_MODEL
from relight.job.file import REGISTERED, absolute, parse_job
from relight.job.kinds import OWN_MODELS, PredictJob
from relight.job.results import describe_results
from relight.job.spec import Job
from relight.models.catalog import declaration_of
from relight.models.declaration import Spec
from relight.models.steps.model import StepsModel, require_new_rows
from relight.models.steps.spec import StepSpec
from relight.models.stored import load_model
from relight.store.bundle import bundle_digest
from relight.store.folder import Folder, open_folder
from relight.store.handover import whole_model
from relight.store.run_folder import check_output
from relight.supervisor.drill import Drill
from relight.supervisor.work import Work

OWN_MODEL = EngineTraits("your model", warm=("relight.inference.own_predictor",))


@dataclass(frozen=True)
class Prediction:
    job: Job
    source: Source
    work: Work
    model: Folder | OwnModel
    named: ModelName

    @property
    def digest(self) -> str:
        return self.named.fingerprint


def prepare_scoring(
    job: PredictJob, drill: str | None = None, overrides: Mapping[str, Any] | None = None
) -> Prediction:
    tables, trusted = job.model_dump(exclude={"predict"}), job.predict.trust_code
    return prepare_prediction(job.predict.model, tables, overrides, drill=drill, trust_code=trusted)


def prepare_prediction(
    model: str,
    tables: Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    drill: str | None = None,
    trust_code: bool = False,
) -> Prediction:
    """`tables` are a job's, less its model. Dates in its paths are today's."""
    if model.startswith(OWN_MODELS):
        return _with_own_model(model, _job(DEMO_MODEL, tables, overrides), drill)
    folder, name, version = _find_model(model)
    (stored := replace(load_model(folder), trusted=trust_code)).require_trust()
    steps = stored.spec.steps if isinstance(stored, StepsModel) else []
    require_new_rows(steps)
    if not (declared := declaration_of(stored.last.spec)).labels_new_rows:
        raise InputError(
            f"model: {declared.title} answers only for the rows that it was fitted on."
        )
    spec, steps = _on_any_engine(stored.last.spec, steps)
    job = _job(spec, {**tables, "steps": steps}, overrides)
    if _on_any_engine(job.model, job.steps) != (spec, steps):
        raise InputError("model: a stored model's parameters cannot be changed, only its engine.")
    check_outputs(job)
    named = ModelName(name=name, version=version, fingerprint=bundle_digest(folder))
    schema = stored.schema.model_copy(update={"hold_out": None})
    source = open_for_model(job.data, schema, job.output.keep)
    check_output(job.output.path, [*source.paths, folder.url])
    return Prediction(job, source, _work(job, source, named, drill), folder, named)


def _on_any_engine(spec: Spec, steps: list[StepSpec]) -> tuple[Spec, list[StepSpec]]:
    auto = {"engine": "auto"}
    return spec.model_copy(update=auto), [
        StepSpec.of(step.name, step.input, step.model.model_copy(update=auto)) for step in steps
    ]


def model_folder(model: str) -> Folder:
    """Where a model is stored, given its folder, its run's, `name@champion` or `name@3`."""
    return _find_model(model)[0]


def _find_model(model: str) -> tuple[Folder, str, int | None]:
    """With its name and its version. A model that is not from the registry goes by its folder."""
    folder = open_folder(absolute(model), "model")
    registered = REGISTERED.fullmatch(model)
    if registered and folder.local and not folder.exists():
        from relight.nightly.registry import open_registry

        with open_registry() as registry:
            version = registry.find(*registered.groups())
            return registry.files.folder(version), registered[1], version.number
    return whole_model(folder), str(folder), None


def _work(job: Job, source: Source, model: ModelName, drill: str | None) -> Work:
    if drill and job.cluster.attached:
        raise InputError("drill: Relight harms no cluster that it did not start.")
    fault = Drill.parse(drill if "@" in drill else f"{drill}@predict") if drill else None
    if fault and fault.moment != "predict":
        raise InputError(f"drill: scoring fits nothing. Use {fault.fault} alone.")
    work = work_for(job, source, "predict", [model.fingerprint], {"the model": model.fingerprint})
    provenance = work.provenance
    if job.data.kind == "files":
        columns = job.output.model_dump(exclude={"path", "predictions", "chunk_rows"})
        scorer = fingerprint(model.fingerprint, job.data.reading_settings(), columns)
        provenance = provenance.model_copy(update={"scorer": scorer})
    return replace(work, drill=fault, provenance=provenance)


def _job(
    model: Any,
    tables: Mapping[str, Any],
    overrides: Mapping[str, Any] | None,
) -> Job:
    job = fill_dates(parse_job({"name": "predictions", **tables, "model": model}, overrides))
    if job.output.held_out:
        raise InputError("output.held_out is for a job that trains. New rows are all unseen.")
    if getattr(job.data, "prepare", None):
        raise InputError("data.prepare is for a job that trains. Its model then brings it along.")
    check_cluster(job.cluster)
    return job


def _with_own_model(reference: str, job: Job, drill: str | None) -> Prediction:
    if job.model != DEMO_MODEL or job.output.contributions:
        raise InputError("A model of your own takes no model.* keys, and no output.contributions.")
    if job.promotion.on_drift != "warn":
        raise InputError(
            "promotion.on_drift: Relight does not know what a model of your own learnt from."
        )
    model, data = find_own_model(reference), job.data
    if isinstance(model, MlflowModel) and data.kind == "files":
        model = replace(model, date_order=data.date_order)
        data = data.model_copy(update={"categorical": [*data.categorical, *model.text_columns]})
    source = open_as_tables(data)
    names = Names(source.carried, source.paths[0])
    for name in job.output.keep:
        names.position(name, "output.keep")
    check_output(job.output.path, source.paths)
    registered = re.fullmatch(r"mlflow:models:/(.+)/([0-9]+)", str(model))
    name, version = (registered[1], int(registered[2])) if registered else (str(model), None)
    named = ModelName(name=name, version=version, fingerprint=model.digest)
    work = _work(job, source, named, drill)
    notices = [f"This run uses {model}."] * (str(model) != reference and "models:" in reference)
    work = replace(
        work,
        provenance=work.provenance.model_copy(update={"surroundings": surroundings_of(model)}),
        engines=(OWN_MODEL,),
        describe=partial(describe_results, None),
        notices=notices,
    )
    return Prediction(job, source, work, model, named)
