"""The MLflow run of each registered version, and the files that it holds."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from relight.core.errors import InputError
from relight.nightly.mlflow_package import (
    DATA,
    FILES,
    MLMODEL,
    PROMOTION,
    REQUIREMENTS,
    mend_package,
)
from relight.nightly.versions import Version
from relight.store.folder import Folder
from relight.store.home import slug
from relight.store.own_files import remove_model

ARTIFACT = "model"


class VersionFiles:
    def __init__(self, client: Any, home: Path) -> None:
        self._client, self._home = client, home

    def are_gone(self, version: Version) -> bool:
        """Whether `mlflow gc` has taken them, or they were in this home and are no longer."""
        if not version.run_id or self._files(version.run_id).exists():
            return False
        run = self.run(version.run_id)
        return not run or run.info.artifact_uri.startswith(f"{self._home.as_uri()}/artifacts/")

    def folder(self, version: Version) -> Folder:
        """The model's files on this machine. Those of a remote registry are fetched once."""
        if not (copy := self._files(version.run_id)).exists():
            if not version.run_id or self.are_gone(version):
                raise InputError(f"{version} has no files: they or its MLflow run are missing.")
            (self._home / "fetched").mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._home / "fetched") as scratch:
                self._client.download_artifacts(version.run_id, ARTIFACT, scratch)
                with suppress(OSError):  # Another process was quicker.
                    Path(scratch, ARTIFACT).rename(copy)
        return Folder(copy / DATA)

    def delete_run(self, run_id: str, *, whole: bool = False) -> None:
        """`whole` is for a copy that was cut short, and so may lack the list of its files."""
        files = self._files(run_id)
        if whole:
            shutil.rmtree(files, ignore_errors=True)
        remove_model(Folder(files / DATA))
        for pattern in FILES:
            for path in files.glob(pattern):
                path.unlink()
        for folder in (files / "wheels", files, *files.parents[:2]):
            if folder.parent != self._home:
                with suppress(OSError):
                    folder.rmdir()
        if (run := self.run(run_id)) and run.info.lifecycle_stage == "active":
            self._client.delete_run(run_id)

    def mend_on_server(self, version: Version) -> bool:
        client, run = self._client, version.run_id
        wanted = {f"{ARTIFACT}/{name}" for name in (MLMODEL, REQUIREMENTS, PROMOTION)}
        there = {each.path for each in client.list_artifacts(run, ARTIFACT)}
        with tempfile.TemporaryDirectory(dir=self._home) as scratch:
            for path in there & wanted:
                client.download_artifacts(run, path, scratch)
            if not mend_package(package := Folder(Path(scratch, ARTIFACT))):
                return False
            last = Path(package.path(REQUIREMENTS)).rename(Path(scratch, REQUIREMENTS))
            client.log_artifacts(run, package.root, ARTIFACT)
            client.log_artifact(run, str(last), ARTIFACT)
        return True

    def run(self, run_id: str) -> Any:
        """None if it was deleted for good, or the version was made by hand without one."""
        from mlflow.exceptions import MlflowException

        try:
            return self._client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def kept(self, run_id: str) -> Path:
        return self._home / "artifacts" / slug(run_id) / "artifacts" / ARTIFACT

    def _files(self, run_id: str) -> Path:
        kept = self.kept(run_id)
        return kept if kept.exists() else self._home / "fetched" / slug(run_id)
