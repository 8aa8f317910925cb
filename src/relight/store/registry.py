"""Versions of models, and which is the champion, in MLflow's registry."""

import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from relight.core.errors import InputError, RelightError
from relight.core.promotion import Promotion
from relight.core.redact import redact
from relight.store.folder import Folder
from relight.store.home import relight_home, slug
from relight.store.locks import queue_for

CHAMPION = "champion"
EXPERIMENT = "relight"
LOADER = "relight.engines.pyfunc"
_ARTIFACT, _DATA = "model", "data"
_TAG = "relight."


class Origin(BaseModel):
    """Where a version came from. Each field is a tag of it."""

    kind: str = ""
    fingerprint: str = ""
    """Of the data and the job together."""
    data_fingerprint: str = ""
    data_date: str = ""
    """The date in the data's path, if it has one."""
    flow_run_id: str = ""
    folder: str = ""
    attempts: int = 0


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    created: float
    run_id: str
    origin: Origin
    decision: str | None
    """The gate's reason; None if its night ended before it was settled."""
    replaced: int | None
    """The champion that it took over from."""

    def __str__(self) -> str:
        return f"{self.name}@{self.number}"


def registered_name(job_name: str) -> str:
    return job_name if re.fullmatch(r"[A-Za-z0-9_][\w-]{0,66}", job_name, re.A) else slug(job_name)


@contextmanager
def open_registry() -> Iterator["Registry"]:
    """The one at MLFLOW_TRACKING_URI, or else in SQLite under RELIGHT_HOME."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.WARNING)
    home = relight_home() / "registry"
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home}/mlflow.db"
    try:
        with queue_for(home / "opening.lock"):  # Two clients must not both create the tables.
            client = MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
        yield Registry(client, home, own_files=uri.startswith("sqlite:"))
    except (MlflowException, SQLAlchemyError) as error:
        raise RelightError(redact(f"Cannot use the model registry at {uri}: {error}")) from None


class Registry:
    def __init__(self, client: Any, home: Path, *, own_files: bool) -> None:
        self._client, self._home, self._own_files = client, home, own_files

    def names(self) -> list[str]:
        found = _every_page(self._client.search_registered_models)
        return sorted(model.name for model in found if f"{_TAG}job" in model.tags)

    def versions(self, name: str) -> list[Version]:
        """Oldest first."""
        query = f"name = '{registered_name(name)}'"
        found = _every_page(self._client.search_model_versions, filter_string=query)
        return sorted(map(_version, found), key=lambda version: version.number)

    def champion(self, name: str) -> Version | None:
        name = registered_name(name)
        if not self._client.search_registered_models(filter_string=f"name = '{name}'"):
            return None
        number = self._client.get_registered_model(name).aliases.get(CHAMPION)
        return _version(self._client.get_model_version(name, number)) if number else None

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
        return dict(self._client.get_run(version.run_id).data.metrics)

    def settings(self, version: Version) -> dict[str, str]:
        """Its job, by dotted key."""
        return dict(self._client.get_run(version.run_id).data.params)

    def folder(self, version: Version) -> Folder:
        """The model's files on this machine. Those of a remote registry are fetched once."""
        if not (copy := self._files(version)).exists():
            (self._home / "fetched").mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._home / "fetched") as scratch:
                self._client.download_artifacts(version.run_id, _ARTIFACT, scratch)
                with suppress(OSError):  # Another process was quicker.
                    Path(scratch, _ARTIFACT).rename(copy)
        return Folder(copy / _DATA)

    def register(
        self, name: str, model: Folder, origin: Origin, job: Mapping[str, Any], gate: Promotion
    ) -> Version:
        """Copy a model's folder in. `job` must hold no secret."""
        from mlflow.entities import Metric, Param

        client, registered = self._client, registered_name(name)
        run = client.create_run(self._experiment(), run_name=registered).info
        scores = {key: value for key, value in gate.challenger.items() if isinstance(value, float)}
        client.log_batch(
            run.run_id,
            metrics=[Metric(key, value, run.start_time, 0) for key, value in scores.items()],
            params=[Param(key, value[:500]) for key, value in _dotted(job).items()],
        )
        with tempfile.TemporaryDirectory(dir=self._home) as scratch:
            _package(Path(scratch), model, job, gate)
            client.log_artifacts(run.run_id, scratch, _ARTIFACT)
        if model.local:
            client.log_artifacts(run.run_id, model.root, f"{_ARTIFACT}/{_DATA}")
        client.set_terminated(run.run_id)
        if not client.search_registered_models(filter_string=f"name = '{registered}'"):
            client.create_registered_model(registered, tags={f"{_TAG}job": name})
        tags = {f"{_TAG}{key}": str(value) for key, value in origin if value}
        source = f"{run.artifact_uri}/{_ARTIFACT}"
        return _version(client.create_model_version(registered, source, run.run_id, tags=tags))

    def settle(self, version: Version, decision: str) -> None:
        self._tag(version, "decision", decision[:2000])

    def promote(self, version: Version) -> None:
        champion = self.champion(version.name)
        if champion and champion.number != version.number:
            self._tag(version, "replaced", str(champion.number))
        self._client.set_registered_model_alias(version.name, CHAMPION, str(version.number))

    def roll_back(self, name: str) -> Version:
        champion = self.find(name, CHAMPION)
        if champion.replaced is None:
            raise InputError(f"{champion} replaced no other champion: there is nothing to undo.")
        earlier = self.find(name, champion.replaced)
        self._client.set_registered_model_alias(earlier.name, CHAMPION, str(earlier.number))
        return earlier

    def delete(self, version: Version) -> None:
        files = self._files(version)
        self._client.delete_model_version(version.name, str(version.number))
        self._client.delete_run(version.run_id)
        if files.is_relative_to(self._home):
            shutil.rmtree(files, ignore_errors=True)

    def _files(self, version: Version) -> Path:
        kept = self._home / "artifacts" / version.run_id / "artifacts" / _ARTIFACT
        return kept if kept.exists() else self._home / "fetched" / slug(version.run_id)

    def _tag(self, version: Version, key: str, value: str) -> None:
        self._client.set_model_version_tag(version.name, str(version.number), _TAG + key, value)

    def _experiment(self) -> str:
        with queue_for(self._home / "opening.lock"):
            if found := self._client.get_experiment_by_name(EXPERIMENT):
                return str(found.experiment_id)
            location = (self._home / "artifacts").as_uri() if self._own_files else None
            return str(self._client.create_experiment(EXPERIMENT, location))


def _version(found: Any) -> Version:
    tags = {key.removeprefix(_TAG): value for key, value in found.tags.items() if _TAG in key}
    replaced = int(tags["replaced"]) if "replaced" in tags else None
    return Version(
        found.name,
        int(found.version),
        found.creation_timestamp / 1000,
        found.run_id,
        Origin.model_validate(tags),
        tags.get("decision"),
        replaced,
    )


def _every_page(search: Any, **query: str) -> Iterator[Any]:
    page = search(**query)
    yield from page
    while page.token:
        yield from (page := search(**query, page_token=page.token))


def _package(root: Path, model: Folder, job: Mapping[str, Any], gate: Promotion) -> None:
    """What MLflow needs beside a model's files, and those too if they must be fetched."""
    from importlib.metadata import version
    from platform import python_version

    from mlflow.models import Model

    flavor = {"loader_module": LOADER, "data": _DATA, "python_version": python_version()}
    Model().add_flavor("python_function", **flavor).save(str(root / "MLmodel"))
    (root / "requirements.txt").write_text(f"relight>={version('relight')}\n")
    (root / "job.json").write_text(json.dumps(job, indent=1))
    (root / "promotion.json").write_text(gate.model_dump_json(indent=1))
    if not model.local:
        model.fs.get(model.root, str(root / _DATA), recursive=True)


def _dotted(job: Mapping[str, Any]) -> dict[str, str]:
    return {
        f"{name}.{key}": value if isinstance(value, str) else json.dumps(value)
        for name, table in job.items()
        if isinstance(table, Mapping)
        for key, value in table.items()
        if value not in (None, [], {})
    }
