"""Who is the champion, through promotions, rollbacks, pruning and faults."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import mlflow
import pandas as pd
import pytest

import relight
from relight.core.errors import InputError
from relight.nightly.registry import Registry, open_registry
from relight.nightly.versions import rolled_back
from support.engines import clustered

pytestmark = pytest.mark.slow

KMEANS = {"kind": "kmeans", "n_clusters": 4}
TABLE = pd.DataFrame(clustered(600, 3)[0], columns=list("abc"))


def withdrawn():
    with open_registry() as registry:
        return [each.number for each in rolled_back(registry.versions("m"), registry.champion("m"))]


def listed(models):
    return {each["version"]: each["champion"] for each in json.loads(models("list", "--json")[1])}


def test_a_rollback_outlasts_a_promotion_by_hand(night, models):
    for shift in (0, 50):
        night(TABLE + shift, KMEANS)
    models("rollback", "m")
    for shift in (100, 150):
        night(TABLE + shift, KMEANS)
    models("promote", "m", 3)
    assert withdrawn() == [2, 4]
    models("promote", "m", 2)
    assert withdrawn() == [3, 4]
    night(TABLE + 200, KMEANS)
    assert withdrawn() == [3, 4]


def test_a_night_that_dies_before_the_alias_moves_was_not_rolled_back(night, models, monkeypatch):
    night(TABLE, KMEANS)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(mlflow.MlflowClient, "set_registered_model_alias", lambda *_: 1 / 0)
        night(TABLE + 50, KMEANS)
    assert night(TABLE + 50, KMEANS)["promoted"]
    assert listed(models) == {1: False, 2: True}


def test_a_night_that_dies_after_the_alias_moved_can_be_rolled_back(night, models, monkeypatch):
    night(TABLE, KMEANS)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Registry, "settle", lambda *_: 1 / 0)
        night(TABLE + 50, KMEANS)
    models("rollback", "m")
    assert "rolled back" in night(TABLE + 50, KMEANS)["reason"]


def test_a_promotion_during_pruning_never_loses_the_champion(night, models, monkeypatch):
    for clusters in (4, 2, 3):
        night(TABLE, KMEANS | {"n_clusters": clusters})
    delete, promotions = Registry.delete, []

    def promote_and_delete(registry, version):
        promotions.append(pool.submit(registry.promote, version))
        with pytest.raises(TimeoutError):
            promotions[0].result(timeout=1)
        delete(registry, version)

    monkeypatch.setattr(Registry, "delete", promote_and_delete)
    with ThreadPoolExecutor() as pool:
        assert "Removed m@2" in models("prune", "--versions", 1, "--yes")[1]
    with pytest.raises(InputError, match="There is no m@2"):
        promotions[0].result()
    assert listed(models) == {1: True, 3: False}


def test_a_model_first_created_in_mlflow_is_listed_and_spared(night, models, home):
    uri = f"sqlite:///{home}/registry/mlflow.db"
    mlflow.MlflowClient(uri, uri).create_registered_model("m")
    night(TABLE, KMEANS)
    assert listed(models) == {1: True}
    assert "Nothing to remove" in models("prune", "--days", 0, "--yes")[1]


def test_a_version_whose_files_were_deleted_is_not_promoted(night, models, home):
    night(TABLE, KMEANS)
    before = set((home / "registry/artifacts").iterdir())
    night(TABLE, KMEANS | {"n_clusters": 2})
    shutil.rmtree(*set((home / "registry/artifacts").iterdir()) - before)
    code, said = models("promote", "m", 2)
    assert (code, "its files are gone" in said) == (2, True)
    assert len(relight.load_model("m@champion").centers) == 4


def test_a_copy_or_an_address_that_fails_is_named(night, models, home, monkeypatch):
    night(TABLE, KMEANS)
    (model,) = home.glob("runs/*/model")
    (model / "link").symlink_to("nowhere")
    code, said = models("restore", "m", model)
    assert (bool(code), "Cannot copy" in said, listed(models)) == (True, True, {1: True})
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite://a:b/x.db")
    assert "Cannot use the model registry" in models("list")[1]
