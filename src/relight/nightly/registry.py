"""Versions of models, and which is the champion, in MLflow's registry."""

import json
import logging
import os
import socket
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from relight.core.errors import InputError, RelightError, StorageError
from relight.core.fingerprints import fingerprint
from relight.core.redact import redact, redact_values
from relight.core.result import Result
from relight.job.secrets import without_secrets
from relight.nightly.gate import Promotion
from relight.nightly.mlflow_package import (
    DATA,
    JOB,
    PROMOTION,
    mend_package,
    write_package,
)
from relight.nightly.search_runs import log_search
from relight.nightly.version_files import ARTIFACT, VersionFiles
from relight.nightly.versions import TAG, Origin, Version, registered_name, rolled_back, version_of
from relight.store.folder import Folder
from relight.store.home import relight_home, slug
from relight.store.locks import queue_for

CHAMPION = "champion"
EXPERIMENT = "relight"
OWN = "own"
_REGISTERING, _SCRATCH = "registering.lock", "package-"
_UNREADABLE = (sqlite3.Error, ImportError, OSError, ValueError)
_MENDED = f"{TAG}mended"
"""A registered model's tag: its versions up to this number need no mending."""


@contextmanager
def open_registry() -> Iterator["Registry"]:
    """The one at MLFLOW_TRACKING_URI, or else in SQLite under RELIGHT_HOME."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_ENABLEARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from alembic.util import CommandError
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    from relight.nightly.registry_database import make_ready, uri_of

    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.WARNING)
    home = relight_home() / "registry"
    uri = os.environ.get("MLFLOW_TRACKING_URI") or uri_of(home / "mlflow.db")
    registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or uri

    place = OWN if registry_uri == uri_of(home / "mlflow.db") else slug(redact(registry_uri))

    def unusable(error: Exception) -> RelightError:
        return RelightError(redact(f"Cannot use the model registry at {uri}: {error}"))

    try:
        with queue_for(home / "opening.lock"):  # One process at a time creates or migrates.
            try:
                for each in {uri, registry_uri}:
                    make_ready(each, home / "mlflow.db")
            except (RelightError, CommandError, *_UNREADABLE) as error:
                raise unusable(error) from None
            client = MlflowClient(uri, registry_uri)
            registry = Registry(client, home, own_files=uri.startswith("sqlite:"), place=place)
            with suppress(MlflowException, OSError, StorageError):  # A reader may not write.
                registry.mend_old_versions()
        yield registry
    except (MlflowException, SQLAlchemyError) as error:
        raise unusable(error) from None


class Registry:
    def __init__(self, client: Any, home: Path, *, own_files: bool, place: str) -> None:
        """`place` tells this registry from the others that this RELIGHT_HOME has used."""
        self._client, self._home, self._own_files, self._place = client, home, own_files, place
        self.files = VersionFiles(client, home)
        self._crowned = Folder(home.parent / "champions" / place)
        self._own_mark = {f"{TAG}home": fingerprint(socket.gethostname(), str(home))[:16]}

    def names(self) -> list[str]:
        return sorted(model.name for model in self._models())

    def versions(self, name: str) -> list[Version]:
        """Oldest first."""
        query = f"name = '{registered_name(name)}'"
        found = _every_page(self._client.search_model_versions, filter_string=query)
        return sorted(map(version_of, found), key=lambda version: version.number)

    def champion(self, name: str) -> Version | None:
        version = self.aliased(name)
        return None if version and self.files.are_gone(version) else version

    def aliased(self, name: str) -> Version | None:
        """The version that has the champion's alias, even if its files are gone."""
        name = registered_name(name)
        if not self._client.search_registered_models(filter_string=f"name = '{name}'"):
            return None
        number = self._client.get_registered_model(name).aliases.get(CHAMPION)
        return version_of(self._client.get_model_version(name, number)) if number else None

    def last_crowned(self, name: str) -> str | None:
        """As noted outside the registry, which may since have been emptied or replaced."""
        name = registered_name(name)
        return self._crowned.read(name).decode() if self._crowned.exists(name) else None

    def stray_champions(self, name: str) -> list[Path]:
        """The folders of promoted models that the database knows nothing of, the latest last."""
        found, last = [], self.last_crowned(name) or ""
        pattern = f"artifacts/*/artifacts/{ARTIFACT}/{PROMOTION}"
        for gate in self._home.glob(pattern) if self._place == OWN else ():
            with suppress(OSError, ValueError, KeyError):
                job, run = json.loads(gate.with_name(JOB).read_bytes()), gate.parents[2].name
                ours = registered_name(job["name"]) == registered_name(name)
                promoted = run in last or (ours and json.loads(gate.read_bytes())["promoted"])
                if promoted and not self.files.run(run):
                    found.append((run in last, gate.stat().st_mtime, gate.with_name(DATA)))
        return [path for *_, path in sorted(found)]

    def in_use(self, name: str) -> list[Version]:
        """Versions with an alias or a stage, and the one that a rollback would restore."""
        numbers = set(map(int, self._client.get_registered_model(name).aliases.values()))
        if (champion := self.champion(name)) and champion.replaced:
            numbers.add(champion.replaced)
        return [each for each in self.versions(name) if each.number in numbers or each.staged]

    def sole_owners(self) -> list[Version]:
        """The versions that retraining registered, and whose files no other version uses."""
        found = list(_every_page(self._client.search_model_versions))
        users: Counter[str] = Counter()
        for each in found:
            source = each.source
            if source.startswith("models:"):
                source = self._client.get_model_version_download_uri(each.name, each.version)
            users.update({each.run_id, *source.split("/")})
        originals = [version_of(each) for each in found if not each.source.startswith("models:")]
        return [each for each in originals if each.origin.fingerprint and users[each.run_id] == 1]

    def find(self, name: str, which: str | int) -> Version:
        """`which` is a version's number, or "champion"."""
        if which == CHAMPION and (champion := self.champion(name)):
            return champion
        versions = {str(version.number): version for version in self.versions(name)}
        if str(which) in versions:
            return versions[str(which)]
        if versions:
            known = ", ".join(list(versions)[-10:])
            raise InputError(f"There is no {name}@{which}. Its latest versions are {known}.")
        others = f"It has {', '.join(names[:20])}." if (names := self.names()) else "It is empty."
        raise InputError(f"The registry has no model {name!r}. {others} Retraining adds to it.")

    def metrics(self, version: Version) -> dict[str, float]:
        return dict(run.data.metrics) if (run := self.files.run(version.run_id)) else {}

    def settings(self, version: Version) -> dict[str, str]:
        """Its job, by dotted key."""
        return redact_values(run.data.params) if (run := self.files.run(version.run_id)) else {}

    def register(
        self, name: str, model: Folder, origin: Origin, job: Mapping[str, Any], gate: Promotion
    ) -> Version:
        """Copy a model's folder in."""
        with queue_for(self._home / _REGISTERING):
            try:
                return self._register(name, model, origin, job, gate)
            except OSError as error:
                problem = f"Cannot copy {model} into the model registry: {error}"
                raise StorageError(redact(problem)) from error

    def _register(
        self, name: str, model: Folder, origin: Origin, job: Mapping[str, Any], gate: Promotion
    ) -> Version:
        from mlflow.entities import Metric, Param

        client, registered = self._client, registered_name(name)
        job = redact_values(without_secrets(job))
        origin = origin.model_copy(update={"folder": redact(origin.folder)})
        run = client.create_run(self._experiment(), run_name=registered, tags=self._own_mark).info
        scores = {key: value for key, value in gate.metrics.items() if isinstance(value, float)}
        client.log_batch(
            run.run_id,
            metrics=[Metric(key, value, run.start_time, 0) for key, value in scores.items()],
            params=[Param(key, value[:500]) for key, value in _dotted(job).items()],
        )
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=self._home) as scratch:
            package = Folder(scratch)
            for file, content in ((JOB, job), (PROMOTION, gate.model_dump(mode="json"))):
                package.write(file, json.dumps(redact_values(content), indent=1))
            if not model.local:
                model.fs.get(model.root, package.path(DATA), recursive=True)
            write_package(package, model if model.local else package / DATA)
            client.log_artifacts(run.run_id, scratch, ARTIFACT)
        if model.local:
            client.log_artifacts(run.run_id, model.root, f"{ARTIFACT}/{DATA}")
        if not client.search_registered_models(filter_string=f"name = '{registered}'"):
            client.create_registered_model(registered)
        client.set_registered_model_tag(registered, f"{TAG}job", name)
        tags = {f"{TAG}{key}": str(value) for key, value in origin if value}
        source = f"{run.artifact_uri}/{ARTIFACT}"
        version = client.create_model_version(registered, source, run.run_id, tags=tags)
        client.set_terminated(run.run_id)  # Last, so that an unfinished run marks a killed one.
        return version_of(version)

    @contextmanager
    def leftovers(self) -> Iterator[tuple[list[str], list[Path]]]:
        """The MLflow runs and the scratch folders of this home's registrations that were killed."""
        with queue_for(self._home / _REGISTERING):
            found, client = [], self._client
            if ours := client.search_experiments(filter_string=f"name LIKE '{EXPERIMENT}%'"):
                query: Any = {"experiment_ids": [each.experiment_id for each in ours]}
                unfinished = "attributes.status = 'RUNNING'"
                found = list(_every_page(client.search_runs, filter_string=unfinished, **query))
            used = "/".join(
                f"{each.run_id}/{each.source}" for each in _every_page(client.search_model_versions)
            )
            runs = [
                run.info.run_id
                for run in found
                if run.info.run_id not in used
                and (
                    self._own_mark.items() <= run.data.tags.items()
                    or (self.files.kept(run.info.run_id) / JOB).exists()
                )
            ]
            # Fetching and mending use such folders too, without the lock, but never for an hour.
            scratch = [*self._home.glob("tmp????????"), *self._home.glob("fetched/tmp????????")]
            stale = [each for each in scratch if each.stat().st_mtime < time.time() - 3600]
            yield runs, [*self._home.glob(f"{_SCRATCH}*"), *stale]

    def record_search(self, result: Result) -> None:
        log_search(self._client, self._experiment(), result)

    def settle(self, version: Version, decision: str) -> None:
        self._tag(version, "decision", redact(decision)[:2000])

    def champions_fixed(self) -> AbstractContextManager[int]:
        """Meanwhile, no other process of this home promotes or rolls back."""
        return queue_for(self._home / "champions.lock")

    def promote(self, version: Version) -> None:
        with self.champions_fixed():
            self._crown(self.find(version.name, version.number), replacing=True)

    def roll_back(self, name: str) -> Version:
        with self.champions_fixed():
            champion = self.find(name, CHAMPION)
            if champion.replaced is None:
                raise InputError(
                    f"{champion} replaced no other champion: there is nothing to undo."
                )
            self._crown(earlier := self.find(name, champion.replaced), replacing=False)
        return earlier

    def _crown(self, version: Version, *, replacing: bool) -> None:
        """The alias moves last, and the tags before it do no harm if it never does."""
        if self.files.are_gone(version):
            raise InputError(f"{version} cannot be the champion: its files are gone.")
        versions, champion = self.versions(version.name), self.champion(version.name)
        withdrawn = {each.number for each in rolled_back(versions, champion)}
        if champion and champion.number > version.number:
            withdrawn.add(champion.number)
        for each in versions:  # The `replaced` tags tell of rollbacks only until one is rewritten.
            if each.withdrawn != (each.number in withdrawn):
                self._tag(each, "withdrawn", json.dumps(not each.withdrawn))
        if replacing and champion and champion.number != version.number:
            self._tag(version, "replaced", str(champion.number))
        self._client.set_registered_model_alias(version.name, CHAMPION, str(version.number))
        with suppress(StorageError):
            self._crowned.write(version.name, f"{version} of MLflow run {version.run_id}")

    def delete(self, version: Version) -> None:
        """Files that others have put among its own stay."""
        self._client.delete_model_version(version.name, str(version.number))
        self.files.delete_run(version.run_id)

    def mend_old_versions(self) -> None:
        """Offer each version to `mend_package`, once."""
        for model in self._models():
            mended = int(model.tags.get(_MENDED, 0))
            latest = max((int(each.version) for each in model.latest_versions or ()), default=0)
            versions = self.versions(model.name) if latest > mended else []
            done = [self._mend(each) for each in versions if each.number > mended]
            if done and all(done):
                self._client.set_registered_model_tag(model.name, _MENDED, str(latest))

    def _mend(self, version: Version) -> bool:
        """False if its files are another RELIGHT_HOME's to mend."""
        if not version.run_id or self.files.are_gone(version):
            return True
        if (files := self.files.kept(version.run_id)).exists():
            changed = mend_package(Folder(files))
        elif self._own_files:
            return False
        else:
            changed = self.files.mend_on_server(version)
        if changed and version.decision:
            self.settle(version, version.decision)
        return True

    def _models(self) -> list[Any]:
        found = _every_page(self._client.search_registered_models)
        return [model for model in found if f"{TAG}job" in model.tags]

    def _tag(self, version: Version, key: str, value: str) -> None:
        self._client.set_model_version_tag(version.name, str(version.number), TAG + key, value)

    def _experiment(self) -> str:
        from relight.nightly.registry_database import GUEST, in_a_home

        client = self._client
        location = (self._home / "artifacts").as_uri() if self._own_files else None
        with queue_for(self._home / "opening.lock"):
            found = client.get_experiment_by_name(name := EXPERIMENT)
            theirs = found.artifact_location if found else ""
            if location and theirs != location and in_a_home(theirs):
                # Another RELIGHT_HOME uses this database too, and its files are not ours to write.
                found = client.get_experiment_by_name(name := GUEST + slug(location))
            if not found:
                return str(client.create_experiment(name, location))
            if found.lifecycle_stage != "active":
                # It holds the champions' files, which `mlflow gc` would take with it.
                client.restore_experiment(found.experiment_id)
            return str(found.experiment_id)


def _every_page(search: Any, **query: str) -> Iterator[Any]:
    page = search(**query)
    yield from page
    while page.token:
        yield from (page := search(**query, page_token=page.token))


def _dotted(job: Mapping[str, Any]) -> dict[str, str]:
    job = {**job, **{f"steps.{step['name']}": step for step in job.get("steps", ())}}
    return {
        f"{name}.{key}": value if isinstance(value, str) else json.dumps(value)
        for name, table in job.items()
        if isinstance(table, Mapping)
        for key, value in table.items()
        if value not in (None, [], {})
    }
