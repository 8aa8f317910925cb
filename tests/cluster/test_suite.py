import os
import signal
from dataclasses import replace

import pytest

from relight.cluster.checks import probes, suite, transfers
from relight.cluster.checks.preflight import preflight
from relight.cluster.checks.versions import versions
from relight.cluster.machine import installed
from relight.core.plan import Plan
from support.checks import (
    checked,
    engine_of,
    interrupt_the_first_handshake,
    with_status,
    worker_variables,
)
from support.clusters import compute_on, cpu_cluster

pytestmark = pytest.mark.slow

EVERY_JOB = ["workers", "versions", "host-memory", "ucx-settings"]


def name_of(client, address):
    return str(client.scheduler_info(n_workers=-1)["workers"][address]["name"])


@pytest.mark.parametrize(
    ("engine", "n_workers", "more"),
    [("blockwise", 2, ["transfers"]), ("xgboost", 2, ["transfers", "xgboost"]), ("xgboost", 1, [])],
)
def test_a_job_runs_only_what_its_plan_needs(cpu_client, engine, n_workers, more):
    results = checked(compute_on(cpu_client, engine, n_workers=n_workers))
    assert list(with_status(results, "pass")) == list(results) == EVERY_JOB + more


@pytest.mark.parametrize("n_workers", [1, 2])
def test_everything_says_why_a_check_does_not_apply(cpu_client, tmp_path, n_workers):
    (tmp_path / "rows.csv").write_text("a\n1\n")
    results = checked(
        compute_on(cpu_client, "blockwise", n_workers=n_workers),
        paths=[str(tmp_path / "rows.csv"), f"file://{tmp_path}"] * 5000,
        output=str(tmp_path / "new" / "run"),
        everything=True,
    )
    assert len(results) == 1 + len(suite.BASICS) + len(suite.PROBES)
    assert with_status(results, "fail") == with_status(results, "warn") == {}
    assert with_status(results, "skip")["nccl"] == "the cluster runs on CPUs"
    assert {"input-paths", "output-path", "xgboost"} <= set(with_status(results, "pass"))
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


def test_an_interrupted_handshake_does_not_fail_the_check(cpu_client, tmp_path, monkeypatch):
    monkeypatch.setattr(probes, "xgboost_collective", interrupt_the_first_handshake)
    broken = tmp_path / "broken.txt"
    with worker_variables(cpu_client, {"BROKEN_HANDSHAKE": str(broken)}):
        results = checked(compute_on(cpu_client, "xgboost"))
    assert "Interrupted system call" in broken.read_text()
    assert "xgboost" in with_status(results, "pass")


@pytest.fixture
def same_name_elsewhere(cpu_client, tmp_path, monkeypatch):
    """A path that leads to one folder from here and the first worker, and to another from the
    second. Also gives both folders, and the second worker's name."""
    first, second = sorted(cpu_client.nthreads())
    before = cpu_client.run(os.getcwd)
    folders = tmp_path / "here", tmp_path / "there"
    for address, folder in zip((first, second), folders, strict=True):
        folder.mkdir()
        cpu_client.run(os.chdir, folder, workers=[address])
    monkeypatch.chdir(folders[0])
    yield "/proc/self/cwd", *folders, name_of(cpu_client, second)
    for address, folder in before.items():
        cpu_client.run(os.chdir, folder, workers=[address])


@pytest.mark.parametrize("other_content", [None, "a\n2\n"])
def test_an_input_that_one_worker_lacks(cpu_client, same_name_elsewhere, other_content):
    path, here, there, stranger = same_name_elsewhere
    (here / "rows.csv").write_text("a\n1\n")
    if other_content:
        (there / "rows.csv").write_text(other_content)
    result = checked(compute_on(cpu_client, "blockwise"), paths=[f"{path}/rows.csv"])["input-paths"]
    assert "rows.csv" in result.evidence
    assert (result.diagnosis.suspects, result.diagnosis.lasting) == ([stranger], False)


def test_an_output_folder_that_only_shares_its_name(cpu_client, same_name_elsewhere):
    path, here, _, stranger = same_name_elsewhere
    result = checked(compute_on(cpu_client, "blockwise"), output=path, patience=0.5)["output-path"]
    assert result.diagnosis.suspects == [stranger]
    assert list(here.iterdir()) == []


def test_a_url_that_no_worker_sees_is_lasting(cpu_client):
    compute = compute_on(cpu_client, "blockwise")
    assert checked(compute, output="memory://run", patience=0.5)["output-path"].diagnosis.lasting


@pytest.mark.parametrize(
    ("variable", "fix"),
    [
        ("DASK_UCX__NVLINK", "Rename DASK_UCX__*"),
        ("DASK_DISTRIBUTED_UCXX__NVLINK", 'cluster.protocol = "ucx"'),
    ],
)
def test_ucx_variables_that_do_nothing(cpu_client, variable, fix):
    with worker_variables(cpu_client, {variable: "True"}):
        result = checked(compute_on(cpu_client, "blockwise"))["ucx-settings"]
    assert result.status == "warn"
    assert variable in result.evidence
    assert fix in result.fix


def test_workers_promised_more_memory_than_there_is(cpu_client):
    assert (
        checked(compute_on(cpu_client, "blockwise", memory=2**50))["host-memory"].status == "warn"
    )


@pytest.mark.parametrize(("package", "status"), [("numpy", "warn"), ("relight", "fail")])
def test_a_worker_with_another_version(cpu_client, tmp_path, package, status):
    record = tmp_path / f"{package}-99.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {package}\nVersion: 99.0\n")
    odd = sorted(cpu_client.nthreads())[1]
    cpu_client.run(lambda: __import__("sys").path.insert(0, str(tmp_path)), workers=[odd])
    try:
        result = checked(compute_on(cpu_client, "blockwise"))["versions"]
    finally:
        cpu_client.run(lambda: __import__("sys").path.remove(str(tmp_path)), workers=[odd])
    assert result.status == status
    assert f"worker {name_of(cpu_client, odd)}: 99.0" in result.evidence


@pytest.mark.skipif(installed("ucxx") or installed("cuml"), reason="needs RAPIDS to be missing")
def test_missing_libraries_are_named_with_what_to_install(cpu_client):
    plan = Plan(engine="cuml", device="gpu", protocol="ucx", n_workers=1)
    packages, ucx = preflight(plan, engine_of("cuml"))
    assert (packages.diagnosis.cause, ucx.diagnosis.cause) == ("environment", "ucx")
    assert "distributed-ucxx" in ucx.evidence
    assert "cu12 or cu13 extra" in ucx.fix
    on_workers = checked(compute_on(cpu_client, "cuml", "gpu"))["versions"]
    assert "cuml" in on_workers.evidence
    assert not on_workers.diagnosis.lasting


def test_a_cpu_plan_needs_no_preflight():
    assert (
        preflight(
            Plan(engine="xgboost", device="cpu", protocol="tcp", n_workers=2), engine_of("xgboost")
        )
        == []
    )
    assert {"python", "relight", "distributed", "xgboost"} <= set(versions())


def test_a_frozen_worker_is_named_and_otherwise_left_alone():
    with cpu_cluster(n_workers=2) as client:
        both = compute_on(client, "blockwise")
        frozen = both.workers[1]
        pid = client.run(os.getpid)[frozen]
        os.kill(pid, signal.SIGSTOP)
        try:
            assert with_status(checked(replace(both, workers=both.workers[:1])), "fail") == {}
            diagnosis = checked(replace(both, workers=[frozen]), patience=0.02)["workers"].diagnosis
        finally:
            os.kill(pid, signal.SIGCONT)
        assert (diagnosis.cause, diagnosis.suspects) == ("stall", [name_of(client, frozen)])


def test_pairs_grow_linearly_and_run_both_ways():
    for count in (9, 16, 500):
        workers = [str(number) for number in range(count)]
        pairs = transfers.pairs_to_try(workers)
        assert len(pairs) <= 4 * count
        assert {pair[::-1] for pair in pairs} == set(pairs)
        assert {source for source, _ in pairs} == set(workers)


@pytest.mark.parametrize(
    ("count", "is_cut", "removed"),
    [
        (3, lambda a, b: {a, b} == {0, 1}, [1]),
        (4, lambda a, b: 0 in (a, b), [0]),
        (5, lambda a, b: (a < 2) != (b < 2), [0, 1]),
        (3, lambda a, b: True, [1, 2]),
        (20, lambda a, b: a == 7, [7]),
        (20, lambda a, b: (a < 6) != (b < 6), [0, 1, 2, 3, 4, 5]),
        (20, lambda a, b: {a, b} == {3, 4}, [3]),
    ],
)
def test_the_fewest_workers_whose_removal_mends_the_cluster(count, is_cut, removed):
    workers = list(range(count))
    tried = transfers.pairs_to_try(workers)
    broken = [pair for pair in tried if is_cut(*pair)]
    assert transfers.fewest_to_remove(workers, tried, broken) == removed
