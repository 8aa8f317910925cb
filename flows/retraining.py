"""A night's work: train a challenger, hold it against the champion, predict with the winner."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from relight.core.errors import InputError
from relight.core.fingerprints import dotted, fingerprint
from relight.core.job_secrets import without_secrets
from relight.core.promotion import Comparison, Promotion, judge
from relight.core.redact import redact
from relight.core.result import Metrics, Result
from relight.data.base import Dataset, Schema
from relight.data.sources import open_for_model
from relight.engines.base import Engine, Model
from relight.engines.catalog import engine_for, load_model
from relight.flows.work import Training
from relight.store.folder import Folder
from relight.store.generations import Basis
from relight.store.registry import Origin, Version, open_registry
from relight.store.written import CHECKPOINTS, MODEL, PROMOTION, PROPOSAL, model_files, remove_model

if TYPE_CHECKING:
    from relight.tasks.stage import Site


@dataclass(frozen=True)
class Retraining(Training):
    origin: Origin
    champion: Version | None = None
    champion_folder: Folder | None = None

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.origin.fingerprint, self.champion and self.champion.run_id)

    @property
    def basis(self) -> Basis:
        """The champion is part of the fit, since KMeans numbers its clusters after it."""
        basis, champion = super().basis, self.champion and self.champion.run_id
        gate = self.job.promotion.model_dump(exclude_defaults=True)
        settings = basis.settings | dotted({"promotion": gate, "the champion": champion})
        fit = fingerprint(basis.fit, champion)
        return basis.model_copy(update={"fit": fit, "settings": settings})

    def left_unsettled(self, version: Version) -> bool:
        """Whether an earlier try of this night registered it, and then failed."""
        return version.decision is None and version.origin.fingerprint == self.origin.fingerprint

    def run(self, site: "Site") -> Metrics:
        from relight.engines.kmeans_model import renumber
        from relight.tasks.compare import compare
        from relight.tasks.data import keep_sample, load
        from relight.tasks.drift import check_drift, profile
        from relight.tasks.fit import evaluate, fit
        from relight.tasks.predict import predict

        job, drift = self.job, []
        dataset, champion = load(site, self.source), self._champion(site)
        theirs, obstacle = self._meet(champion, dataset, site) if champion else (None, None)
        if champion and theirs:
            drift = check_drift(site, champion, theirs)
            known = set(champion.feature_names)
            if added := [each.name for each in dataset.schema.features if each.name not in known]:
                site.notify(f"New since the champion was trained: {', '.join(added[:10])}.")
        extra = {"profile": profile(site, dataset), "test_fraction": job.test_fraction}
        options = {}
        if job.model.kind == "kmeans":
            keep_sample(site, dataset)
            if champion:
                options["adjust"] = partial(renumber, champion=champion, schema=dataset.schema)
        engine = engine_for(site.compute, job.model)
        site.cleanup.callback(engine.close)
        model, dataset = fit(site, engine, dataset, extra=extra, **options)

        if champion and theirs:
            found = compare(site, engine, (model, champion), (dataset, theirs))
        else:
            found = Comparison(challenger=evaluate(site, engine, model, dataset))
        found = found.model_copy(update={"drift": drift, "obstacle": obstacle or found.obstacle})
        proposal = judge(found, job.promotion, job.model.kind)
        site.folder.write(PROPOSAL, proposal.model_dump_json())

        if job.output.predictions and proposal.promoted:
            predict(site, engine, model, dataset, own_rows=True)
        elif (
            job.output.predictions
            and champion
            and (theirs := theirs or _unlabelled(site, champion))
        ):
            if champion.kind != job.model.kind:
                engine.close()
                engine = _engine_of(champion, site)
            predict(site, engine, champion, theirs, own_rows=False)
        elif job.output.predictions:
            site.notify("There are no predictions, since no champion can read this data.")
        return proposal.challenger

    def conclude(self, folder: Folder, result: Result) -> None:
        """The registry changes last, so a night that fails before this leaves it as it was."""
        from relight.flows.record.ui import show_promotion

        gate = Promotion.model_validate_json(folder.read(PROPOSAL))
        gate.champion_version = self.champion.number if self.champion else None
        facts = {"flow_run_id": result.flow_run_id, "attempts": len(result.attempts)}
        origin = self.origin.model_copy(update={**facts, "folder": redact(folder.url)})
        job = json.loads(json.dumps(without_secrets(self.job.model_dump())), object_hook=_redacted)
        with open_registry() as registry:
            name = self.job.name
            version = next(filter(self.left_unsettled, registry.versions(name)), None)
            version = version or registry.register(name, folder / MODEL, origin, job, gate)
            gate.version, now = version.number, registry.champion(name)
            if gate.promoted and now and now.number not in (gate.champion_version, gate.version):
                gate.promoted = False
                gate.reason = (
                    f"{now} was made champion during this run, and stays; this run's "
                    f"predictions are still the challenger's. {gate.reason}"
                )
            folder.write(PROMOTION, gate.model_dump_json(indent=1))
            if gate.promoted:
                registry.promote(version)
            registry.settle(version, gate.summary)
        folder.discard(PROPOSAL)
        show_promotion(name, gate)

    def _champion(self, site: "Site") -> Model | None:
        if not (folder := self.champion_folder):
            return None
        if not self.job.cluster.local:  # Its workers see the run's folder, but not RELIGHT_HOME.
            copy = site.folder / f"{CHECKPOINTS}/champion"
            remove_model(copy)
            for name in model_files(folder):
                copy.write(name, folder.read(name))
            folder = copy
        return load_model(folder)

    def _meet(
        self, champion: Model, dataset: Dataset, site: "Site"
    ) -> tuple[Dataset | None, str | None]:
        """Tonight's data as the champion reads it, and any reason why it stays regardless."""
        from relight.tasks.compare import now_read_as_classes
        from relight.tasks.data import load

        job, purpose = self.job, _purpose(champion.kind, champion.schema)
        ours = _purpose(job.model.kind, dataset.schema)
        if purpose != ours and not now_read_as_classes(champion, job.model, dataset.schema):
            return None, f"The champion is {purpose}, and the challenger {ours}."
        try:
            theirs = load(site, open_for_model(job.data, champion.schema))
        except InputError as error:
            problem = f"The champion cannot read this data. {error}"
            if job.promotion.on_schema_change == "hold":
                return None, problem
            advice = 'To train all the same, set promotion.on_schema_change to "hold".'
            raise InputError(f"{problem} {advice}") from None
        if self.champion and "" < self.origin.data_date < (later := self.champion.origin.data_date):
            return theirs, f"The champion learned from later data, of {later}."
        return theirs, None


def _unlabelled(site: "Site", champion: Model) -> Dataset | None:
    """Tonight's data for a champion of another purpose, whose target may no longer fit it."""
    from relight.tasks.data import load

    try:
        schema = champion.schema.model_copy(update={"target": None})
        return load(site, open_for_model(site.job.data, schema))
    except InputError:
        return None


def _engine_of(champion: Model, site: "Site") -> Engine:
    """The plan's engine is that of another kind of model."""
    name = "xgboost" if champion.kind == "xgboost" else "blockwise"
    plan = site.plan.model_copy(update={"engine": name})
    engine = engine_for(replace(site.compute, plan=plan), champion.spec)
    site.cleanup.callback(engine.close)
    return engine


def _purpose(kind: str, schema: Schema) -> str:
    if kind != "xgboost" or not schema.target:
        return f"a {kind} model"
    return f"a {'classifier' if schema.target.classes else 'regression'} of {schema.target.name!r}"


def _redacted(table: dict[str, object]) -> dict[str, object]:
    return {key: redact(each) if isinstance(each, str) else each for key, each in table.items()}
