import pytest

from relight.core.errors import InputError
from relight.job.file import MAX_JOB_BYTES, load_job, parse_job, parse_setting
from relight.store.home import default_run_folder, relight_home

JOB = {"data": {"kind": "blobs"}, "model": {"kind": "kmeans"}}
TEXT = """name = "café"
[data]
path = "rows.csv"
[model]
kind = "KMeans"
[cluster]
device = "GPU"
"""


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.nclusters": 3}, "model.nclusters: unknown key. Did you mean model.n_clusters?"),
        ({"clustr.device": "cpu"}, "Did you mean cluster?"),
        ({"cluster.engine": "cuml"}, "Did you mean model.engine?"),
        ({"cluster.tls.cret": "x"}, "Did you mean cluster.tls.cert?"),
        ({"model.kind": "kmean"}, "model.kind: 'kmean' is not one of .* Did you mean kmeans?"),
        ({"cluster.device": "gpus"}, "cluster.device: .* Did you mean gpu?"),
        ({"model.n_clusters": "five"}, "model.n_clusters: should be a valid integer"),
        ({"model.n_clusters": True}, "model.n_clusters: should be a number, not true"),
        ({"model.n_clusters": 0}, "model.n_clusters: should be greater"),
        ({"model.tol": float("nan")}, "model.tol: should be a finite number"),
        ({"model": {}}, "model.kind: this is required. Choose one of kmeans, pca, knn, xgboost"),
        ({"model": "kmeans"}, "model: must be a table"),
        ({"model.kind.x": 1}, "kind is a value, not a table"),
        ({"cluster.memory_limit": "lots"}, "cluster.memory_limit: 'lots' is not a size"),
        ({"cluster.memory_limit": 4}, "give a unit"),
        ({"cluster.address": "a", "cluster.cluster_class": "b"}, "give only one of"),
        ({"model.engine": "cuml", "cluster.device": "cpu"}, "cuml needs a GPU"),
    ],
)
def test_a_mistake_names_its_key(overrides, message):
    with pytest.raises(InputError, match=message):
        parse_job(JOB, overrides)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_from_any_editor(tmp_path, encoding, newline):
    (tmp_path / "job.toml").write_text(TEXT, encoding=encoding, newline=newline)
    job = load_job(tmp_path / "job.toml")
    assert (job.name, job.model.kind, job.cluster.device) == ("café", "kmeans", "gpu")


def test_paths_are_relative_to_the_file_but_overrides_to_the_caller(tmp_path, monkeypatch):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/job.toml").write_text(TEXT)
    monkeypatch.chdir(tmp_path)
    job = load_job("jobs/job.toml", {"output.path": "out"})
    assert (job.data.path, job.output.path) == (f"{tmp_path}/jobs/rows.csv", f"{tmp_path}/out")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"[data\n", "not valid TOML.*line 1"),
        (b'[data]\npath = "C:\\Users\\x.csv"', "single quotes"),
        (b"#" * (MAX_JOB_BYTES + 1), "too large"),
        (b"a = " + b"[" * 5000, "over 32 deep"),
    ],
    ids=["missing", "syntax", "backslashes", "huge", "nested"],
)
def test_unreadable_files(tmp_path, content, message):
    if content:
        (tmp_path / "job.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_job(tmp_path / "job.toml")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a=8", 8),
        ("a=gpu", "gpu"),
        ('a=["x"]', ["x"]),
        ("a=2026-01-31", "2026-01-31"),
        ("a=,", ","),
    ],
)
def test_settings(text, value):
    assert parse_setting(text) == ("a", value)


@pytest.mark.parametrize("name", ["../x", "/etc", "..", "a/b", "<b>x</b>", "é"])
def test_no_name_leaves_the_runs_folder(name):
    parent, _, folder = default_run_folder(name).rpartition("/")
    assert parent == str(relight_home() / "runs")
    assert folder.replace("-", "").isalnum()
