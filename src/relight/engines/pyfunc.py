"""How `mlflow.pyfunc.load_model` opens a registered model. Every version names this module."""

from relight.engines.base import Model
from relight.engines.catalog import load_model
from relight.store.folder import Folder


def _load_pyfunc(path: str) -> Model:
    return load_model(Folder(path))
