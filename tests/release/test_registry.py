"""A released registry: moved, copied, migrated, pruned, and served by MLflow."""

import base64
import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import mlflow
import pandas as pd
import pytest

import relight
from relight.cli.arguments import build_parser
from relight.cli.main import _run
from relight.core.errors import RelightError
from relight.nightly.gate import Promotion
from relight.nightly.registry import open_registry
from relight.nightly.versions import Origin
from relight.store.folder import Folder
from relight.supervisor.server.child import reserved_port
from relight.supervisor.server.process import is_listening
from support.runs import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.formats(until=1)]
every_format = pytest.mark.formats(since=1)
"""The other tests take from the archive only a registry to start with."""

GATE = Promotion(challenger={"accuracy": 0.9}, promoted=True, reason="Better.")


@pytest.fixture
def models(stored, capsys):
    def command(*arguments):
        capsys.readouterr()
        assert _run(build_parser().parse_args(["models", *map(str, arguments)])) == 0
        return capsys.readouterr().out

    return command


def register(name="fraud", run="fraud", job=None, gate=GATE):
    with open_registry() as registry:
        model, origin = Folder(f"finished/{run}/model"), Origin(fingerprint="f")
        version = registry.register(name, model, origin, job or {}, gate)
        registry.settle(version, gate.summary)
        return version


def database():
    return Path(os.environ["RELIGHT_HOME"], "registry/mlflow.db")


def client():
    return mlflow.MlflowClient(f"sqlite:///{database()}", f"sqlite:///{database()}")


def package(name, number):
    with open_registry() as registry:
        return Path(registry.files.folder(registry.find(name, number)).root).parent


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def query(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


@contextmanager
def serving(*arguments):
    with reserved_port() as port:
        command = [sys.executable, "-m", "mlflow", *arguments, "--host=127.0.0.1", f"--port={port}"]
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        server = subprocess.Popen(command, env=os.environ | {"PATH": path}, start_new_session=True)
        try:
            wait_for(lambda: server.poll() is not None or is_listening(port), "MLflow's server")
            yield f"http://127.0.0.1:{port}"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, 9)
            server.wait()


@every_format
def test_a_copy_never_touches_the_original(stored, models, monkeypatch):
    register()
    client().copy_model_version("models:/grades/1", "copied")
    copy = shutil.copytree("home", stored / "a copy, 100%")
    original = contents("home")
    monkeypatch.setenv("RELIGHT_HOME", str(copy))
    register()
    models("prune", "--yes", "--versions", 1)
    assert contents("home") == original
    shutil.rmtree("home")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database()}")
    for uri in ("fraud@champion", "fraud/3", "copied/1"):
        assert mlflow.pyfunc.load_model(f"models:/{uri}").metadata.signature


def test_another_database_is_not_migrated_and_its_home_not_written(stored, monkeypatch):
    register()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database()}")
    theirs, artifacts = database(), contents("home/registry/artifacts")
    monkeypatch.setenv("RELIGHT_HOME", str(stored / "second"))
    assert package("fraud", register().number).is_relative_to(stored / "second/registry/artifacts")
    assert contents("home/registry/artifacts") == artifacts
    source = mlflow.MlflowClient().get_model_version("fraud", "3").source
    with monkeypatch.context() as patch:
        patch.setenv("RELIGHT_HOME", str(stored / "home"))
        register()
        assert client().get_model_version("fraud", "3").source == source
    downgrade(theirs)
    before = theirs.read_bytes()
    with pytest.raises(RelightError, match="mlflow db upgrade"), open_registry():
        pass
    assert theirs.read_bytes() == before


def downgrade(path):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    command.downgrade(_get_alembic_config(f"sqlite:///{path}"), "-1")
    return query(path, "SELECT * FROM alembic_version")[0][0]


def test_an_earlier_schema_is_backed_up_and_migrated_once(stored, monkeypatch):
    revision = downgrade(database())
    before = query(database(), "SELECT sql FROM sqlite_master")

    def half_way(engine):
        query(engine.url.database, "DROP TABLE tags")
        raise KeyError

    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr("mlflow.store.db.utils._upgrade_db", half_way)
        register()
    assert query(database(), "SELECT sql FROM sqlite_master") == before

    command = [sys.executable, "-m", "relight", "models", "list", "--json"]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(subprocess.check_output, [command, command])
    assert first == second and len(json.loads(first)) == 2
    (backup,) = database().parent.glob("*.backup")
    assert query(backup, "SELECT * FROM alembic_version") == [(revision,)]
    assert register().number == 2


def test_a_later_schema_or_a_damaged_database_is_refused_unchanged(stored):
    query(database(), "UPDATE alembic_version SET version_num = 'future'")
    for content, cause in ((database().read_bytes(), "later MLflow"), (b"x" * 999, "not a data")):
        database().write_bytes(content)
        with pytest.raises(RelightError, match=cause):
            register()
        assert database().read_bytes() == content


def test_a_deleted_experiment_stops_nothing(stored, models):
    models()
    experiment = client().get_experiment_by_name("relight").experiment_id
    client().delete_experiment(experiment)
    assert register().number == 2
    assert client().get_experiment(experiment).lifecycle_stage == "active"

    client().delete_experiment(experiment)
    collect = ["gc", "--backend-store-uri", uri := f"sqlite:///{database()}", "--tracking-uri", uri]
    subprocess.run([sys.executable, "-m", "mlflow", *collect], check=True)
    with open_registry() as registry:
        assert registry.champion("fraud") is None
    assert register().number == 3
    assert "fraud@3" in models()
    assert "fraud@2" in models("prune", "--yes", "--versions", 1)


@every_format
def test_pruning_spares_versions_that_anything_uses(stored, models):
    made = {version.number: version for version in (register() for _ in range(8))}
    mlflow_client = client()
    mlflow_client.set_registered_model_alias("fraud", "production", "2")
    mlflow_client.copy_model_version("models:/fraud/3", "elsewhere")
    mlflow_client.create_model_version("elsewhere", "models:/fraud/4")
    mlflow_client.create_model_version("elsewhere", f"runs:/{made[5].run_id}/model")
    with pytest.warns(FutureWarning):
        mlflow_client.transition_model_version_stage("fraud", "6", "Production")
    mlflow_client.create_model_version("grades", "file:///by/hand")
    register("grades", "grades")
    annotated, plain = package("fraud", 7), package("fraud", 8)
    notes = {annotated / "notes.txt": b"mine", annotated / "data/shap.npy": b"mine"}
    for path, content in notes.items():
        path.write_bytes(content)
    assert models("prune", "--yes", "--versions", 1).split() == [
        "Removed",
        "fraud@7",
        "Removed",
        "fraud@8",
    ]
    assert contents(annotated) == notes
    assert not plain.parent.parent.exists()


@every_format
def test_pruning_runs_deletes_only_what_relight_wrote(stored, models):
    outside = contents(shutil.copytree("finished/pca", "outside"))
    Path("finished/link").symlink_to(stored / "outside")
    shutil.rmtree("finished/kmeans/model")
    Path("finished/kmeans/model").symlink_to(stored / "outside/model")
    shutil.copytree("finished/pca", "finished/knn/previous")
    names = ("model/mine.npy", "predictions/all.parquet", "previous/model/a", "checkpoints/1/a")
    mine = {Path("finished/knn", name): b"mine" for name in (*names, "attempts/1/a.log")}
    for path, content in mine.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    models("prune", "--yes", "--runs", "finished/knn", "--days", 0)
    assert contents("finished/knn") == mine
    models("prune", "--yes", "--runs", "finished", "--days", 0)
    left = sorted(path.name for path in Path("finished").iterdir())
    assert left == ["fraud", "grades", "kmeans", "knn", "link"]
    assert Path("finished/fraud/model/manifest.json").exists()
    assert {path: path.read_bytes() for path in outside} == outside


def test_no_secret_or_control_code_gets_through(stored, models, monkeypatch):
    url = "https://ann:hunter2@example.test/a.csv?X-Amz-Signature=hunter2"
    job = {"data": {"path": url, "exclude": [url, "\x1b[2J"], "storage_options": {"k": "hunter2"}}}
    reason = f"Cannot read \x1b[2J[bold] {url}"
    register(job=job, gate=GATE.model_copy(update={"reason": reason, "obstacle": reason}))
    assert not [path for path, content in contents("home").items() if b"hunter2" in content]
    for said in (models(), models("list", "--json"), models("compare", "fraud")):
        assert ("hunter2" in said, "\x1b" in said, "[bold]" in said) == (False, False, True)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql+absent://ann:hunter2@127.0.0.1:9/db")
    with pytest.raises(RelightError, match="Cannot use") as raised:
        register()
    assert "hunter2" not in str(raised.value)


def test_old_and_new_versions_ship_relight_itself(stored, wheel):
    built = zipfile.ZipFile(wheel)
    for folder in (package("fraud", 1), package("fraud", register().number)):
        first, *pins = (folder / "requirements.txt").read_text().split()
        assert f"pandas=={pd.__version__}" in pins
        assert not [pin for pin in pins if "relight" in pin or "cupy" in pin]
        shipped = zipfile.ZipFile(folder / first)
        code = [name for name in shipped.namelist() if name.startswith("relight/")]
        assert set(code) == {name for name in built.namelist() if name.startswith("relight/")}
    *lines, _ = shipped.read(shipped.namelist()[-1]).decode().splitlines()
    for name, digest, _ in (line.split(",") for line in lines):
        decoded = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=")
        assert decoded == hashlib.sha256(shipped.read(name)).digest()

    # Installed, it makes the same wheel again.
    shipped.extractall("site")
    script = "from relight.nightly import own_wheel as w; print(w.__file__, w.own_wheel()[0])"
    isolated = [sys.executable, "-S", "-c", script]
    said = subprocess.check_output(isolated, env={"PYTHONPATH": "site"}, text=True).split()
    assert said == [str(stored / "site/relight/nightly/own_wheel.py"), Path(first).name]


@pytest.mark.parametrize(
    ("run", "data"), [("fraud", "orders"), ("prices", "prices"), ("kmeans", "points")]
)
def test_the_signature_refuses_nothing_that_the_model_reads(stored, run, data):
    folder = package("m", register("m", run).number)
    served, model = mlflow.pyfunc.load_model(str(folder)), relight.load_model(f"finished/{run}")
    frame = pd.read_csv(f"{data}.csv")
    forms = [frame, frame.astype(str), frame.rename(columns=str.upper).assign(extra="x")]
    forms.append(frame.to_numpy() if run == "kmeans" else frame.mask(frame.isin(frame.iloc[::7])))
    for form in forms:
        pd.testing.assert_frame_equal(served.predict(form), model.predict(form))
    assert "size" in served.metadata.get_input_schema().input_names()
    assert served.metadata.get_output_schema().input_names() == list(model.predict(frame))


def test_lists_and_components_are_in_the_signature(stored):
    for run, last in (("knn", "distances"), ("pca", "pc_1")):
        described = mlflow.models.Model.load(str(package(run, register(run, run).number)))
        assert described.get_output_schema().input_names()[-1] == last


@every_format
def test_mlflow_serves_a_released_version(stored, monkeypatch):
    expected = relight.load_model("fraud@champion").predict
    text = pd.read_csv("orders.csv", dtype=str, keep_default_na=False).query("colour != 'None'")
    frame = text.astype({"Id": int, "stamp": "Int64", "size": float}).reset_index(drop=True)
    frame.loc[::5, "stamp"] = None
    records = json.loads(frame.to_json(orient="records"))
    requests = [
        {"json": {"dataframe_split": json.loads(frame.to_json(orient="split"))}},
        {"json": {"dataframe_records": records}},
        {"json": {"inputs": records}},
        {"json": {"instances": records}},
        {"json": {"inputs": {name: [row[name] for row in records] for name in frame}}},
        {"content": frame.to_csv(index=False), "headers": {"Content-Type": "text/csv"}},
    ]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database()}")
    with serving("models", "serve", "-m", "models:/fraud@champion", "--env-manager=local") as url:
        for request in requests:
            answer = httpx.post(f"{url}/invocations", timeout=300, trust_env=False, **request)
            assert answer.is_success, answer.text
            found = pd.DataFrame(answer.json()["predictions"])
            pd.testing.assert_frame_equal(found, expected(frame), check_dtype=False)


def test_versions_on_a_server_are_mended_too(stored, models, monkeypatch):
    (old, _) = sorted(Path("home/registry/artifacts").glob("*/artifacts/model"))
    with (old / "requirements.txt").open("a") as file:
        file.write("mine==1\n")
    store = [f"--backend-store-uri=sqlite:///{database()}", "--artifacts-destination=served"]
    monkeypatch.setenv("RELIGHT_HOME", str(stored / "second"))
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    with serving("server", *store, "--workers=1") as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        server = mlflow.MlflowClient(url, url)
        run = server.create_run(server.create_experiment("old")).info
        server.log_artifacts(run.run_id, str(old), "model")
        server.create_registered_model("old", tags={"relight.job": "old"})
        tags = {"relight.fingerprint": "f"}
        server.create_model_version("old", f"{run.artifact_uri}/model", run.run_id, tags=tags)
        first, *_, last = (package("old", 1) / "requirements.txt").read_text().split()
        assert ((package("old", 1) / first).is_file(), last) == (True, "mine==1")
        assert relight.load_model("old@1").kind == "xgboost"


@pytest.mark.formats(since=2)
def test_versions_and_aliases_outlast_a_rollback(stored, models, monkeypatch):
    monkeypatch.setenv("RELIGHT_HOME", str(stored / "rolled-back"))
    listed = json.loads(models("list", "--json"))
    assert [(each["version"], each["champion"]) for each in listed] == [(1, True), (2, False)]
    assert "rounds" in models("compare", "visits", 1, 2)
    assert relight.load_model("visits@champion").booster.num_boosted_rounds() == 6
    models("promote", "visits", 2)
    assert relight.load_model("visits@champion").booster.num_boosted_rounds() == 12
