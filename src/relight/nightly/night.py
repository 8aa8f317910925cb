"""Turn a job into one night's work, or raise InputError. No cluster and no server is needed."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from typing import Any

from relight.core.errors import InputError
from relight.core.events import Queued
from relight.core.fingerprints import dotted, fingerprint
from relight.core.result import Result
from relight.data.base import Schema
from relight.job.as_work import Training, prepare_training
from relight.job.dated_paths import fill_dates, reads_by_date
from relight.job.spec import Job
from relight.models.base import Model
from relight.models.catalog import declaration_of
from relight.models.steps.model import require_new_rows
from relight.models.stored import load_model
from relight.nightly.gate import Promotion, check_gate
from relight.nightly.lost_champion import loss_of_champion
from relight.nightly.registry import Registry, open_registry
from relight.nightly.versions import Origin, Version, registered_name, rolled_back
from relight.store.fair_lock import queue_in_order
from relight.store.folder import Folder
from relight.store.home import default_run_folder, relight_home
from relight.store.own_files import MODEL, PROMOTION

TEST_FRACTION = 0.1
"""For models that otherwise hold nothing out."""


def check_nightly(job: Job) -> None:
    """What can be known of a job before its data is there."""
    check_gate(job)
    require_new_rows(job.steps)
    if job.data.test_fraction == 0 and not declaration_of(job.model).indexes_every_row:
        raise InputError("data.test_fraction: retraining compares on held-out rows, so not 0.")


def check_against_data(job: Job, schema: Schema) -> None:
    """Refuse parameters or a gate that do not suit the data as it is read."""
    declaration_of(job.model).check(job.model, schema)
    check_gate(job, len(schema.target.classes or ()) if schema.target else 0)


@dataclass(frozen=True)
class Night(Training):
    origin: Origin
    champion: Version | None = None
    champion_folder: Folder | None = None
    best_params: dict[str, Any] | None = None
    """Of the latest search, whether or not its model was promoted."""
    trust_code: bool = False
    obstacle: str | None = None
    """Why its model will not be promoted, whatever it scores."""

    def reason_to_skip(self, registry: Registry, flow_run_id: str) -> str | None:
        settled = [each for each in registry.versions(self.job.name) if each.decision is not None]
        champion = registry.champion(self.job.name)
        reigning = f"The champion is {champion}." if champion else "There is no champion."
        for version in settled:
            if version.origin.flow_run_id == flow_run_id:
                return f"This run has already registered {version}. {reigning}"
        same = settled and settled[-1].origin.fingerprint == self.origin.fingerprint
        if same and not registry.files.are_gone(settled[-1]):
            return (
                f"The data and the job are unchanged since the night of {settled[-1]}. {reigning}"
            )
        return None

    def is_registered(self, registry: Registry) -> bool:
        """Whether any earlier night had this data and these settings."""
        return any(
            each.decision is not None and each.origin.fingerprint == self.origin.fingerprint
            for each in registry.versions(self.job.name)
        )

    def with_champion(self, registry: Registry) -> "Night":
        """The champion is part of the fit, since a model may pass its numbering on."""
        champion = self.champion
        if champion and self._left_unsettled(champion):
            # This night was killed just after it moved the alias: it meets its old rival again.
            champion = (
                registry.find(champion.name, champion.replaced) if champion.replaced else None
            )
        provenance, run = self.work.provenance, champion and champion.run_id
        gate = self.job.promotion.model_dump(exclude_defaults=True)
        settings = provenance.settings | dotted({"promotion": gate, "the champion": run})
        steps = dict(provenance.steps)
        for last in self.job.steps[-1:]:
            fit, answer = steps[last.name]
            steps[last.name] = fingerprint(fit, run), fingerprint(answer, self.origin.fingerprint)
        provenance = provenance.model_copy(
            update={"fit": fingerprint(provenance.fit, run), "settings": settings, "steps": steps}
        )
        work = replace(
            self.work, fingerprint=fingerprint(self.work.fingerprint, run), provenance=provenance
        )
        folder = registry.files.folder(champion) if champion else None
        if folder:
            self._require_trust(load_model(folder))
        return replace(
            self,
            work=work,
            champion=champion,
            champion_folder=folder,
            best_params=self._best_params(registry),
        )

    def _require_trust(self, champion: Model) -> None:
        """Code that a job of this user's has had is the user's own."""
        code = champion.schema.prepare
        known = code and (_trusted_code().exists(code.digest) or code == self.source.schema.prepare)
        replace(champion, trusted=self.trust_code or bool(known)).require_trust()

    def _best_params(self, registry: Registry) -> dict[str, Any] | None:
        versions = registry.versions(self.job.name) if self.job.tune.space else []
        for version in reversed([each for each in versions if each.decision is not None][-5:]):
            with suppress(InputError):
                if search := load_model(registry.files.folder(version)).extra.get("search"):
                    return dict(search["best_params"])
        return None

    def register(self, gate: Promotion, folder: Folder, result: Result) -> None:
        """Register the challenger in `folder`, and complete `gate` with what became of it."""
        name, gate.champion_version = self.job.name, self.champion.number if self.champion else None
        facts = {"flow_run_id": result.flow_run_id, "attempts": len(result.attempts)}
        origin = self.origin.model_copy(update={**facts, "folder": folder.url})
        job = self.job.model_dump(mode="json")
        with open_registry() as registry:
            version = next(filter(self._left_unsettled, registry.versions(name)), None)
            version = version or registry.register(name, folder / MODEL, origin, job, gate)
            gate.version, now = version.number, registry.champion(name)
            if gate.promoted and now and now.number not in (gate.champion_version, gate.version):
                gate.promoted, gate.overtaken = False, True
                gate.reason = (
                    f"{now} was made champion during this run, and stays; this run's "
                    f"predictions are still the challenger's. {gate.reason}"
                )
            folder.write(PROMOTION, gate.model_dump_json(indent=1))
            if gate.promoted:
                registry.promote(version)
            registry.settle(version, gate.summary)

    def _left_unsettled(self, version: Version) -> bool:
        """Whether an earlier try of this night registered it, and then failed."""
        return version.decision is None and version.origin.fingerprint == self.origin.fingerprint


def in_turn(job: Job, tell: Callable[[Queued], None]) -> AbstractContextManager[int]:
    """Each night must meet the champion that the one before it left, so prepare it inside this."""
    waiting = cache(lambda: tell(Queued(text="Waiting for another night of this model.")))
    return queue_in_order(relight_home() / "locks" / f"model-{registered_name(job.name)}", waiting)


def prepare_night(
    job: Job, day: date, drill: str | None = None, *, trust_code: bool = False
) -> Night:
    check_nightly(job)
    data_date = day.isoformat() if reads_by_date(job) else ""
    if not (job.test_fraction or declaration_of(job.model).indexes_every_row):
        data = job.data.model_copy(update={"test_fraction": TEST_FRACTION})
        job = job.model_copy(update={"data": data})
    with open_registry() as registry:
        champion, versions = registry.champion(job.name), registry.versions(job.name)
        precedent = load_model(registry.files.folder(champion)).schema if champion else None
        loss = None if champion else loss_of_champion(registry, job.name)
    if loss and job.promotion.on_lost_champion == "fail":
        raise InputError(
            f'{loss} To go on without it, set promotion.on_lost_champion to "hold", and promote '
            "that night's version yourself."
        )
    training = prepare_training(fill_dates(job, day), drill, precedent)
    job, source, work = training.job, training.source, training.work
    check_against_data(job, source.schema)
    if code := source.schema.prepare:
        _trusted_code().write(code.digest, str(code))
    origin = Origin(
        kind=job.model.kind,
        fingerprint=fingerprint(work.fingerprint, job.promotion.model_dump(exclude_defaults=True)),
        fit=work.provenance.fit or "",
        data_fingerprint=source.fingerprint,
        data_date=data_date,
    )
    # Named for what it computes, so that a retry resumes, and so does the same command. But the
    # folder and the report of a night that has registered its version stay that version's.
    same = (each for each in versions if each.origin.fingerprint == origin.fingerprint)
    done = [each.number for each in same if each.decision is not None]
    label = fingerprint(origin.fingerprint, done[-1]) if done else origin.fingerprint
    folder = job.output.path or default_run_folder(job.name, label[:12])
    job = job.model_copy(update={"output": job.output.model_copy(update={"path": folder})})
    work = replace(work, output=folder, fingerprint=label)
    obstacle = loss or _rollback_of(origin, rolled_back(versions, champion))
    return Night(job, source, work, origin, champion, trust_code=trust_code, obstacle=obstacle)


def _rollback_of(origin: Origin, withdrawn: list[Version]) -> str | None:
    for each in withdrawn:
        if origin.fingerprint == each.origin.fingerprint or origin.fit == each.origin.fit:
            return f"It has the data and the settings of {each}, which was rolled back."
    return None


def _trusted_code() -> Folder:
    return Folder(relight_home() / "trusted-code")
